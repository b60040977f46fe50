"""Which data is taken for texts, and how files of them are read."""

import gzip

import numpy as np
import pandas as pd
import pytest

from flowgauge import FlowDetector, InputError
from flowgauge.training.data import TrainingData
from flowgauge.training.options import Options
from flowgauge.training.pipeline import pipeline, pipeline_for
from flowgauge.training.text.files import read_texts
from tests.texts import QUICK, requests

ROWS = requests(200)
TEXTS = ROWS["text"].tolist()
TEXT = pipeline("text")


def opened(data, **options):
    data = TrainingData(data)
    assert pipeline_for(data, Options(**options)) is TEXT
    return TEXT.open(data, Options(**options))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TEXTS, {}),
        (np.array(TEXTS), {}),
        (ROWS["text"], {}),
        (TEXTS * 20, {}),
        (pd.DataFrame({"text": TEXTS * 20}), {}),
        (ROWS[["text"]].assign(id=range(200)), {}),
        (ROWS, {"ignore": ["topic", "amount"]}),
        (ROWS, {"kind": "text"}),
        (ROWS[["text", "topic"]], {"classes": "topic"}),
        ([*TEXTS, *(f" {text.upper()}!" for text in TEXTS)], {}),
    ],
)
def test_texts_alone_are_found_and_each_is_kept_once(data, options):
    texts = opened(data, **options)
    assert (texts.columns, texts.table) == ({"text": TEXTS}, None)


def test_free_text_beside_other_columns_is_modelled_on_request_and_else_says_how():
    assert opened(ROWS, types={"TEXT": "text"}).table.outline.names == ["topic", "amount"]
    with pytest.warns(UserWarning, match=r"'text' is left out as free text; types=\{'text': 'text'\}"):
        manifest = (
            FlowDetector(**QUICK).fit(pd.concat([ROWS, requests(200, 1).assign(text=TEXTS)])).model_.manifest
        )
    assert manifest["training"]["ignored"] == {"text": "free text; --type text=text models it"}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TEXTS[:5] * 9, {}, "at least 10 different texts, but there are 5"),
        ([*TEXTS, 7], {}, r"text 201 \(inputs\[200\]\): 7 is not a string"),
        (ROWS[["topic", "amount"]], {"kind": "text"}, "no column holds free text"),
        (ROWS, {"types": {"text": "text"}, "ignore": ["text"]}, "cannot be named in another option"),
        (ROWS, {"classes": "amount"}, "--classes needs from 2 to"),
        (ROWS, {"types": {"text": "text"}, "time": "amount"}, "no --time"),
        (TEXTS, {"contamination": 0.1}, "not for texts"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(InputError, match=message):
        opened(data, **options)


LINES = [f'{text}, "déjà" vu; ok' if at % 2 else text for at, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(LINES).encode()),
        ("a.TXT", ("\r\n".join(LINES) + "\r\n\r\n").encode("utf-8-sig")),
        ("a.txt", "\r".join(LINES).encode("utf-16")),
        ("a.txt", " \n".join(LINES).encode("cp1252")),
        ("a.txt.gz", gzip.compress("\n".join(LINES).encode(), mtime=0)),
        ("no_header.csv", pd.Series(LINES).to_csv(index=False, header=False).encode()),
    ],
    ids=["plain", "windows", "utf-16", "cp1252", "gzip", "csv"],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert opened(tmp_path / name).columns == {"text": LINES}
    assert pd.concat(read_texts(tmp_path / name, ["text"]))["text"].tolist() == LINES


def test_empty_lines_keep_their_place_in_scoring_and_are_not_trained_on(tmp_path):
    (tmp_path / "a.txt").write_text("\n\n".join(TEXTS))
    assert opened(tmp_path / "a.txt").columns == {"text": TEXTS}
    assert pd.concat(read_texts(tmp_path / "a.txt", []))["text"].tolist()[:3] == [TEXTS[0], "", TEXTS[1]]


def test_text_without_spaces_is_text():
    random = np.random.default_rng(0)
    texts = ["".join(map(chr, random.integers(0x4E00, 0x4F00, 9))) for _ in range(50)]
    assert opened(pd.DataFrame({"问题": texts})).columns == {"问题": texts}


@pytest.mark.parametrize(
    ("columns", "separator"),
    [(list(ROWS), "\t"), (list(ROWS), ","), (["topic", "amount"], " "), (["amount"], ","), (["topic"], ",")],
)
def test_a_table_in_a_txt_file_is_still_a_table(tmp_path, columns, separator):
    ROWS[columns].to_csv(tmp_path / "a.txt", sep=separator, index=False)
    assert pipeline_for(TrainingData(tmp_path / "a.txt"), Options()) is pipeline("table")


@pytest.mark.parametrize("columns", [list(ROWS), ["text"]])
def test_a_file_is_read_once_to_find_its_kind_and_to_train(tmp_path, monkeypatch, columns):
    reads = []
    monkeypatch.setattr(
        "flowgauge.training.data.read_table", lambda path: reads.append(path) or ROWS[columns]
    )
    data = TrainingData(tmp_path / "a.xlsx")
    assert len(pipeline_for(data, Options()).open(data, Options())) > 100
    assert len(reads) == 1
