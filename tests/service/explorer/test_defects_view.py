"""An upload under its heat map."""

import pytest

from tests.pictures import encoded, panels, stained, text
from tests.service.explorer.browsing import KEY, expect, shown, visit
from tests.serving import serve


def test_an_upload_gets_its_overlay(page, defects_model):
    content = encoded(stained(panels(1, size=(48, 96))[0], 12, 68))
    with serve(defects_model, api_key=KEY) as server:
        visit(page, "panels", server.url)
        page.locator("#upload input").set_input_files(
            {"name": "a.png", "mimeType": "image/png", "buffer": content}
        )
        expect(page.locator(".uploads .badge")).to_contain_text("Out of distribution")
        reply = server.post("/log_prob", inputs=[text(content)], maps=True)
        assert shown(page, ".uploads .score") == pytest.approx(reply["score"], rel=1e-4)
        heat, (found,) = page.get_by_alt_text("Heat map with"), reply["maps"]
        assert heat.get_attribute("src").endswith(found["heat_map"])
        expect(heat).to_have_js_property("naturalWidth", 96)
        picture, box = (page.locator(f".overlay {part}").first.bounding_box() for part in ("img", ".box"))
        assert heat.bounding_box() == picture
        box["x"], box["y"] = box["x"] - picture["x"], box["y"] - picture["y"]
        for name, length in box.items():
            assert length * 96 / picture["width"] == pytest.approx(found["boxes"][0][name], abs=0.5)
        page.goto("about:blank")
