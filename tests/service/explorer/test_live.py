"""The strip of live traffic."""

from tests.service.explorer.browsing import click, expect, visit


def test_the_strip_counts_real_traffic_only_and_refusals_as_errors(page, server):
    visit(page, "one")
    expect(page.locator("#request-rate span")).to_contain_text("0 in the last")
    click(page, "data", 0.99, 0.5)
    for model, status in (("one", 400), ("one", 400), ("absent", 404)):
        assert (
            server.client.post("/log_prob", json={"inputs": [[1, 2]], "model": model}).status_code == status
        )
    expect(page.locator("#error-rate b")).to_have_text("3")
    for cause in ("2 with status 400", "1 with status 404 and no model"):
        expect(page.locator("#error-rate span")).to_contain_text(cause)
    expect(page.locator("#request-rate b")).to_have_text("0/s")
    expect(page.locator("#latency b")).not_to_contain_text("ms")

    for _ in range(5):
        assert server.post("/log_prob", inputs=[[0], [0], [0], [50]], model="one")["is_ood"].count(True) == 1
    expect(page.locator("#ood-rate p")).to_have_text("25% of 20 rows; 1% promised")
    expect(page.locator("#request-rate span")).to_contain_text("5 in the last")
    expect(page.locator("#latency b")).to_contain_text(" ms")


def test_quick_refusals_do_not_lower_the_latency(page):
    def metrics(refused, answered):
        labels = 'endpoint="log_prob",model="one"'
        lines = [f'requests_total{{{labels},status="{s}"}} {n}' for s, n in ((400, refused), (200, answered))]
        counts = {0.001: refused, 0.1: refused, 0.2: refused + answered, "+Inf": refused + answered}
        lines += [f'request_duration_seconds_bucket{{{labels},le="{le}"}} {n}' for le, n in counts.items()]
        return "".join(f"flowgauge_{line}\n" for line in lines)

    counts = [0, 0]
    page.route("**/metrics", lambda route: route.fulfill(body=metrics(*counts)))
    visit(page, "one")
    expect(page.locator("#error-rate b")).to_have_text("0")
    counts[:] = 90, 10
    expect(page.locator("#latency b")).to_have_text("150 ms")
