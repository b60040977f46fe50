import gzip
import json
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from flowgauge.models.errors import InputError
from flowgauge.models.image.sources import holds_images
from flowgauge.models.table.reading import delimited
from flowgauge.training.files import json_rows, read_batches, read_table, typed_formats, write_csv
from tests.reading import as_values, learn, scored

CLEAN = """amount,count,city,day,ok,zip
1234.5,3,Zürich,2024-01-15,true,01234
-0.75,12000,"Paris, FR",2024-02-03,false,90210
,7,,2024-11-28,true,00501
"""
GERMAN = """amount;count;city;day;ok;zip
1.234,5;3;Zürich;15.01.2024;TRUE;01234
-0,75;12.000;Paris, FR;03.02.2024;FALSE;90210
;7;;28.11.2024;TRUE;00501
"""
AMERICAN = """amount, count, city, day, ok, zip
"1,234.50", 3, Zürich, 1/15/24, True, 01234
(0.75), "12,000", "Paris, FR", 2/3/24, False, 90210
?, 7, NA, 11/28/24, True, 00501
"""
EXPECTED = pd.DataFrame(
    {
        "amount": [1234.5, -0.75, np.nan],
        "count": [3, 12000, 7],
        "city": ["Zürich", "Paris, FR", None],
        "day": pd.to_datetime(["2024-01-15", "2024-02-03", "2024-11-28"]).as_unit("us"),
        "ok": [True, False, True],
        "zip": ["01234", "90210", "00501"],
    }
)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_ROWS", 4)
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 200)
    monkeypatch.setattr(json_rows, "BLOCK_CHARS", 400)
    monkeypatch.setattr(json_rows, "_CHUNK_CELLS", 30)
    monkeypatch.setattr(typed_formats, "CHUNK_CELLS", 30)


def trained(data, **types):
    """The values that training reads."""
    return as_values(*learn(data, types=types))


def streamed(path, like, **types):
    """The values that scoring reads, with a model of `like`."""
    schema, _ = learn(like, types=types)
    return as_values(schema, scored(schema, path))


def assert_reads_as_expected(path):
    assert_frame_equal(trained(path, day="date"), EXPECTED, check_dtype=False)
    assert_frame_equal(streamed(path, EXPECTED, day="date"), EXPECTED, check_dtype=False)


