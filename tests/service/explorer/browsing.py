"""What a user does on the explorer, and how the tests read the page."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from flowgauge import FlowDetector
from tests.serving import PATIENCE

HAS_IMAGES = bool(find_spec("transformers") and find_spec("PIL"))
KEY = "open-sesame"
MARKUP = "<img src=x onerror=alert(1)>"
FIGURES = ("log_prob", "score", "p_value")


def expect(locator):
    return pytest.importorskip("playwright.sync_api").expect(locator)


def train(folder, rows, arch="realnvp", epochs=1, **options):
    return (
        FlowDetector(arch, random_state=0, layers=2, hidden=16, epochs=epochs, **options)
        .fit(rows)
        .save(folder)
    )


def visit(page, model, url=""):
    page.goto(f"{url}/explorer?model={model}")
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
    page.locator("#file [type=file]").set_input_files(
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
    assert not "".join(page.locator("#views .error").all_inner_texts())
    return reply


def tick_place(page, space, axis, text):
    """Where the label is drawn, as a share of the map."""
    area = page.locator(f"#{space}-space .area").bounding_box()
    box = page.locator(f"#{space}-space .{axis}.ticks").get_by_text(text, exact=True).bounding_box()
    if axis == "x":
        return (box["x"] + box["width"] / 2 - area["x"]) / area["width"]
    return 1 - (box["y"] + box["height"] / 2 - area["y"]) / area["height"]


def check_file(page, server, model, frame):
    """That the page lists the file's most unusual rows as the API scores `frame`."""
    reply = server.post("/log_prob", inputs=json.loads(frame.to_json(orient="records")), model=model)
    expect(page.locator("#file [role=status]")).to_contain_text(
        f"{sum(reply['is_ood'])} of {len(frame)} rows flagged in rows.csv by {model}:"
    )
    order = np.argsort(reply["score"])[::-1][:10]
    assert page.locator(".results button").all_inner_texts() == [f"Row {at + 1}" for at in order]
    for name in FIGURES:
        assert shown(page, f".results .{name}") == pytest.approx(np.take(reply[name], order), rel=1e-4)
