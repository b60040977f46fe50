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


def test_the_latency_is_interpolated_within_its_bucket(page):
    def metrics(answered):
        labels = 'endpoint="log_prob",model="one"'
        lines = [f'requests_total{{{labels},status="200"}} {answered}']
        counts = {0.1: 0, 0.2: answered, "+Inf": answered}
        lines += [f'request_duration_seconds_bucket{{{labels},le="{le}"}} {n}' for le, n in counts.items()]
        return "".join(f"flowgauge_{line}\n" for line in lines)

    counts = [0]
    page.route("**/metrics", lambda route: route.fulfill(body=metrics(*counts)))
    visit(page, "one")
    expect(page.locator("#error-rate b")).to_have_text("0")
    counts[0] = 10
    expect(page.locator("#latency b")).to_have_text("150 ms")