SPELLINGS = {
    "clean.csv": CLEAN,
    "it's [a] *.CSV": CLEAN,
    "german.csv": GERMAN,
    "american.csv": AMERICAN,
    "tabs.tsv": GERMAN.replace(";", "\t"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.encode("utf-16"),
    "cp1252.csv": GERMAN.encode("cp1252"),
    "decomposed.csv": CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}"),
    "zipped.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "zipped.csv.xz": lzma.compress(CLEAN.encode()),
    "zipped.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "error-cell.csv": CLEAN.replace("\n,", "\n#DIV/0!,"),
    "spaces.data": CLEAN.replace("\n,7,,", "\nNA,7,NA,")
    .replace(",", "  ")
    .replace("Paris   FR", "Paris, FR"),
    "title.csv": "Sales, by city\n\n" + CLEAN,
    "padded-title.csv": "Sales;;;;;\n" + GERMAN,
    "sep.csv": "sep=;\n" + GERMAN,
    "empty-rows.csv": CLEAN.replace("\n-", "\n\n  \n-") + ",,,,,\n\n",
    "doubled-cr.csv": CLEAN.replace("\n", "\r\r\n"),
    "trailing-separator.csv": CLEAN.replace("\n", ",\n"),
}
SAVERS = {
    "parquet": lambda path: EXPECTED.set_axis([5, 3, 9]).to_parquet(path),
    "xlsx": lambda path: EXPECTED.to_excel(path, index=False, startrow=2, startcol=1),
    "json": lambda path: EXPECTED.to_json(path, orient="records", date_format="iso", indent=2),
    "jsonl": lambda path: EXPECTED.to_json(path, orient="records", date_format="iso", lines=True),
    "feather": EXPECTED.to_feather,
    "csv.zip": lambda path: EXPECTED.to_csv(path, index=False),
    "wrapped.json": lambda path: EXPECTED.to_json(path, orient="table", index=False, indent=2),
    "parts": lambda path: (
        path.mkdir(),
        (path / "_SUCCESS").touch(),
        EXPECTED[:2].to_parquet(path / "part-0.parquet"),
        EXPECTED[2:].to_parquet(path / "part-1.parquet"),
    ),
    "csv": lambda path: write_csv(path, [EXPECTED[:1], EXPECTED[1:]]),
    "csv.gz": lambda path: write_csv(path, [EXPECTED]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_files_as_people_save_them_give_the_clean_result(saved, name):
    assert_reads_as_expected(saved(SPELLINGS[name], name))


@pytest.mark.parametrize("extension", SAVERS)
def test_every_format_gives_the_same_table(tmp_path, extension):
    path = tmp_path / f"table.{extension}"
    SAVERS[extension](path)
    assert_reads_as_expected(path)


@pytest.mark.parametrize("encoding", ["cp850", "mac_roman", "cp1252"])
def test_old_code_pages(saved, encoding):
    cities = ["Zürich", "München", "Genève", "Malmö"] * 5
    assert read_table(saved("\n".join(["city", *cities]).encode(encoding)))["city"].tolist() == cities


@pytest.mark.parametrize("dashes", ["-,-,", "--,\N{EN DASH},-"])
def test_dashes_under_the_header_are_gaps_only_if_the_table_writes_gaps_so(saved, dashes):
    with pytest.raises(InputError, match="only dashes, which could be units or gaps"):
        read_table(saved(f"x,y,city\n{dashes}\n1,2,Oslo\n3,4,Lima\n"))
    assert len(read_table(saved(f"x,y,city\n{dashes}\n1,2,Oslo\n3,-,Lima\n"))) == 3
    assert len(read_table(saved(f"x,y,city\n{dashes}\n"))) == 1


def test_a_row_of_totals_is_skipped_only_if_it_adds_up(saved, caplog):
    assert len(read_table(saved("city,x\nOslo,1.5\nLima,2\nTotal,9\n"))) == 3
    assert len(read_table(saved("city,x\nOslo,1.5\nLima,2\nTotal,3.5\n"))) == 2
    assert "row of totals" in caplog.text


@pytest.mark.parametrize("count", range(40, 70, 3))
def test_a_row_of_totals_is_found_in_a_file_of_many_chunks(saved, small_chunks, count):
    rows = "city,x\n" + "Oslo,1.5\n" * count
    assert len(read_table(saved(f"{rows}Total,{1.5 * count}\n"))) == count
    assert len(read_table(saved(f"{rows}Total,3\n"))) == count + 1


def test_a_request_body_is_read_as_the_file_is():
    schema, rows = learn(EXPECTED, types={"day": "date"})
    for content in CLEAN, GERMAN, AMERICAN, "Sales\n\n" + CLEAN.replace("\n,", "\n\\N,"):
        frame = schema.parse(content.encode("cp1252"), 10)
        np.testing.assert_array_equal(schema.from_frame(frame), rows)
        sent = json.loads(json.dumps(schema.as_sent(frame, [2, 1]), allow_nan=False))
        np.testing.assert_array_equal(schema.from_json(sent), rows[[2, 1]])
        assert sent[1]["amount"] == -0.75
    with pytest.raises(InputError, match=r"^Line 5 of the body has 1 cell"):
        schema.parse(CLEAN.encode() + b"1\n", 10)


def test_adult_is_read_as_pandas_reads_it_when_told_how(shared_data):
    path = shared_data / "adult" / "adult.csv"
    assert_frame_equal(
        trained(path), pd.read_csv(path, skipinitialspace=True, na_values="?"), check_dtype=False
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31T15:05:00",
        "2024-01-31T15:05:00+01:00",
        "20240131T150500",
        "2024-01-31 15:05Z",
        "2024/1/31 15:05",
        "31/01/2024 15:05:00",
        "1/31/2024 3:05 PM",
        "31.01.24 15:05",
        "31 Jan 2024 15:05",
        "31-Jan-24 15:05",
        "January 31, 2024 3:05 PM",
        "Wed, 31 Jan 2024 15:05:00 +0000",
    ],
)
def test_date_spellings(saved, spelling):
    frame = trained(saved(f'at,x\n"{spelling}",1\n2024-02-01,2\n'), at="date")
    assert frame["at"].tolist() == [pd.Timestamp("2024-01-31 15:05"), pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("content", "labels", "rows"),
    [
        ("1.5,2\n3,4\n", [0, 1], 2),
        ("1.5,2\n", [0, 1], 1),
        (",2\n3,4\n5,6\n", [0, 1], 3),
        ("0,1\n1,0\n", [0, 1], 2),
        ("1,5;2\n3,5;4\n", [0, 1], 2),
        ("39,clerk,7.5\n50,cook,1.5\n", [0, 1, 2], 2),
        ("1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n", [0, 1], 2),
        ("0,1,2\n0.5,1.5,2.5\n", [0, 1, 2], 1),
        ("country,2023,2024\nChad,1,2\n", ["country", "2023", "2024"], 1),
        ("0,1,label\n0.5,1.5,1\n", ["0", "1", "label"], 1),
        (",x\n0,1.5\n1,2.5\n", ["Unnamed: 0", "x"], 2),
        ("a,b\nx,y\n", ["a", "b"], 1),
    ],
)
def test_the_first_line_is_a_header_only_if_it_differs_from_the_data(saved, content, labels, rows):
    frame = read_table(saved(content))
    assert (list(frame.columns), len(frame)) == (labels, rows)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1"])
def test_npy(tmp_path, small_chunks, dtype):
    array = np.asfortranarray(np.random.default_rng(0).uniform(0, 200, (50, 3)).astype(dtype))
    np.save(tmp_path / "a.npy", array)
    for frame in read_table(tmp_path / "a.npy"), pd.concat(read_batches(tmp_path / "a.npy")):
        assert list(frame.columns) == [0, 1, 2]
        assert np.array_equal(frame, array)


def test_npy_refuses_pickles_and_images(tmp_path):
    for array, cause in (np.array([[{}]]), "Python objects"), (np.zeros((2, 3, 3)), "two dimensions"):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "a,b\n", "no data rows"),
        ("a.csv", "a,b, a\n1,2,3\n", "column 'a' is there more than once"),
        ("a.csv", "a,b\n1,2\n\n3\n4,5\n", "Line 4 .* 1 cell"),
        ("a.csv", "a,b\n1,2,3\n4,5,6\n7,8,9\n", "Line 2 .* 3 cell"),
        ("a.csv", "a,b\nu,v,w\nx,y,z\np,q,r\n", "Line 2 .* 3 cell"),
        ("a.csv", 'a,b\n1,"x\n2,y\n3,z\n', "Line 2 .* quote"),
        ("a.csv", 'a,b\n1,"x\n\n2,"y\n3,z\n', "Line 2 .* quote"),
        ("a.csv", 'a,b\n1,x\n2,"y\n\n', "Line 3 .* quote"),
        ("a.csv", "a,b\n1,2\noops,3\n4,5\n", "row 2, column 'a': 'oops' .* --type a=category"),
        ("a.csv", "oops,2,7\n1,3,5\n4,5,1\n", "row 1, column '0'"),
        ("a.csv", "a;b\n1.234;1\n2.500;2\n", "'1.234' could have a decimal mark or a thousands separator"),
        ("a.csv", 'a,b\n"1,234",1\n', "'1,234' could have a decimal mark"),
        ("a.csv", "a,b\n01/02/2024,1\n", "day or the month first"),
        ("a.csv", "a,b\n2024-01-02,1\n2024-13-01,1\n2024-01-03,1\n", "row 2, .* not a date"),
        ("a.csv", "a\n$1.50\n$2.50\n€3.50\n", r"row 3, .* is not a number in \$"),
        ("a.csv", bytes(range(256)) * 9, "not text in a known encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read"),
        ("a.parquet", CLEAN, "cannot be read as a .parquet"),
        ("a.xlsx", CLEAN, "cannot be read as a .xlsx"),
        ("a.npy", CLEAN, "cannot be read as a .npy"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "not valid JSON"),
        ("a.json", '[{"a": 1},\n{"a": 2}', "Line 2 .* cut short"),
        ("a.json", '{"a": [1, 2], "b": [3, 4]}', "is not a row"),
        ("a.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults_are_named(saved, name, content, message):
    with pytest.raises(InputError, match=message):
        trained(saved(content, name))


def test_a_folder_and_an_absent_file(tmp_path):
    for path, message in (tmp_path, "is a folder"), (tmp_path / "a.csv", "does not exist"):
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_forced_types(saved):
    path = saved("Code,flag,x\n007,true,2\n1,false,oops\n2.50,,3\n")
    frame = trained(path, code="category", flag="number", x="category")
    assert frame["Code"].tolist() == ["007", "1", "2.50"]
    assert np.array_equal(frame["flag"], [1, 0, np.nan], equal_nan=True)
    assert trained(path, code="number", x="category")["Code"].tolist() == [7, 1, 2.5]
    with pytest.raises(InputError, match=r"row 2, column 'x': 'oops' is not a number$"):
        trained(path, x="number")


def test_columns_that_the_model_does_not_use_never_fail_and_stay_as_written(saved, tmp_path):
    path, like = saved("x,day,note,note\n1,01/02/2024,007,a\n2,01/03/2024,oops,b\n3,,2.50,c\n"), [{"x": 1}]
    assert streamed(path, like)["x"].tolist() == [1, 2, 3]
    assert next(read_batches(path)).iloc[:, 2].tolist() == ["007", "oops", "2.50"]
    odd = {"x": [1], "list": [[1, 2]], "bytes": [b"\xff"]}
    parquet.write_table(pa.table(odd), tmp_path / "a.parquet")
    assert streamed(tmp_path / "a.parquet", like)["x"].tolist() == [1]


def test_rows_without_values_keep_their_place(saved, small_chunks, caplog):
    one_column = saved("x\n1\n" + "\n" * 500 + '2\n""\n\n\n')
    for frame in trained(one_column), streamed(one_column, [{"x": 1}]):
        assert np.array_equal(frame["x"], [1, *[np.nan] * 500, 2, np.nan], equal_nan=True)
    two_columns = saved("x,y\n1,2\n,\n\n3,4\n,\n", "two.csv")
    assert np.array_equal(streamed(two_columns, [{"x": 1}])["x"], [1, np.nan, 3], equal_nan=True)
    assert read_table(two_columns)["x"].to_dict() == {0: "1", 2: "3"}
    assert "are skipped" in caplog.text


def test_what_comes_late_in_a_file_counts_for_all_of_it(saved, small_chunks):
    content = "x;day;code;city\n" + "1.250;01/02/2024;1;Oslo\n" * 60 + "0,5;25/02/2024;01;Köln\n"
    path = saved(content.encode("cp1252"))
    frame = trained(path, day="date")
    assert frame.iloc[0].tolist() == [1250, pd.Timestamp("2024-02-01"), "1", "Oslo"]
    assert frame.iloc[-1].tolist() == [0.5, pd.Timestamp("2024-02-25"), "01", "Köln"]
    american = saved("x,day\n0.5,1/31/2024\n", "american.csv")
    assert_frame_equal(streamed(path, american, day="date"), frame[["x", "day"]])


def test_batches_come_before_the_file_is_read_and_faults_count_from_its_start(saved, small_chunks):
    rows = "x,note\n" + '1,"two\nlines"\n' * 100
    with pytest.raises(InputError, match="row 101, column 'x'"):
        streamed(saved(rows + "oops,a\n"), [{"x": 1}])
    batches = read_batches(saved(rows + "1,a,b\n"))
    assert set(next(batches)["note"]) == {"two\nlines"}
    with pytest.raises(InputError, match="Line 202 "):
        list(batches)


@pytest.mark.parametrize("as_array", [False, True])
def test_json_keys_and_types_may_change_down_the_file(saved, small_chunks, as_array):
    rows = [{"x": n} for n in range(100)] + [{"x": "2.5", "late": "a"}, {"late": 7}]
    path = saved(json.dumps(rows) if as_array else "\n".join(map(json.dumps, rows)), "a.json")
    expected = pd.DataFrame({"x": [*range(100), 2.5, np.nan], "late": [None] * 100 + ["a", "7"]})
    assert_frame_equal(trained(path), expected)
    assert len(list(read_batches(path))) > 1
    assert_frame_equal(streamed(path, path), expected)


words = st.text(" \t\n,;\"'=+-@aé1", max_size=6).map(str.strip)
rows_of_values = st.lists(
    st.tuples(st.floats(allow_infinity=False), st.none() | words, st.floats(allow_infinity=False, width=32)),
    min_size=1,
    max_size=6,
)


@settings(max_examples=100, phases=[Phase.generate], derandomize=True, deadline=None, database=None)
@given(rows=rows_of_values, width=st.integers(1, 3), named=st.booleans())
def test_what_is_written_is_read_back(tmp_path_factory, rows, width, named):
    frame = pd.DataFrame(rows).astype({1: "str", 2: "float32"}).iloc[:, :width]
    if named:
        frame.columns = ["=x", 'a "b", c', "z"][:width]
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    assert write_csv(path, [frame[:1], frame[1:]]) == len(frame)
    frame = frame.rename(columns=str)
    kinds = dict(zip(map(str, frame.columns), ["number", "category", "number"], strict=False))
    assert_frame_equal(trained(path, **kinds), frame.mask(frame == ""), check_dtype=False, check_exact=True)


def test_a_folder_of_parquet_parts_is_a_table_unless_it_holds_images(tmp_path):
    EXPECTED.to_parquet(tmp_path / "part-0.parquet")
    assert not holds_images(tmp_path)
    (tmp_path / "cat.png").touch()
    assert holds_images(tmp_path)
