"""The key, the choice of model, and a service that changes, hangs or restarts under the page."""

import contextlib
import shutil

from flowgauge.models import store
from tests.service.explorer.browsing import (
    KEY,
    check_file,
    check_verdict,
    click,
    drop,
    expect,
    settle,
    shown,
    train,
    typed_row,
    visit,
)
from tests.serving import serve
from tests.tables import mixed_rows


def test_a_wrong_key_is_refused_and_models_can_be_switched(page, server):
    page.goto("/explorer?model=absent")
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#service-error")).to_contain_text("did not accept that key")
    page.get_by_label("API key").fill(KEY)
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#notice")).to_contain_text('No model called "absent"')

    page.locator("#model").select_option("one")
    expect(page.locator(".cells input")).to_have_count(1)
    settle(page)
    click(page, "data", 0.99, 0.5)
    assert check_verdict(page, server, "one")["is_ood"] == [True]


def test_the_page_opens_with_a_slash_after_its_address(page):
    page.goto("/explorer/")
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_new_version_scores_the_typed_row_and_the_file_again(page, server, folder):
    visit(page, "changing")
    frame = mixed_rows(30, seed=3).round(3)
    drop(page, frame.to_csv(index=False))
    page.locator("#up").select_option(label="load")
    page.get_by_role("textbox", name="bytes").fill("98765")
    row = typed_row(page)

    train(folder / "changing", mixed_rows(1000, seed=1).iloc[:, ::-1], candidate=True)
    store.promote(folder / "changing", force=True)
    expect(page.locator("#notice")).to_contain_text("with changing:2")
    settle(page)
    assert typed_row(page) == row[::-1]
    expect(page.get_by_role("textbox", name="bytes")).to_be_focused()
    expect(page.locator("#up option:checked")).to_have_text("load")
    check_verdict(page, server, "changing:2")
    check_file(page, server, "changing:2", frame)

    scores = shown(page, ".results .score")
    train(folder / "changing", mixed_rows(1000).rename(columns={"fee": "price"}), candidate=True)
    store.promote(folder / "changing", force=True)
    expect(page.locator("#file .error")).to_contain_text("'price' is absent")
    expect(page.locator("#file [role=status]")).to_contain_text("by changing:2")
    expect(page.locator("#file [role=status]")).to_contain_text("no longer served")
    assert shown(page, ".results .score") == scores


def test_a_hung_service_leaves_no_old_verdict_or_traffic(page, server):
    visit(page, "moons")
    expect(page.locator("#request-rate b")).to_have_text("0/s")
    with contextlib.ExitStack() as hang:
        for worker in server.workers():
            worker.suspend()
            hang.callback(worker.resume)
        page.locator("#data-space canvas").first.click()
        expect(page.locator("#likelihood > .error")).to_contain_text("has not answered")
        expect(page.locator("#verdict .badge")).to_contain_text("not scored")
        page.locator(".cells input").first.fill("40")
        page.keyboard.press("Enter")
        expect(page.locator("#row .error")).to_contain_text("has not answered")
        expect(page.locator("#service-error")).to_contain_text("does not answer")
        expect(page.locator("#request-rate span")).to_have_text("no answer from the service")
    expect(page.locator("#service-error")).to_be_empty()
    settle(page)
    assert typed_row(page)[0] == 40
    assert check_verdict(page, server, "moons")["is_ood"] == [True]


def test_what_was_asked_during_an_outage_is_answered_after_it(page, server):
    visit(page, "mixed")
    frame = mixed_rows(12, seed=3).round(3)
    page.context.set_offline(True)
    page.locator("#up").select_option(label="load")
    page.get_by_role("textbox", name="bytes").fill("98765")
    page.keyboard.press("Enter")
    assert "does not answer" in drop(page, frame.to_csv(index=False))
    expect(page.locator("#row .error")).to_contain_text("does not answer")
    expect(page.locator("#verdict .badge")).to_contain_text("not scored")

    page.context.set_offline(False)
    check_file(page, server, "mixed:1", frame)
    settle(page)
    assert typed_row(page)[0] == 98765
    check_verdict(page, server, "mixed")


def test_a_restart_on_a_rebuilt_model_of_the_same_name_and_number(page, tmp_path):
    rows, frame = mixed_rows(1000)[["seconds", "load"]], mixed_rows(30, seed=3).round(3)
    with serve(train(tmp_path / "m", rows), api_key=KEY) as first:
        visit(page, "m", first.url)
        drop(page, frame.to_csv(index=False))
        page.get_by_role("textbox", name="seconds").fill("7")
        page.get_by_role("textbox", name="load").fill("48")
    expect(page.locator("#service-error")).to_contain_text("does not answer")
    expect(page.locator(".results > li")).to_have_count(10)

    shutil.rmtree(tmp_path / "m")
    with serve(train(tmp_path / "m", rows.iloc[:, ::-1]), api_key=KEY, port=first.port) as second:
        expect(page.locator(".cells span")).to_have_text(["load", "seconds"])
        settle(page)
        assert typed_row(page) == [48, 7]
        check_verdict(page, second, "m:1")
        check_file(page, second, "m:1", frame)
