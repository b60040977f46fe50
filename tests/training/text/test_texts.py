"""Models of texts, alone and beside other columns, from training to the offline jobs."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flowgauge
from flowgauge import FlowDetector, InputError
from flowgauge.models import store
from flowgauge.models.text.module import rebuild
from flowgauge.models.text.reasons import explain_words, quote_words
from flowgauge.training.offline.audit import audit
from flowgauge.training.offline.calibrate import calibrate
from flowgauge.training.offline.compare import compare
from flowgauge.training.offline.evaluate import evaluate_file
from flowgauge.training.offline.score import score_file
from flowgauge.training.options import Options
from tests.texts import QUICK, STRANGE, requests, saved_models, tiny_encoder

FRESH = requests(3000, seed=1)
ODD = [
    "",
    " \n",
    "card " * 100_000,
    "x" * 100_000,
    "我的卡在哪里",
    "😀🔥",
    "half \ud83d",
    "[PAD]",
    "\0",
    None,
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return saved_models(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def alone(folders):
    return flowgauge.load(folders[0])


@pytest.fixture(scope="module")
def beside(folders):
    return flowgauge.load(folders[1])


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def flagged(detector, rows):
    return detector.judge(rows)["is_ood"].mean()


def test_the_rate_holds_and_strange_texts_are_flagged(alone, beside):
    for detector in (alone, beside):
        p_values = detector.p_value(FRESH)
        assert (p_values <= 0.01).mean() < 0.025
        assert 0.05 < (p_values <= 0.1).mean() < 0.14
        assert flagged(detector, FRESH[:20].assign(text=STRANGE)) == 1
        assert detector.model_.engine("evaluate").name == "onnxruntime"


def test_copies_and_a_common_text_do_not_break_the_rate(backbone):
    rows = pd.concat([requests(400)] * 3 + [requests(500, 2).assign(text="violin")])
    for data, types in (
        (rows["text"].tolist(), {}),
        (rows.assign(amount=FRESH["amount"][:1700].to_numpy()), {"text": "text"}),
    ):
        detector = FlowDetector(backbone=backbone, types=types, **QUICK).fit(data)
        assert flagged(detector, pd.concat([FRESH[2000:], FRESH[:400].assign(text="violin")])) < 0.03
        assert flagged(detector, FRESH[2000:].assign(text="violin")) < 0.03
        assert flagged(detector, FRESH[:20].assign(text=STRANGE)) == 1


def test_empty_and_illegible_texts_are_normal_where_they_are_usual(backbone):
    detector = FlowDetector(backbone=backbone, **QUICK).fit([*requests(200)["text"], *[None, "👍"] * 30])
    assert flagged(detector, ["", "👍"]) == 0


def test_classes_shape_the_score_and_are_not_asked_of_later_texts(backbone):
    detector = FlowDetector(backbone=backbone, classes="topic", **QUICK).fit(requests(400)[["text", "topic"]])
    assert detector.model_.module.field.scorer.topic_bias.shape == (1, 3)
    assert flagged(detector, FRESH["text"][:1000]) < 0.03
    assert flagged(detector, ["the my card mortgage iban loan"]) == 1


def test_odd_texts_get_finite_results_that_no_batch_mate_changes(alone):
    texts = [*ODD, *FRESH["text"][:5]]
    together = alone.judge(texts).to_numpy(float)
    assert np.isfinite(together).all()
    assert np.delete(together[: len(ODD), 3], [2, 7]).all()  # all in which it knows no word
    singly = np.concatenate([alone.judge([text]).to_numpy(float) for text in texts])
    np.testing.assert_allclose(singly, together, rtol=1e-4, atol=1e-4)
    assert len(alone.explain(ODD)) == len(ODD)


def test_reasons_are_the_callers_own_words(alone):
    for text, word in (
        ("  my card, GIRAFFE pin chip!", "GIRAFFE"),
        ("my loan zzq's rate term", "zzq's"),
    ):
        reasons = alone.explain([text])[0]
        assert word in [reason["value"] for reason in reasons]
        assert all(text[reason["start"] : reason["end"]] == reason["value"] for reason in reasons)
    reason = alone.explain(["my card giraffe pin chip"])[0][0]
    scores = alone.judge(["my card giraffe pin chip", "my card pin chip"])["score"]
    assert (reason["value"], reason["contribution"]) == (
        "giraffe",
        pytest.approx(scores[0] - scores[1], abs=1e-3),
    )


def test_a_long_text_is_searched_in_stretches(alone):
    tokenizer, calls = alone.model_.schema.tokenizer, []
    text, strange = "card " * 30 + "volcano" + " pin" * 12, tokenizer(["volcano"])[0, 1]

    def score(trials):
        calls.append(len(trials))
        return (trials == strange).sum(1)

    reasons = explain_words(tokenizer, score, tokenizer([text])[0], "text")
    quote_words(tokenizer, reasons, text)
    assert ([reason["value"] for reason in reasons], calls) == (["volcano"], [21, 21])


@settings(max_examples=15)
@given(st.text(max_size=40))
def test_any_texts_reasons_are_parts_of_it(alone, text):
    for reason in alone.explain([text], top=10)[0]:
        assert reason["value"] == text[reason["start"] : reason["end"]] != ""


def test_beside_other_columns_the_reason_is_the_word_the_cell_or_their_mismatch(beside):
    row = {"text": "my new card pin chip limit", "topic": "cards", "amount": 50}
    rows = [row, row | {"text": STRANGE}, row | {"amount": 500}, row | {"topic": "loans"}]
    assert beside.judge(rows)["is_ood"].tolist() == [False, True, True, True]
    word, amount, topic = (reasons[0] for reasons in beside.explain(rows[1:]))
    assert word["value"] in STRANGE.split()
    assert (amount["column"], amount["value"]) == ("amount", 500)
    assert (topic["column"], topic["expected"]) == ("topic", "cards")
    for other in (pd.DataFrame(rows).iloc[:, ::-1], [list(row.values()) for row in rows]):
        np.testing.assert_allclose(beside.score_samples(other), beside.score_samples(rows))
    with pytest.raises(InputError, match=r"row 2 \(inputs\[1\]\): column 'text' is absent"):
        beside.judge([row, {"topic": "cards", "amount": 50}])


def test_a_file_of_texts_alone_is_refused_by_a_model_that_needs_more(beside, tmp_path):
    (tmp_path / "a.txt").write_text("my card\nyes, the pin")
    with pytest.raises(InputError, match="holds texts alone, but this model needs text, topic, amount"):
        beside.judge(tmp_path / "a.txt")


def test_two_texts_and_nothing_else(backbone, tmp_path):
    def pairs(count, seed):
        return pd.DataFrame(
            {"title": requests(count, seed)["text"], "body": requests(count, seed + 1)["text"]}
        )

    detector = flowgauge.load(FlowDetector(backbone=backbone, **QUICK).fit(pairs(200, 0)).save(tmp_path))
    assert flagged(detector, pairs(300, 5)) < 0.05
    assert detector.explain(pairs(1, 5).assign(body=STRANGE))[0][0]["column"] == "body"


def test_records_rebuild_from_their_weights(beside, folders):
    manifest, files = store.read(folders[1])
    rows = torch.tensor(beside.model_.schema.from_python(FRESH[:5]))
    rebuilt = rebuild(manifest, store.plain_weights(files))
    np.testing.assert_allclose(rebuilt.score(rows).detach(), -beside.score_samples(FRESH[:5]), atol=1e-3)


def test_no_file_holds_a_training_text_or_its_tokens(alone, folders):
    texts = requests(1000)["text"][:50].tolist()
    tokens = [row[1:7] for row in alone.model_.schema.from_python(texts)]
    secrets = [text.encode() for text in texts] + [
        row.astype(kind).tobytes() for row in tokens for kind in ("i4", "i8", "f8")
    ]
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents = list(map(archive.read, archive.namelist()))
        assert not any(secret in content for secret in secrets for content in contents), path
    with pytest.raises(InputError, match="embeddings of texts and cannot sample"):
        alone.sample()


@pytest.mark.parametrize("which", [0, 1], ids=["alone", "beside"])
def test_the_offline_jobs(folders, tmp_path, which):
    folder = shutil.copytree(folders[which], tmp_path / "model")
    pd.concat([requests(1000), FRESH[:500]]).to_csv(tmp_path / "recent.csv", index=False)
    result = calibrate(folder, tmp_path / "recent.csv", rate=0.2)
    assert (result["rows"], result["left_out"]) == (500, {"used in training": 1000})

    labelled = pd.concat([FRESH[500:540].assign(odd=0), FRESH[:5].assign(text=STRANGE, odd=1)])
    labelled.to_csv(tmp_path / "test.csv", index=False)
    old, new = (flowgauge.load(folder, version) for version in (1, 2))
    assert evaluate_file(old.model_, tmp_path / "test.csv", "odd").figures["auroc"] == 1
    assert next(score_file(old.model_, tmp_path / "test.csv", explain=True))["value_1"].iloc[-1] in STRANGE
    assert compare(old.model_, new.model_, tmp_path / "test.csv")["models"][1]["rows_flagged_alone"][0][
        "reasons"
    ]
    assert (old.drift(FRESH[:300])["drifted"], old.drift(labelled[-15:])["drifted"]) == (False, True)


def test_audit_ranks_a_strange_text_first(backbone, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join([*FRESH["text"][:150], "", *FRESH["text"][:9], STRANGE]))
    results = audit(tmp_path / "a.txt", Options(backbone=backbone), 2).sort_values("rank")
    assert (len(results), results["row"].iloc[0]) == (161, 161)
    assert results.set_index("row")["value_1"][161] in STRANGE
