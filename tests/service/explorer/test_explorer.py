"""The explorer in a real browser. Every number that it shows is compared with the API's."""

import base64
import csv
import json
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_moons

import flowgauge
from flowgauge import FlowDetector
from flowgauge.models.layers.weights import seeded
from tests.serving import PATIENCE, serve
from tests.tables import mixed_rows

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on PATH")

HAS_IMAGES = bool(find_spec("transformers") and find_spec("PIL"))
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
KEY = "open-sesame"
MARKUP = "<img src=x onerror=alert(1)>"
FIGURES = ("log_prob", "score", "p_value")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("explorer")


@pytest.fixture(scope="module")
def server(folder, mixed_model):
    def train(name, rows, arch="realnvp", epochs=1, **options):
        detector = FlowDetector(arch, random_state=0, layers=2, hidden=16, epochs=epochs, **options)
        return detector.fit(rows).save(folder / name)

    random = np.random.default_rng(0)
    odd = mixed_rows(1000)[["service", "seconds", "fee"]].replace("http", MARKUP)
    odd["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.uniform(0, 60, 1000), unit="D")
    models = [
        train(
            "moons",
            pd.DataFrame(make_moons(2000, noise=0.1, random_state=0)[0], columns=["x", "y"]),
            epochs=20,
        ),
        train("one", random.normal(size=(1000, 1))),
        train("odd", odd.rename(columns={"seconds": MARKUP, "fee": "__proto__"}), context=["service"]),
        train("wide", random.normal(size=(1000, 768))),
    ]
    if HAS_IMAGES:
        from transformers import Dinov2Config, Dinov2Model

        config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=28)
        with seeded(0):
            Dinov2Model(config).save_pretrained(folder / "backbone")
        pictures = random.integers(0, 100, (1000, 8, 8), dtype=np.uint8)
        models.append(train("pictures", pictures, "glow", backbone=str(folder / "backbone")))
    with serve(mixed_model, *models, api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    """A tab. The test fails if its scripts throw, or break the content security policy."""
    with browser.new_context(viewport={"width": 1280, "height": 1000}, base_url=server.url) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
        yield page
        assert not faults


def visit(page, model):
    page.goto(f"/explorer?model={model}")
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("API key").press("Enter")
    expect(page.locator("#views section").first).to_be_visible()
    settle(page)


def settle(page):
    page.evaluate(
        """async (deadline) => {
        while (document.querySelector("[aria-busy=true]")) {
            if ((deadline -= 20) < 0) throw new Error("the page stays busy");
            await new Promise((resolve) => setTimeout(resolve, 20));
        }
    }""",
        1000 * PATIENCE,
    )


def click(page, space, across, up):
    canvas = page.locator(f"#{space}-space .area canvas")
    box = canvas.bounding_box()
    canvas.click(position={"x": across * box["width"], "y": (1 - up) * box["height"]})
    settle(page)


def drop(page, content):
    content = content.encode() if isinstance(content, str) else content
    page.locator("#file input").set_input_files(
        {"name": "rows.csv", "mimeType": "text/csv", "buffer": content}
    )
    settle(page)
    return page.locator("#file .error").inner_text() or page.locator("#file [role=status]").inner_text()


def typed_row(page):
    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text or None

    return [
        cell(text) for text in page.locator(".cells input").evaluate_all("all => all.map(one => one.value)")
    ]


def shown(part, selector):
    return [float(text) for text in part.locator(selector).all_inner_texts()]


def check_verdict(page, server, model):
    """The page's verdict on its row, once found to be the API's."""
    reply = server.post("/explain", inputs=[typed_row(page)], model=model, top=5)
    verdict = page.locator("#verdict")
    for name in FIGURES:
        assert shown(verdict, f".{name}") == pytest.approx(reply[name], rel=1e-4)
    assert ("Out of distribution" in verdict.inner_text()) == reply["is_ood"][0]
    falls = [reason["contribution"] for reason in reply["reasons"][0]]
    assert shown(verdict, ".fall") == pytest.approx([f for f in falls if f > 1e-3 * falls[0]], rel=0.01)
    assert not "".join(page.locator(".error").all_inner_texts())
    return reply


def tick_place(page, space, axis, text):
    """Where the label is drawn, as a share of the map."""
    area = page.locator(f"#{space}-space .area").bounding_box()
    box = page.locator(f"#{space}-space .{axis}.ticks").get_by_text(text, exact=True).bounding_box()
    if axis == "x":
        return (box["x"] + box["width"] / 2 - area["x"]) / area["width"]
    return 1 - (box["y"] + box["height"] / 2 - area["y"]) / area["height"]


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


def test_a_wrong_key_is_refused_and_models_can_be_switched(page, server):
    page.goto("/explorer?model=absent")
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#page-error")).to_contain_text("did not accept that key")
    page.get_by_label("API key").fill(KEY)
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#page-error")).to_contain_text('No model called "absent"')

    page.locator("#model").select_option("one")
    expect(page.locator(".cells input")).to_have_count(1)
    settle(page)
    click(page, "data", 0.99, 0.5)
    assert check_verdict(page, server, "one")["is_ood"] == [True]
    assert "1 of 3 rows" in drop(
        page, "0,25\n\n-0,5\n"
    )  # the blank line is a gap, which this model never saw
    dragged = page.evaluate_handle("""() => {
        const dragged = new DataTransfer();
        dragged.items.add(new File(["value\\n0.25\\n-0.5"], "dragged.csv"));
        return dragged;
    }""")
    page.locator("#file .drop").dispatch_event("drop", {"dataTransfer": dragged})
    expect(page.locator("#file [role=status]")).to_contain_text("0 of 2 rows flagged in dragged.csv")

    page.context.set_offline(True)
    click(page, "data", 0.5, 0.5)
    expect(page.locator("#likelihood > .error")).to_contain_text("The service does not answer")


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


def test_a_typed_row_and_a_category_as_an_axis(page, server):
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
    for index, text, message in (
        (5, "perhaps", "'secure': 'perhaps' is not true"),
        (0, "1,5", "not a number"),
    ):
        fields.nth(index).fill(text)
        fields.nth(index).press("Enter")
        expect(page.locator("#row .error")).to_contain_text(message)


def test_files_as_people_save_them_give_the_clean_files_result_or_the_cause(page, server):
    visit(page, "mixed")
    frame = mixed_rows(8, seed=3).round(3).assign(note='two\nlines; "quoted", café')
    frame.loc[2, "bytes"], frame.loc[4, "load"] = 1_234_567, np.nan
    reply = server.post("/log_prob", inputs=json.loads(frame.to_json(orient="records")), model="mixed")
    order = np.argsort(reply["score"])[::-1]
    clean, german = frame.to_csv(index=False), frame.to_csv(index=False, sep=";", decimal=",")
    for content in (
        clean,
        "\ufeff" + german.replace("\n", "\r\n") + ";;;;;;\r\n\r\n",
        german.replace("1234567", "1.234.567").encode("cp1252"),
        clean.replace("1234567", '"1,234,567"'),
        frame.to_csv(index=False, decimal=",", quoting=csv.QUOTE_ALL),
        frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep="\t", na_rep="N/A").encode("utf-16"),
    ):
        assert f"{sum(reply['is_ood'])} of 8 rows flagged" in drop(page, content)
        assert page.locator(".results button").all_inner_texts() == [f"Row {at + 1}" for at in order]
        for name in FIGURES:
            assert shown(page, f".results .{name}") == pytest.approx(np.take(reply[name], order), rel=1e-4)
    expect(page.locator(".results .reasons")).to_have_count(8)
    page.get_by_role("button", name="Row 3").click()
    assert typed_row(page)[0] == 1_234_567

    header = "bytes;service;seconds;load;fee;secure\n"
    for content, cause in {
        "\n": "the file is empty",
        header: "no rows",
        b"PK\3\4\0\0": "not a text file",
        clean.replace("seconds", "secs"): '"seconds" is not among',
        clean.replace("note", "fee"): '"fee" is there more than once',
        header + "1;http;6;50;0;true\n1;http;6;50;true": "line 3 has 5 cells",
        header + '1;"http;6;50;0;true': "line 2 has a quote",
        header + "1.234;http;6;50;0;true": 'row 1, column "bytes": "1.234" could have decimals or thousands',
        header + "1;http;6,5;50.5;0;true": "has a decimal comma, but",
        header + "1;http;6;50;$3;true": '"$3" is not a number',
        header + "1e999;http;6;50;0;true": '"1e999" is not a number',
        header + "1;http;6;50;0;true\n" * 10_001 + "1;http;6;50;0;ja": "row 10002, column 'secure'",
    }.items():
        assert cause in drop(page, content)
        expect(page.locator(".results li")).to_have_count(0)


