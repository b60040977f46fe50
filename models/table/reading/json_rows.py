"""JSON Lines and JSON arrays of rows, as chunks of cells."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json

from flowgauge.models.errors import InputError
from flowgauge.models.table.reading.cells import from_values
from flowgauge.models.table.reading.text import open_text

BLOCK_CHARS = 8 << 20
_CHUNK_CELLS = 400_000  # as Python objects, cells take ten times the room
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[\[{\]]")


def read_json(path: Path) -> Iterator[pa.Table]:
    with open_text(path) as stream:
        lines_read = 0
        block = stream.read(BLOCK_CHARS)
        while block.lstrip().startswith("{"):
            block += stream.readline(BLOCK_CHARS)
            if (chunk := _parse_lines(block)) is None:
                break
            yield chunk
            lines_read += block.count("\n")
            block = stream.read(BLOCK_CHARS)
        rows = _decode_rows(block, stream, path, lines_read)
        for first in rows:
            yield _to_table([first, *islice(rows, _CHUNK_CELLS // max(len(first), 1))])


def _parse_lines(block: str) -> pa.Table | None:
    """The fast path, for flat objects whose keys each keep to one type."""
    content = block.encode()
    reading = arrow_json.ReadOptions(block_size=len(content) + 1, use_threads=False)
    if block.count("{") + block.count("[") > block.count("\n") + 1:
        return None
    try:
        table = arrow_json.read_json(pa.BufferReader(content), reading)
        if any(map(pa.types.is_timestamp, table.schema.types)):  # Arrow parses dates; keep them as written
            fields = [f.with_type(pa.string()) if pa.types.is_timestamp(f.type) else f for f in table.schema]
            parsing = arrow_json.ParseOptions(explicit_schema=pa.schema(fields))
            table = arrow_json.read_json(pa.BufferReader(content), reading, parsing)
    except pa.ArrowInvalid:
        return None
    return None if any(map(pa.types.is_nested, table.schema.types)) else table


def _decode_rows(text: str, rest: io.TextIOWrapper, path: Path, lines_before: int) -> Iterator[dict]:
    """Rows one at a time, from an array or a run of values, holding about a block of the file."""
    decoder = json.JSONDecoder()
    in_array = not lines_before and bool(_ARRAY_OF_ROWS.match(text))
    position = text.index("[") + 1 if in_array else 0

    def refuse(at: int, cause: str) -> InputError:
        line = lines_before + text.count("\n", 0, at) + 1
        return InputError(f"Line {line} of {path} {cause}.")

    while True:
        if len(text) - position < BLOCK_CHARS // 2 and (more := rest.read(BLOCK_CHARS)):
            lines_before += text.count("\n", 0, position)
            text, position = text[position:] + more, 0
            continue
        if skipped := len(_BETWEEN_ROWS.match(text, position)[0]):  # type: ignore[index]
            position += skipped
        elif position == len(text):
            if in_array:
                raise refuse(position, "ends before the array is closed; the file is cut short")
            return
        elif in_array and text[position] == "]":
            in_array, position = False, position + 1
        else:
            try:
                value, end = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                raise refuse(error.pos, f"is not valid JSON ({error.msg})") from error
            except RecursionError as error:
                raise refuse(position, "is nested too deeply") from error
            row = {str(key): cell for key, cell in enumerate(value)} if isinstance(value, list) else value
            if not isinstance(row, dict) or _wraps_rows(row, alone=not in_array):
                raise refuse(
                    position, 'is not a row; write one object a row, like {"size": 3, "city": "Oslo"}'
                )
            yield row
            position = end


def _wraps_rows(row: dict[str, Any], alone: bool) -> bool:
    """Whether this is a whole table, like {"data": [...]} or {"size": {"0": 3}}, and not a row of one."""
    return alone and bool(row) and all(isinstance(value, list | dict) for value in row.values())


def _to_table(rows: list[dict]) -> pa.Table:
    names = dict.fromkeys(chain.from_iterable(rows))
    return pa.table({name: from_values([row.get(name) for row in rows]) for name in names})
