"""Uploads and samples of an image model."""

import base64

import pytest

import flowgauge
from tests.service.explorer.browsing import (
    FIGURES,
    HAS_IMAGES,
    expect,
    shown,
    visit,
)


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

    flowgauge.load(folder / "pictures").save(folder / "pictures")
    expect(page.locator("#model option:checked")).to_have_text("pictures:2")
    expect(page.locator(".uploads figure")).to_have_count(2)
    assert shown(page, ".uploads .score") == pytest.approx(reply["score"], rel=1e-4)

    page.goto((folder / "pictures" / "v1" / "report.html").as_uri())
    assert page.get_by_alt_text("Sample 16").evaluate("image => image.naturalWidth") == 8
    expect(page.locator("#unusual h2")).to_have_text("The most unusual training images")
