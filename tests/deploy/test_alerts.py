import re

import numpy as np
import yaml
from scipy.stats import betabinom

from flowgauge.models.table.column import Column
from flowgauge.service.monitoring.metrics import P_VALUES
from flowgauge.service.monitoring.tails import Tails
from flowgauge.training.table.columns import learn_column
from tests.deploy.files import DEPLOY, ROOT, program, read_yaml, run

LIVE_ROWS = (1, 3, 10, 30, 100, 1000, 10_000, 100_000)
CALIBRATION_ROWS = (4, 19, 99, 199, 999, 9999, 49_999)


def test_the_rules_pass_their_cases():
    run(program("promtool"), "test", "rules", DEPLOY / "prometheus/rules.test.yml")


def test_every_alert_has_a_runbook_entry_and_a_case_in_which_it_fires():
    rules = [rule for group in read_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]]
    runbooks = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules if "alert" in rule}
    cases = [
        case for test in read_yaml("prometheus/rules.test.yml")["tests"] for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == set(runbooks)
    headings = re.findall(r"^### (Flowgauge\w+)$", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    assert runbooks == {name: f"docs/operations.md#{name.lower()}" for name in headings}


def series(name, first, last, **labels):
    """Two samples. A counter that starts at 0 is not extrapolated backwards, so its increase is `last`."""
    pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return {"series": f"flowgauge_{name}{{{pairs}}}", "values": f"{first} {last}"}


def assert_within_limit(inputs, models, measure, limit, folder):
    check = {
        "expr": f"count({measure} <= {limit})",
        "eval_time": "1m",
        "exp_samples": [{"labels": "{}", "value": models}],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    cases = folder / "cases.yml"
    cases.write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "prometheus/rules.yml")], "tests": [test]}))
    run(program("promtool"), "test", "rules", cases)


def test_the_ood_limit_covers_all_but_one_normal_window_in_10_000(tmp_path):
    sizes = [(m, n) for m in LIVE_ROWS for n in CALIBRATION_ROWS]
    cases = [(m, n, max(rate, 1 / (n + 1))) for m, n in sizes for rate in (0.0001, 0.01, 0.05, 0.2)]
    inputs = []
    for model, (m, n, rate) in enumerate(cases):
        # The share of normal rows past the k-th highest of n scores is Beta(k, n + 1 - k).
        k = int(rate * (n + 1) + 1e-9)
        flagged = np.searchsorted(betabinom.pmf(np.arange(m + 1), m, k, n + 1 - k).cumsum(), 1 - 1e-4)
        inputs += [
            series("rows_total", 0, m, model=model),
            series("ood_rows_total", 0, flagged, model=model),
            series("expected_ood_ratio", rate, rate, model=model),
            series("calibration_rows", n, n, model=model),
        ]
    names = "model:flowgauge_ood_ratio:15m", "model:flowgauge_ood_ratio_limit:15m"
    assert_within_limit(inputs, len(cases), *names, tmp_path)


def test_the_column_limit_covers_all_but_one_normal_window_in_10_000(tmp_path):
    cases, inputs = [(m, n) for m in LIVE_ROWS for n in CALIBRATION_ROWS], []
    for model, (m, n) in enumerate(cases):
        column, _ = learn_column(Column("x"), np.random.default_rng(0).normal(size=n))
        (expected,) = Tails([column]).expected
        parts = 2 * round(0.01 * (n - 1)) + 2  # of the n + 1 into which the training values cut the line
        outside = np.searchsorted(betabinom.pmf(np.arange(m + 1), m, parts, n + 1 - parts).cumsum(), 1 - 1e-4)
        inputs += [
            series("rows_total", 0, m, model=model),
            series("tail_values_total", 0, outside, model=model, column="x"),
            series("expected_tail_ratio", expected, expected, model=model, column="x"),
            series("training_rows", n, n, model=model),
        ]
    names = "column:flowgauge_tail_ratio:15m", "column:flowgauge_tail_ratio_limit:15m"
    assert_within_limit(inputs, len(cases), *names, tmp_path)


def test_the_drift_limit_covers_the_worst_of_10_000_normal_windows(tmp_path):
    random, inputs = np.random.default_rng(0), []
    cases = [(m, n) for m in LIVE_ROWS for n in CALIBRATION_ROWS]
    for model, (m, n) in enumerate(cases):
        # Each window has a calibration set of its own, whose n scores cut the normal rows into n + 1 parts.
        parts = np.histogram(np.arange(1, n + 2) / (n + 1) - 1e-12, (0, *P_VALUES))[0]
        counts = random.multinomial(m, random.dirichlet(parts[parts > 0], 10_000)).cumsum(axis=1)
        expected = parts[parts > 0].cumsum() / (n + 1)
        window, bound = np.unravel_index(np.abs(counts / m - expected).argmax(), counts.shape)
        inputs += [
            series("p_value_count", 0, m, model=model),
            series("p_value_bucket", 0, counts[window, bound], model=model, le=0.5),
            series("expected_p_value_ratio", expected[bound], expected[bound], model=model, le=0.5),
            series("calibration_rows", n, n, model=model),
        ]
    names = "model:flowgauge_drift:30m", "model:flowgauge_drift_limit:30m"
    assert_within_limit(inputs, len(cases), *names, tmp_path)
