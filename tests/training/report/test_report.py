import json
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import betabinom
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import flowgauge
from flowgauge import FlowDetector
from flowgauge.cli import app
from flowgauge.models.errors import InputError
from flowgauge.models.table.column import Column
from flowgauge.training.offline import knn_baseline
from flowgauge.training.report import summary
from flowgauge.training.report.marginals import MOST_COLUMNS, compare_columns
from flowgauge.training.report.rates import chance_range, observed_rates
from flowgauge.training.report.training import training_report
from flowgauge.training.table.columns import learn_column
from tests.tables import mixed_rows, numeric_rows

MARKUP = '"><script>alert(1)</script>{{ 7 * 7 }}'


def report_of(detector):
    return training_report(detector.model_, "model:1", "2025-01-31")


class Page(HTMLParser):
    """The tags of a report, and the texts and curves of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.curves, self.section = set(), {}, {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.section = attributes.get("id", self.section)
        assert not {"href", "src"} & attributes.keys()
        if tag == "polyline":
            points = np.array([point.split(",") for point in attributes["points"].split()], dtype=float)
            assert np.isfinite(points).all()
            self.curves.setdefault((self.section, attributes["class"]), points)

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.section, []).append(text.strip())


def fit(rows, **options):
    return FlowDetector("realnvp", random_state=0, layers=1, hidden=8, epochs=2, **options).fit(rows)


def test_a_saved_version_has_a_report_and_so_has_its_copy(mixed_model, tmp_path):
    html = (mixed_model / "v1" / "report.html").read_text()
    page = Page(html)
    assert {"columns", "loss", "calibration", "marginals", "unusual"} <= page.texts.keys()
    assert "drift" not in page.texts
    assert "category, 3 known" in page.texts["columns"]
    assert {"http", "(missing)", "true"} <= set(page.texts["marginals"])
    copy = flowgauge.load(mixed_model).save(tmp_path / "copy")
    created = flowgauge.load(copy).model_.manifest["created"]
    assert f"mixed:1, trained {created}" in html
    assert (copy / "v1" / "report.html").read_text() == html.replace("mixed:1", "copy:1")


def test_the_unusual_rows_of_a_cross_fitted_model_say_which_model_scored_them():
    texts = Page(report_of(fit(numeric_rows(200)))).texts["unusual"]
    assert texts.count("a model that never saw it") == 10
    assert any("more normal than shown here" in text for text in texts)


@pytest.mark.parametrize("work", [summary.WORK, 1], ids=["all rows scored", "rows screened"])
def test_odd_rows_are_named_by_number_and_no_row_is_kept(work, monkeypatch):
    monkeypatch.setattr(summary, "WORK", work)
    rows = numeric_rows(3000)
    rows[[16, 1233, 2999], [0, 2, 3]] = 23.456, -25.678, 27.891
    detector = fit(rows)
    html = report_of(detector)
    cells = Page(html).texts["unusual"]
    assert {"17", "1234", "3000"} == set(cells[cells.index("Scored by") + 1 :: 4][:3])
    assert ("most extreme numbers" in html) == (work == 1)
    assert not re.search(r"23\.4[56]|25\.6[78]|27\.89", html)
    pickled = pickle.dumps(detector)
    assert not any(row.tobytes() in pickled for row in rows[:100])


def test_data_that_drifts_fails_the_check_of_the_rate():
    rows = numeric_rows(3000) * np.linspace(1, 3, 3000)[:, None]
    page = Page(report_of(fit(rows)))
    assert "expect more false alarms" in page.texts["drift"][0]
    assert any("too many" in text for text in page.texts["calibration"])


def test_the_range_of_chance_is_beta_binomial_and_holds_alike_scores():
    random = np.random.default_rng(0)
    checks = [observed_rates(random.normal(size=199), random.normal(size=300)) for _ in range(300)]
    fewest, most = chance_range(checks[0])
    ranks = np.array(checks[0]["rates"]) * 200
    np.testing.assert_array_equal([fewest, most], betabinom.interval(0.999, 300, ranks, 200 - ranks))
    flagged = np.array([check["flagged"] for check in checks])
    assert ((flagged >= fewest) & (flagged <= most)).mean() > 0.99


def test_names_and_values_stay_text_in_a_tiny_table_of_every_kind():
    frame = mixed_rows(12).rename(columns={"load": MARKUP})
    moments = pd.date_range("2024-01-01", periods=12, freq="77h")
    frame = frame.assign(tag=MARKUP, empty=np.nan, same=3.0, day=moments, hour=moments, weekday=moments)
    detector = fit(frame, types={"day": "date", "weekday": "weekday"}, context=["service", "seconds"])
    page = Page(report_of(detector))
    assert "script" not in page.tags
    assert page.texts["marginals"].count(MARKUP) == 2
    assert "seconds" not in page.texts["marginals"]


@given(st.lists(st.floats(-1e150, 1e150) | st.sampled_from([0, 1, 2, np.nan]), min_size=4, max_size=60))
def test_any_column_can_be_drawn(values):
    values = np.array(values, dtype=float)
    (marginal,) = compare_columns([learn_column(Column("x"), values)[0]], values[:, None])
    assert marginal.difference == 0
    if chart := marginal.chart:
        assert all(chart.left <= x <= chart.right for x, _ in chart.x_marks())
        assert not re.search("nan|inf", chart.points(chart.series[0]))


def test_a_wide_table_shows_the_columns_that_differ_most():
    rows = np.random.default_rng(0).normal(size=(500, 200))
    columns = [learn_column(Column(str(index)), values)[0] for index, values in enumerate(rows.T)]
    rows[:, 150] += 100
    marginals = compare_columns(columns, rows)
    assert (len(marginals), marginals[0].name) == (MOST_COLUMNS, "150")
    assert marginals[0].difference == pytest.approx(1)


def test_evaluate_draws_curves_with_knn_beside_them(mixed_model, mixed_table, tmp_path):
    test = mixed_rows(400, seed=1).assign(label=np.arange(400) < 80)
    test.loc[test.label, "seconds"] += 0.4
    test.to_csv(tmp_path / "test.csv", index=False)
    mixed_table.to_csv(tmp_path / "train.csv", index=False)
    command = ["evaluate", mixed_model, tmp_path / "test.csv", "--label", "label", "--json"]
    options = ["--train", tmp_path / "train.csv", "--report", tmp_path / "out.html"]
    figures = json.loads(CliRunner().invoke(app, map(str, command + options), catch_exceptions=False).stdout)

    numbers = mixed_table.drop(columns="service").astype(float)
    references, queries = (
        ((frame[numbers.columns] - numbers.mean()) / numbers.std(ddof=0))
        .fillna(0)
        .join(pd.get_dummies(frame.service))
        .to_numpy(float)
        for frame in (mixed_table, test)
    )
    distances = np.sort(cdist(queries, references))[:, :5].mean(1)
    assert figures["knn_auroc"] == pytest.approx(roc_auc_score(test.label, distances))

    # The area under each curve as drawn is the figure as printed.
    curves = Page((tmp_path / "out.html").read_text()).curves
    corner, opposite = curves["roc", "dashed quiet"]
    for section, figure in (("roc", "auroc"), ("precision-recall", "auprc")):
        for colour, prefix in (("first", ""), ("second", "knn_")):
            x, y = ((curves[section, f"line {colour}"] - corner) / (opposite - corner)).T
            assert abs(np.trapezoid(y, x)) == pytest.approx(figures[prefix + figure], abs=0.003)

    for out, message in (("test.csv", "must end in .html"), ("absent/out.html", "could not write")):
        with pytest.raises(InputError, match=message):
            CliRunner().invoke(app, map(str, [*command, "--report", tmp_path / out]), catch_exceptions=False)


def test_knn_draws_its_references_from_the_whole_file(monkeypatch):
    monkeypatch.setattr(knn_baseline, "MOST_REFERENCES", 100)
    knn = knn_baseline.KnnBaseline([Column("x")], (np.full((500, 1), value) for value in (0.0, 1.0, 2.0)))
    scores = knn.score(np.array([[0.0], [1.0], [2.0], [1e300]]))
    assert scores[:3] == pytest.approx(0, abs=1e-6)
    assert 1e50 < scores[3] < np.inf
