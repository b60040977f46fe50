"""Opens bytes as text, whatever their encoding."""

import io
import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import IO, NamedTuple

import chardet

from flowgauge.models.errors import InputError

_BLOCK_BYTES = 1 << 20
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "cp949", "gb18030"),
]
# On a few words chardet often takes cp1252 for these, so they are tried only where cp1252 gives nonsense.
_OLD_ENCODINGS = ["cp850", "mac-roman"]
_NOT_CP1252 = re.compile(rb"[a-z][\x82-\x84\x86-\x8c\x8e]|[A-Za-z][\x94\x9f][a-z]")


class Source(NamedTuple):
    """A file or a request's body, which can be read more than once."""

    name: str  # for messages
    open: Callable[[], IO[bytes]]


def open_text(source: Source) -> io.TextIOWrapper:
    telling = _telling_bytes(source)
    encoding = _detect(telling, _ENCODINGS) if telling else "ascii"
    if encoding is None or (encoding == "Windows-1252" and _NOT_CP1252.search(telling)):
        encoding = _detect(telling, _OLD_ENCODINGS) or encoding
    if encoding is None:
        raise InputError(f"{source.name} is not text in a known encoding; save the table as CSV in UTF-8.")
    if not encoding.lower().startswith(("ascii", "utf")):
        notify(f"{source.name} is read as {encoding}; if its letters come out wrong, save it as UTF-8.")
    return io.TextIOWrapper(source.open(), encoding, newline="")


def _detect(content: bytes, encodings: list[str]) -> str | None:
    return chardet.detect(content, include_encodings=encodings, no_match_encoding=None)["encoding"]


def _telling_bytes(source: Source) -> bytes:
    """Bytes that show the encoding, if any. The first accent may come after a million plain rows."""
    with source.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            if b"\0" in block[:4] or block.count(b"\0", 0, 64) > 8:  # UTF-16 or UTF-32
                return block
            if not block.isascii():
                lines = (block + stream.readline(_BLOCK_BYTES)).splitlines()
                return b"\n".join(line for line in lines if not line.isascii())
    return b""


@lru_cache
def notify(message: str) -> None:
    """Tell the user of a choice made for them: once, though a file may be read several times."""
    logging.getLogger(__package__).warning(message)
