"""A candidate beside the current version."""

import numpy as np

from flowgauge.models import store
from tests.service.explorer.browsing import expect, settle, train, visit


def test_the_page_shows_both_versions_on_the_same_rows_and_opens_either(page, server, folder, tmp_path):
    visit(page, "one")
    expect(page.locator("#trial")).to_be_hidden()
    moved = train(tmp_path / "moved", np.random.default_rng(0).normal(50, 1, size=(1000, 1)))
    store.add_version(folder / "one", *store.read(moved), candidate=True)
    try:
        expect(page.locator("#shadow-candidate span")).to_have_text("one:2; 1% promised")
        server.post("/log_prob", inputs=[[0]] * 40, model="one")
        expect(page.locator("#shadow-disagreements p")).to_have_text("100% of 10 rows that both scored")
        expect(page.locator("#shadow-current b")).to_have_text("0%")
        expect(page.locator("#shadow-candidate b")).to_have_text("100%")
        expect(page.locator("#shadow-failures b")).to_have_text("0")

        with page.expect_request(lambda request: '"one:2@' in (request.post_data or "")):
            page.locator("#model").select_option(label="one:2 (candidate)")
        settle(page)
        expect(page.locator("#notice")).to_be_empty()
    finally:
        (folder / "one" / store.CANDIDATE).unlink()
    expect(page.locator("#trial")).to_be_hidden()
    expect(page.locator("#model")).to_have_value("one")
