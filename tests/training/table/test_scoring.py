import copy

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import flowgauge
from flowgauge import FlowDetector
from flowgauge.models import store
from flowgauge.models.table.column import Column
from flowgauge.models.table.module import rebuild
from flowgauge.models.table.scoring.ensemble import EnsembleScorer
from flowgauge.training.table.columns import learn_column
from flowgauge.training.table.scoring.levels import learnt_weights
from flowgauge.training.table.scoring.neighbours import MAX_REFERENCES, triangular
from flowgauge.training.table.scoring.scorer import fit_ensemble
from tests.tables import mixed_rows, numeric_rows


def fit(rows, **options):
    """With a flow too small to help, so that what is found is the scorer's doing."""
    return FlowDetector(random_state=0, **{"layers": 1, "hidden": 8, "epochs": 1} | options).fit(rows)


def auroc(score, normal, anomalies):
    return roc_auc_score([1] * len(normal) + [0] * len(anomalies), np.r_[score(normal), score(anomalies)])


def sparse_embeddings(count, seed):
    """Rectified mixtures of a few factors. Half the units hardly ever fire."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    signal = random.normal(size=(count, 6)) @ fixed.normal(size=(6, 200)) / 6**0.5
    return np.maximum(signal + 0.3 * random.normal(size=(count, 200)) + np.repeat([1.0, -2.8], 100), 0)


@pytest.fixture(scope="module")
def web():
    return fit(mixed_rows(3000))


def test_a_row_in_a_gap_between_clusters_is_flagged():
    random = np.random.default_rng(0)
    centres = random.normal(size=(40, 6))
    rows = centres[random.integers(40, size=2500)] + 0.03 * random.normal(size=(2500, 6))
    detector, between = fit(rows[:2000]), (centres[:20] + centres[20:]) / 2
    assert (detector.predict(between) == -1).all()
    assert (detector.predict(rows[2000:]) == -1).mean() < 0.04
    assert auroc(detector.log_prob, rows[2000:], between) < 0.7


def test_a_broken_relation_is_flagged_among_many_idle_columns():
    rows = np.random.default_rng(0).normal(size=(2200, 20))
    rows[:, 1] = rows[:, 0] + 0.05 * rows[:, 1]
    broken = rows[2000:].copy()
    broken[:, 1] -= 1.5 * np.sign(broken[:, 1])
    assert (fit(rows[:2000]).predict(broken) == -1).mean() > 0.9


def test_a_far_break_of_a_relation_ranks_high_though_some_training_rows_have_one():
    rows = np.random.default_rng(0).lognormal(size=(4000, 12))
    rows[:, 2] = rows[:, 0] + rows[:, 1]
    rows[:3000:50, 0] *= 100
    scorer = fit(rows[:3000]).model_.module.scorer
    fresh = torch.tensor(rows[3000:])
    broken = fresh * torch.tensor([100.0, *[1] * 11])

    def nats(rows):
        guards = scorer.evidence(rows)[1]
        return scorer.surprises(torch.cat([torch.ones(len(rows), 1), guards], 1))[:, 2]

    assert nats(broken).median() > 3.5 > 0 > nats(fresh).quantile(0.99)  # 2% is 3.9 nats


def test_swapped_cells_are_flagged_where_one_is_always_the_greater():
    random = np.random.default_rng(0)
    rows = random.lognormal(size=(6000, 12))
    rows[:, 1] = rows[:, 0] * random.uniform(size=6000)
    detector, fresh = fit(rows[:3000]), rows[3000:]
    assert (detector.predict(fresh[:, [1, 0, *range(2, 12)]]) == -1).mean() > 0.95
    assert (detector.predict(fresh) == -1).mean() < 0.03


def test_a_tight_group_of_anomalies_among_the_training_rows_still_ranks_high():
    random = np.random.default_rng(0)
    normal, group = random.normal(size=(1300, 8)), 2.2 + 0.1 * random.normal(size=(120, 8))
    detector = fit(random.permutation(np.r_[normal[:900], group[:20]]))
    assert auroc(detector.score_samples, normal[900:], group[20:]) > 0.97


def ledger(count, seed, slack):
    """A total that is the sum of two skewed parts up to `slack`, among idle columns."""
    random = np.random.default_rng(seed)
    rows = random.lognormal(sigma=0.5, size=(count, 10))
    rows[:, 0] = rows[:, 1] + rows[:, 2] + slack * random.normal(size=count)
    return rows


@pytest.mark.parametrize("slack", [0.0, 0.01])
def test_a_small_break_in_a_near_exact_relation_is_flagged_also_after_saving(slack, tmp_path):
    detector, fresh = fit(ledger(3000, 0, slack)), ledger(1000, 1, slack)
    broken = fresh + 0.1 * np.eye(10)[0]
    loaded = flowgauge.load(detector.save(tmp_path), device="cpu")
    assert loaded.model_.engine("evaluate").name == "onnxruntime"
    assert (loaded.predict(broken) == -1).mean() > 0.99
    assert (loaded.predict(fresh.astype(np.float32)) == -1).mean() < 0.03
    assert {reasons[0]["column"] for reasons in loaded.explain(broken[:20])} <= {"0", "1", "2"}
    extreme = np.r_[fresh[:1] * [np.nan, *[1] * 9], np.full((1, 10), 1.7e308)]
    assert np.isfinite(loaded.score_samples(extreme)).all() and (loaded.predict(extreme) == -1).all()
    manifest, files = store.read(tmp_path)
    rebuilt = rebuild(manifest, safetensors.torch.load(files[store.WEIGHTS]))
    assert rebuilt.score(torch.tensor(broken)).detach().numpy() == pytest.approx(
        -loaded.score_samples(broken), abs=1e-3
    )


@pytest.mark.parametrize("change", [{"bytes": 0}, {"bytes": -100}, {"fee": -1}, {"service": "ftp"}])
def test_a_value_past_a_sharp_end_or_at_odds_with_its_category_is_flagged(web, change):
    row = {"bytes": 300, "service": "http", "seconds": 5.7, "load": 50, "fee": 0, "secure": True}
    assert web.predict([row, row | change]).tolist() == [1, -1]


def test_the_score_keeps_rising_as_a_cell_moves_away(web):
    rows = mixed_rows(1).loc[[0] * 6].assign(load=[75, 90, 150, 1e3, 1e4, 1e30])
    assert (np.diff(web.score_samples(rows)) < 0).all()


def test_units_do_not_matter():
    rows, fresh, units = numeric_rows(1200), 1.5 * numeric_rows(200, seed=1), np.array([1e-9, 1, 1e6, 1e12])
    rescaled = fit((rows + 100) * units).score_samples((fresh + 100) * units)
    assert rescaled == pytest.approx(fit(rows).score_samples(fresh), abs=0.02)


def test_tied_neighbours_score_alike_in_any_batch_and_engine(tmp_path):
    rows = np.random.default_rng(0).integers(2, size=(1500, 14)).astype(float)
    detector = fit(rows[:1200])
    loaded, fresh = flowgauge.load(detector.save(tmp_path), device="cpu"), rows[1200:]
    assert loaded.model_.engine("evaluate").name == "onnxruntime"
    singly = np.concatenate([loaded.score_samples(row[None]) for row in fresh])
    assert singly == pytest.approx(loaded.score_samples(fresh), abs=1e-4)
    assert singly == pytest.approx(detector.score_samples(fresh), abs=1e-4)


def test_the_scorer_is_rebuilt_from_its_tensors(web):
    module = copy.deepcopy(web.model_.module).cpu()
    rows = torch.tensor(web.model_.schema.example(50))
    cells, context, unseen, far = module.density.split(rows)
    arguments = rows, cells, module.density(cells, context), unseen, far
    rebuilt = EnsembleScorer.from_state(module.scorer.state_dict())
    assert torch.equal(rebuilt(*arguments), module.scorer(*arguments))


def test_the_model_stops_growing_with_the_training_set():
    scorers = [fit(numeric_rows(count)).model_.module.scorer for count in (11_000, 22_000)]
    sizes = [sum(tensor.numel() for tensor in scorer.state_dict().values()) for scorer in scorers]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)
    assert len(scorers[1].parts.references.positions.flatten(0, 1).unique(dim=0)) == MAX_REFERENCES


def test_a_unit_that_first_fires_is_no_alarm_in_sparse_embeddings_but_a_gap_is():
    rows, fresh = sparse_embeddings(150, seed=1), sparse_embeddings(600, seed=2)
    detector, novel = fit(rows), fresh[(fresh[:, ~rows.any(0)] > 0).any(1)]
    assert len(novel) > 20
    assert (detector.predict(novel) == -1).mean() < 0.2
    shuffled = np.c_[np.random.default_rng(0).permuted(fresh[:100, :100], axis=1), fresh[:100, 100:]]
    assert auroc(detector.score_samples, fresh, shuffled) > 0.99
    fresh[0, np.argmin(rows.any(0))] = np.nan
    assert detector.predict(fresh[:1]) == -1


def test_a_change_in_a_constant_column_is_flagged_in_a_wide_table_too():
    rows = np.random.default_rng(0).normal(size=(120, 150))
    rows[:, 7] = 3.0
    changed = rows[:5] + 1e-3 * (np.arange(150) == 7)
    assert (fit(rows).predict(changed) == -1).all()


@pytest.mark.parametrize("patterns", [1, 2, 5])
@pytest.mark.parametrize("count", [10, 300])
def test_rows_that_repeat_are_never_flagged(patterns, count):
    rows = np.resize(np.random.default_rng(0).normal(size=(patterns, 3)), (count, 3))
    detector = fit(rows)
    assert (detector.predict(rows) == 1).all()
    assert detector.predict(rows[:1] + 10) == -1


@pytest.mark.parametrize("options", [{"arch": "realnvp"}, {"context": ["a"]}])
def test_a_named_or_conditional_flow_scores_by_its_likelihood(options):
    rows = pd.DataFrame(numeric_rows(1000), columns=list("abcd"))
    detector = fit(rows, **options)
    assert detector.score_samples(rows) == pytest.approx(detector.log_prob(rows))


@pytest.mark.parametrize("options", [{"arch": "realnvp"}, {"context": ["secure"]}])
def test_a_named_or_conditional_flow_flags_novelties_and_ranks_far_values_above_them(options):
    detector, row = fit(mixed_rows(1200), **options), mixed_rows(1).assign(load=50.0)
    rows = pd.concat([row.assign(service="irc"), row.assign(seconds=np.nan), row.assign(bytes=1e30)])
    scores = -detector.score_samples(rows)
    assert (detector.predict(rows) == -1).all()
    assert scores[:2].max() < min(scores[2], 1000)


@pytest.mark.parametrize(
    "curve",
    [lambda a, b: a * a, lambda a, b: a * b, lambda a, b: np.sin(3 * a), lambda a, b: np.sin(a + b)],
    ids=["square", "product", "sine", "sine of a sum"],
)
def test_a_break_in_a_curved_relation_is_flagged_among_idle_columns(curve):
    rows = np.random.default_rng(0).normal(size=(3500, 20))
    rows[:, 2] = curve(rows[:, 0], rows[:, 1]) + 0.02 * rows[:, 2]
    detector, fresh = fit(rows[:3000]), rows[3000:]
    assert (detector.predict(fresh + 0.6 * np.eye(20)[2]) == -1).mean() > 0.95
    assert (detector.predict(fresh) == -1).mean() < 0.03


def sales(count, stores, seed):
    """Each store lies in one region and has one floor count."""
    random = np.random.default_rng(seed)
    store = random.permutation(np.arange(count) % stores)
    names = {"store": [f"s{number}" for number in store], "region": [f"r{number % 8}" for number in store]}
    return pd.DataFrame(names | {"floors": 1 + store % 5, "amount": random.lognormal(3, 0.5, count).round(2)})


@pytest.fixture(scope="module")
def shops():
    return fit(sales(6000, 400, seed=0), false_alarm_rate=0.002)


def test_an_unknown_value_or_an_impossible_pair_is_flagged_among_many_categories(shops):
    fresh = sales(400, 400, seed=1)
    moved = fresh.assign(region=fresh["region"].map(lambda name: f"r{(int(name[1]) + 1) % 8}"))
    for wrong in (fresh.assign(store="new"), moved, fresh.assign(floors=fresh["floors"] % 5 + 1)):
        assert (shops.p_value(wrong) <= 0.01).mean() > 0.95
    assert (shops.p_value(sales(4000, 400, seed=1)) <= 0.01).mean() < 0.03


def test_a_gross_error_outranks_a_novelty_and_every_score_is_a_readable_number(shops):
    fresh = sales(50, 400, seed=1)
    novel, gross, largest = (
        -shops.score_samples(fresh.assign(**change))
        for change in ({"store": "new"}, {"amount": fresh["amount"] * 100}, {"amount": 1e300})
    )
    assert novel.max() < gross.min() and gross.max() < largest.min() and largest.max() < 500
    assert (shops.predict(fresh.assign(amount=fresh["amount"] * 100)) == -1).all()


def test_a_novelty_is_less_surprising_where_training_met_more_of_them():
    rows, scores = sales(2000, 10, seed=0), []
    for strangers in (0, 4, 200):
        rows.loc[: strangers - 1, "store"] = [f"once{number}" for number in range(strangers)]
        scores.append(np.median(-fit(rows).score_samples(rows[-50:].assign(store="new"))))
    assert scores[0] > scores[1] > 5 > scores[2]


def test_gross_errors_rank_first_even_if_the_training_rows_hold_some():
    rows, fresh = sales(3000, 10, seed=0), sales(300, 10, seed=1)
    rows.loc[::50, "amount"] *= 100
    assert auroc(fit(rows).score_samples, fresh, fresh.assign(amount=fresh["amount"] * 100)) > 0.99


def test_the_score_does_not_jump_between_cells():
    detector = fit(np.c_[numeric_rows(3000), numeric_rows(3000, seed=1)[:, :2]])
    line = np.linspace([-2, -2, 1, 2, 0, 1], [2, 2.5, -1, -1, 1, 0], 20_001)
    steps = np.abs(np.diff(detector.score_samples(line)))
    # A jump would stay as large when its step is cut into a hundred.
    for start in np.argsort(steps)[-10:]:
        finer = detector.score_samples(np.linspace(line[start], line[start + 1], 101))
        assert np.abs(np.diff(finer)).max() < 0.2 * steps[start]


def test_rounding_does_not_choose_the_one_cell_of_a_narrow_table(tmp_path):
    detector = fit(numeric_rows(3000)[:, :3])
    scorer, loaded = (
        copy.deepcopy(detector.model_.module).cpu().scorer,
        flowgauge.load(detector.save(tmp_path), device="cpu"),
    )

    def cells(rows):
        return scorer.parts.references.route(scorer.space(scorer.features(torch.tensor(rows)))[1])[0].numpy()

    near, far = np.split(numeric_rows(400, seed=1)[:, :3], 2)
    for _ in range(60):  # until each pair lies on the two sides of a border, as close as numbers can
        middle = (near + far) / 2
        stays = cells(middle) == cells(near)
        near, far = np.where(stays, middle, near), np.where(stays, far, middle)
    rows = np.r_[near, far]
    assert (cells(near) != cells(far)).mean() > 0.9
    assert loaded.model_.engine("score").name == "onnxruntime"
    manifest, files = store.read(tmp_path)
    wanted = rebuild(manifest, store.plain_weights(files)).score(torch.tensor(rows)).detach().numpy()
    assert -loaded.score_samples(rows) == pytest.approx(wanted, abs=1e-4)
    assert [-loaded.score_samples(row[None])[0] for row in rows] == pytest.approx(wanted, abs=1e-4)


def test_rows_of_one_group_do_not_make_each_other_look_usual():
    groups = np.random.default_rng(0).permutation(np.arange(1500) % 150)
    rows = numeric_rows(150)[groups] + 0.01 * numeric_rows(1500, seed=1)
    columns = [learn_column(Column(str(index)), values)[0] for index, values in enumerate(rows.T)]
    fresh, medians = torch.tensor(numeric_rows(300, seed=2)), []
    for known_groups in (None, groups):
        scorer = fit_ensemble(columns, rows, 0, learnt_weights(), known_groups).scorer
        medians.append(scorer.score(fresh).median())
    assert medians[0] > 5 and medians[1] < 1.2


def test_rows_of_one_length_are_ranked_as_cosine_neighbours_rank_them():
    random = np.random.default_rng(0)
    rows = random.normal(size=(30, 128))[random.integers(30, size=1500)]
    rows += random.normal(size=rows.shape) * random.uniform(0.3, 1.5, (1500, 1))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    similarity = np.sort(rows[1200:] @ rows[:1200].T)[:, -5:].mean(1)
    assert spearmanr(fit(rows[:1200]).score_samples(rows[1200:]), similarity).statistic > 0.98


def test_the_score_alone_needs_no_flow_and_equals_that_of_evaluate(web):
    model, rows = web.model_, web.model_.schema.example(50)
    assert len(model.graph("score")) < len(model.graph("evaluate"))
    assert model.score(rows) == pytest.approx(model.evaluate(rows)[1], abs=1e-5)


@pytest.mark.parametrize(("width", "axes", "rank"), [(1, 1, 1), (9, 9, 9), (9, 9, 4), (12, 5, 5)])
def test_a_triangular_matrix_keeps_every_length(width, axes, rank):
    random = np.random.default_rng(0)
    matrix = torch.tensor(random.normal(size=(width, rank)) @ random.normal(size=(rank, axes))).float()
    vectors, half = torch.tensor(random.normal(size=(50, width))).float(), triangular(matrix)
    assert not half.triu(1).any()
    np.testing.assert_allclose((vectors @ half).norm(dim=1), (vectors @ matrix).norm(dim=1), rtol=1e-4)
