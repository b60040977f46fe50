"""The maps, the cloud of samples and the row's form."""

import base64

import numpy as np
import pytest

from tests.service.explorer.browsing import (
    MARKUP,
    check_verdict,
    click,
    expect,
    settle,
    tick_place,
    typed_row,
    visit,
)


def pixels(page, selector):
    script = """canvas => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
        return btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""));
    }"""
    values = np.frombuffer(base64.b64decode(page.locator(selector).evaluate(script)), np.uint8)
    side = round((len(values) / 4) ** 0.5)
    return values.reshape(side, side, 4)[::-1].astype(int)


def test_clicks_and_keys_move_the_point_in_both_spaces(page, server):
    visit(page, "moons")
    click(page, "data", tick_place(page, "data", "x", "0"), tick_place(page, "data", "y", "1"))
    assert typed_row(page) == pytest.approx([0, 1], abs=0.03)
    assert check_verdict(page, server, "moons")["is_ood"] == [False]
    latent = server.post("/encode", inputs=[typed_row(page)], model="moons")["latent"][0]
    caption = page.locator("#latent-space figcaption span").inner_text()
    assert [float(text) for text in caption.split(",")] == pytest.approx([latent["x"], latent["y"]], rel=0.01)

    x, y = typed_row(page)
    page.keyboard.press("ArrowRight")
    settle(page)
    assert typed_row(page)[0] > x and typed_row(page)[1] == y

    click(page, "latent", tick_place(page, "latent", "x", "2"), tick_place(page, "latent", "y", "-4"))
    latent = server.post("/encode", inputs=[typed_row(page)], model="moons")["latent"][0]
    assert latent == pytest.approx({"x": 2, "y": -4}, abs=0.1)
    assert check_verdict(page, server, "moons")["is_ood"] == [True]


def test_the_map_and_the_cloud_are_the_models(page, server):
    visit(page, "moons")
    (left, right), (low, high) = ([tick_place(page, "data", axis, text) for text in "01"] for axis in "xy")
    image = pixels(page, "#data-space .area canvas")

    def rows_at(mask):
        up, across = (np.argwhere(mask).T + 0.5) / len(mask)
        return np.c_[(across - left) / (right - left), (up - low) / (high - low)][
            :: 1 + len(up) // 300
        ].tolist()

    boundary = server.post("/log_prob", inputs=rows_at((image[..., :3] == 255).all(2)), model="moons")
    assert 0.005 < np.median(boundary["p_value"]) < 0.015
    yellow = server.post(
        "/log_prob", inputs=rows_at((image[..., 0] > 230) & (image[..., 2] < 50)), model="moons"
    )
    top = float(page.locator("#data-space .ramp span").last.inner_text())
    assert top - 0.6 < min(yellow["log_prob"]) < max(yellow["log_prob"]) < top + 0.1

    expect(page.locator("#stage")).to_have_text("Gaussian noise")
    up, across = np.nonzero(pixels(page, "#transformer canvas")[..., 3])
    assert np.corrcoef(up, across)[0, 1] == pytest.approx(0, abs=0.1)
    page.get_by_label("Layers applied").press("End")
    expect(page.locator("#stage")).to_contain_text("own units")
    cloud = server.post(
        "/log_prob", inputs=rows_at(pixels(page, "#transformer canvas")[..., 3] > 128), model="moons"
    )
    assert np.mean(cloud["is_ood"]) < 0.2
    page.get_by_label("Layers applied").press("Home")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#stage")).not_to_have_text("Gaussian noise")


def test_a_typed_row_outlasts_a_change_of_axis(page, server):
    visit(page, "mixed")
    expect(page.locator("#held")).to_contain_text("The other 4 columns are held")
    page.locator("#up").select_option(label="service")
    settle(page)
    click(page, "data", 0.5, tick_place(page, "data", "y", "smtp"))
    assert typed_row(page)[1] == "smtp"
    fields = page.locator(".cells input")
    fields.nth(1).fill("gopher")
    fields.nth(3).fill("")
    fields.nth(3).press("Enter")
    settle(page)
    assert check_verdict(page, server, "mixed")["is_ood"] == [True]
    expect(page.locator("#verdict .reasons")).to_contain_text("gopher →")

    fields.nth(0).fill("4321")
    page.locator("#across").select_option(label="load")
    settle(page)
    assert typed_row(page)[:2] == [4321, "gopher"]
    expect(page.locator("#verdict .badge")).to_contain_text("not scored")
    fields.nth(0).press("Enter")
    settle(page)
    check_verdict(page, server, "mixed")


def test_a_refused_cell_is_named_by_its_field_and_leaves_no_verdict(page, server):
    visit(page, "mixed")
    for name, text, message in (
        ("secure", "perhaps", "'perhaps' is not true"),
        ("bytes", "many", "'many' is not a number"),
        ("load", "1e999", "number"),
    ):
        field = page.locator(f".cells > [title={name}]")
        field.locator("input").fill(text)
        field.locator("input").press("Enter")
        expect(field.get_by_role("alert")).to_contain_text(message)
        expect(page.locator("[aria-invalid=true]")).to_have_value(text)
        expect(page.locator("#verdict .badge")).to_contain_text("not scored")
        expect(page.locator("#verdict .figures, #verdict .reasons, .marker:visible")).to_have_count(0)
        page.get_by_role("button", name="Reset").click()
        settle(page)
        check_verdict(page, server, "mixed")


def test_markup_stays_text_with_context_and_times_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 800})
    visit(page, "odd")
    page.locator("#up").select_option(label="__proto__")
    page.locator("#across").select_option(label="when")
    settle(page)
    day = typed_row(page)[3][:10]
    click(page, "data", tick_place(page, "data", "x", "18:00"), 0.5)
    assert typed_row(page)[3][:13] in (f"{day}T17", f"{day}T18")
    check_verdict(page, server, "odd")
    assert typed_row(page)[0] == MARKUP == page.locator(".cells span").nth(1).inner_text()
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_768_columns(page, server):
    visit(page, "wide")
    page.get_by_label("Find a column").fill("700")
    page.locator(".cells input:visible").fill("90")
    page.get_by_role("button", name="Score this row").click()
    settle(page)
    assert check_verdict(page, server, "wide")["reasons"][0][0]["column"] == "700"
    expect(page.locator("#data-space .flagged")).to_have_text("all flagged")


def test_lists_and_the_gap_between_two_timestamps(page, server):
    visit(page, "trips")
    page.locator("#up").select_option(label="end (seconds since start)")
    settle(page)
    click(page, "latent", 0.5, 0.5)
    start, *load, seconds = typed_row(page)
    row = {"start": start, "load": load, "end": str(np.datetime64(start) + np.timedelta64(int(seconds), "s"))}
    score = server.post("/log_prob", inputs=[row], model="trips")["score"]
    assert 300 <= seconds <= 900
    assert float(page.locator("#verdict .score").inner_text()) == pytest.approx(score[0], rel=1e-4)
