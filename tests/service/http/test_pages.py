"""Every page works under its content security policy, and asks no other host for anything."""

import json
import shutil

import pytest

from flowgauge.service.api.pages import api_page_routes, explorer_routes
from tests.service.conftest import KEY
from tests.serving import PATIENCE

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def test_every_file_has_a_policy_that_names_no_other_host(server):
    for path in api_page_routes() | explorer_routes():
        reply = server.client.get(path, follow_redirects=True).raise_for_status()
        rules = dict(rule.split(maxsplit=1) for rule in reply.headers["content-security-policy"].split("; "))
        assert rules["default-src"] == "'none'"
        assert set(" ".join(rules.values()).split()) <= {"'none'", "'self'", "data:", "blob:"}


def test_bentomls_own_pages_are_not_served(server):
    for path in ("/static_content/swagger-initializer.js", "/assets/bentoml-ui.umd.js"):
        assert server.client.get(path).status_code == 404


def test_no_other_origin_is_allowed_by_default(server):
    reply = server.client.post("/sample", json={"model": "numeric"}, headers={"origin": "https://a.example"})
    assert "access-control-allow-origin" not in reply.raise_for_status().headers


@pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on PATH")
def test_the_apis_page_sends_a_request(server):
    playwright = pytest.importorskip("playwright.sync_api")
    offline = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER, args=offline).new_page()
        page.set_default_timeout(1000 * PATIENCE)
        urls, complaints = [], []
        page.on("request", lambda sent: urls.append(sent.url))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(server.url)
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(KEY)
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux button.btn-done").click()
        page.locator("[data-path='/sample']").click()
        page.get_by_role("button", name="Try it out").click()
        page.locator("textarea.body-param__text").fill(json.dumps({"model": "numeric"}))
        page.get_by_role("button", name="Execute").click()
        assert "numeric:1" in page.locator(".live-responses-table").inner_text()
        assert complaints == []
        page.goto(f"{server.url}/explorer/")
        assert page.url == f"{server.url}/explorer"
    assert [url for url in urls if not url.startswith((f"{server.url}/", "data:", "blob:"))] == []