def test_any_table_in_any_dialect_is_read_exactly_or_refused(page):
    page.goto("/explorer")
    schema = {
        "named": True,
        "columns": [{"name": "a", "kind": "number"}, {"name": "b; c", "kind": "category"}],
    }
    script = """async ([bytes, schema]) => {
        const { readCsv } = await import("/explorer/csv.js");
        try { return readCsv(new Uint8Array(bytes), schema).rows; } catch (error) { return error.message; }
    }"""
    numbers = st.floats(-1e300, 1e300) | st.integers(-9999, 9999).map(lambda whole: whole / 1000)
    texts = st.text('xé ,;|\t"\n', min_size=1).map(str.strip).filter(bool)

    @settings(max_examples=30)
    @given(
        st.lists(st.tuples(numbers, texts).map(list), min_size=1, max_size=4),
        st.sampled_from(",;|\t"),
        st.sampled_from(".,"),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    )
    def check(rows, sep, decimal, encoding):
        text = pd.DataFrame(rows, columns=["a", "b; c"]).to_csv(index=False, sep=sep, decimal=decimal)
        found = page.evaluate(script, [list(text.encode(encoding)), schema])
        if isinstance(found, str):
            assert "decimals or thousands" in found and (decimal == "," or sep == ";")
        else:
            assert [[float(number), text] for number, text in found] == rows

    check()


