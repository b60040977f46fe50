"""Slicing changes nothing in what is parsed or written."""

import asyncio
import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowgauge.models.errors import InputError
from flowgauge.service.api.bodies import json_bodies

texts = st.lists(st.sampled_from(["],[", "},{", '","', "\\", '"inputs":[[', "a"]), max_size=3).map("".join)
cells = st.one_of(st.none(), st.integers(-9, 9), texts, st.lists(st.lists(st.none(), max_size=1), max_size=2))
row_kinds = [st.lists(cells, max_size=3), st.dictionaries(texts, cells, max_size=3), texts]
inputs = st.one_of([st.lists(row, max_size=12) for row in (*row_kinds, st.one_of(row_kinds))])
others = st.one_of(texts, inputs, st.fixed_dictionaries({"inputs": inputs}))
bodies = st.fixed_dictionaries({"before": others, "inputs": inputs, "after": others})


def parse_in_slices(text):
    with patch.object(json_bodies, "SLICE_BYTES", 40):
        return asyncio.run(json_bodies.parse_in_slices(text.encode(), 1000))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(bodies, st.sampled_from([None, 1]), st.booleans())
@example({"before": "", "inputs": [[1, 2]] * 50, "after": [[3]] * 50}, None, True)
def test_parsing_in_slices_equals_parsing_whole(body, indent, inputs_first):
    body = {"inputs": body["inputs"], **body} if inputs_first else body
    text = json.dumps(body, indent=indent)
    assert parse_in_slices(text) == body
    with pytest.raises(InputError, match="not valid JSON"):
        parse_in_slices(text[:-1])


def test_the_last_of_two_inputs_fields_counts():
    text = f'{{"inputs": {[[1]] * 50}, "inputs": [[2]]}}'
    assert parse_in_slices(text) == json.loads(text)


def test_writing_in_slices_equals_writing_whole():
    matrix = np.arange(60_000.0).reshape(-1, 3)
    value = {
        "a": matrix,
        "b": (matrix[:, 0], matrix.tolist()),
        "c": [{"x": None}] * 20_000,
        "d": [],
        "e": "é",
    }
    assert asyncio.run(json_bodies.dump_in_slices(value)) == json_bodies.dump(value)


def test_many_rows_are_sliced_even_behind_a_long_field():
    body = {"ids": list(range(40)), "inputs": [[1, 2, 3]] * 40}
    with patch.object(json_bodies, "MAX_UNSLICED_VALUES", 100):
        assert parse_in_slices(json.dumps(body)) == body
