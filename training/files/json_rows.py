"""JSON Lines and JSON arrays of rows, as chunks of cells."""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice

import pyarrow as pa
import pyarrow.json as arrow_json

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import fold, to_arrow
from flowgauge.models.table.reading.text import Source, open_text

BLOCK_CHARS = 8 << 20
_CHUNK_CELLS = 400_000  # as Python objects, cells take ten times the room
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_WRAPPER = re.compile(r"\s*\{[^[]*\[\s*\{")  # like {"data": [{...}, ...]}, which is read whole
_A_ROW = '{"size": 3, "city": "Oslo"}'
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[\[{\]]")


def read_json(source: Source, wanted: Collection[str]) -> Iterator[pa.Table]:
    """A row may omit keys, so each chunk gets the columns of those before it, and the `wanted` ones."""
    names: dict[str, None] = {}
    for chunk in _chunks(source) if wanted else ():
        names |= dict.fromkeys(chunk.column_names)
        if set(map(fold, wanted)) <= set(map(fold, names)):
            break
    for chunk in _chunks(source):
        own = dict(zip(chunk.column_names, chunk.columns, strict=True))
        names |= dict.fromkeys(own)
        yield pa.table({name: own[name] if name in own else pa.nulls(len(chunk)) for name in names})


def _chunks(source: Source) -> Iterator[pa.Table]:
    with open_text(source) as stream:
        lines_read = 0
        block = stream.read(BLOCK_CHARS)
        while block.lstrip().startswith("{"):
            block += stream.readline(BLOCK_CHARS)
            if (chunk := _parse_lines(block)) is None:
                break
            yield chunk
            lines_read += block.count("\n")
            block = stream.read(BLOCK_CHARS)
        rows = _decode_rows(block, stream, source.name, lines_read)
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


def _decode_rows(text: str, rest: io.TextIOWrapper, name: str, lines_before: int) -> Iterator[dict]:
    """Rows one at a time, from an array or a run of values, holding about a block of the file."""
    decoder = json.JSONDecoder()
    in_array = not lines_before and bool(_ARRAY_OF_ROWS.match(text))
    position = text.index("[") + 1 if in_array else 0
    if not lines_before and _WRAPPER.match(text):
        with suppress(ValueError, RecursionError):  # more values follow, so this was only the first row
            text += rest.read() if text.count("\n{") == 0 else ""
            if len(tables := [value for value in json.loads(text).values() if _are_rows(value)]) == 1:
                yield from tables[0]
                return

    def refuse(at: int, cause: str) -> InputError:
        line = lines_before + text.count("\n", 0, at) + 1
        return InputError(f"Line {line} of {name} {cause}.")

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
            is_alone = not (lines_before or text[:1000][:position].strip() or text[end : end + 1000].strip())
            if not isinstance(row, dict) or (is_alone and _is_table(row)):
                raise refuse(position, f"is not a row; write one object a row, like {_A_ROW}")
            yield row
            position = end


def _are_rows(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {dict}


def _is_table(row: dict) -> bool:
    """Whether this is a table by columns, like {"a": [3, 4], "b": [5, 6]} or {"a": {"0": 3}}."""
    by_index = all(isinstance(value, dict) and "0" in value for value in row.values())
    return by_index or (len(row) > 1 and all(isinstance(value, list) for value in row.values()))


def _to_table(rows: list[dict]) -> pa.Table:
    names = dict.fromkeys(chain.from_iterable(rows))
    return pa.table({name: to_arrow([row.get(name) for row in rows]) for name in names})