def test_markup_stays_text_with_context_and_times_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 800})
    visit(page, "odd")
    page.locator("#up").select_option(label="__proto__")
    page.locator("#across").select_option(label="when")
    settle(page)
    click(page, "data", tick_place(page, "data", "x", "18:00"), 0.5)
    assert typed_row(page)[3][11:13] in ("17", "18")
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


@pytest.mark.skipif(not HAS_IMAGES, reason="needs the images extra")
def test_images_are_uploaded_and_sampled(page, server, folder):
    visit(page, "pictures")
    samples = server.post("/sample", n=24, seed=0, model="pictures")["samples"]
    assert page.get_by_alt_text("Sample 24").get_attribute("src") == f"data:image/png;base64,{samples[-1]}"
    files = {"broken.png": b"not an image", "sample.png": base64.b64decode(samples[0])}
    page.locator("#upload input").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": content} for name, content in files.items()]
    )
    expect(page.locator(".uploads figure")).to_have_count(2)
    reply = server.post("/log_prob", inputs=samples[:1], model="pictures")
    for name in FIGURES:
        assert shown(page, f".uploads .{name}") == pytest.approx(reply[name], rel=1e-4)
    expect(page.locator(".uploads .error")).to_contain_text("PNG")

    page.goto((folder / "pictures" / "v1" / "report.html").as_uri())
    assert page.get_by_alt_text("Sample 16").evaluate("image => image.naturalWidth") == 8
    expect(page.locator("#unusual h2")).to_have_text("The most unusual training images")


def test_the_strip_counts_real_traffic_only_and_the_page_follows_a_new_version(page, server, folder):
    visit(page, "one")
    expect(page.locator("#request-rate")).to_contain_text("no traffic")
    click(page, "data", 0.99, 0.5)
    for _ in range(5):
        assert server.post("/log_prob", inputs=[[0], [0], [0], [50]], model="one")["is_ood"].count(True) == 1
    expect(page.locator("#ood-rate p")).to_have_text("25% of 20 rows; 1% promised")
    expect(page.locator("#request-rate span")).to_contain_text("5 in the last")
    expect(page.locator("#latency b")).to_contain_text(" ms")

    flowgauge.load(folder / "one").save(folder / "one")
    expect(page.locator("#model option:checked")).to_have_text("one:2")
    settle(page)
    check_verdict(page, server, "one:2")
