"""A time series, its alarms and its forecast fan."""

from tests.series import fleet, records
from tests.service.explorer.browsing import MARKUP, drop, expect, settle, visit


def test_a_file_is_drawn_with_its_alarms_and_a_forecast(page, server, fleet_model):
    visit(page, "fleet")
    expect(page.locator("#shown")).to_contain_text("Rows drawn from the model")
    expect(page.locator("#values .fan")).to_have_count(2)

    rows = fleet(600, {"a": 0, MARKUP: 0}, seed=40)
    rows.loc[901, "flow"] += 40
    flagged = server.post("/log_prob", model="fleet", inputs=records(rows))["is_ood"]
    assert drop(page, rows.to_csv(index=False)).startswith(f"{sum(flagged)} of 1,200 rows flagged")
    own = sum(flagged[651:1151:2])
    expect(page.locator("#shown")).to_have_text(f"Rows 652 to 1151 of rows.csv: {own} of 250 rows flagged.")
    assert [page.locator(choice).input_value() for choice in ("#which", "#column")] == [MARKUP, "flow"]
    expect(page.locator(".alarms li").first).to_contain_text("flow: jump up")
    assert page.locator("#scores .alarm").get_attribute("d").count("M") == own

    page.get_by_label("First row shown").fill("0")
    expect(page.locator("#shown")).to_contain_text("Rows 1 to 500")
    settle(page)
    assert "column 'flow'" in drop(page, rows.drop(columns="flow").to_csv(index=False))

    page.goto((fleet_model / "v1" / "report.html").as_uri())
    expect(page.locator("#series svg.chart")).to_have_count(4)
