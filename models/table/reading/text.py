"""Opens a file as text, whatever its encoding, gzipped or not."""

import gzip
import io
from pathlib import Path
from typing import IO, Any

import chardet

from flowgauge.models.errors import InputError
from flowgauge.models.table.reading.notices import notify

_BLOCK_BYTES = 1 << 20
# Other one-byte code pages are left out: on a few words they cannot be told from cp1252.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "cp949", "gb18030"),
]


def open_text(path: Path) -> io.TextIOWrapper:
    encoding = chardet.detect(_telling_bytes(path), include_encodings=_ENCODINGS, no_match_encoding=None)[
        "encoding"
    ]
    if encoding is None:
        raise InputError(
            f"{path} is not a text file; save the table as CSV, Parquet, .npy, .xlsx or JSON Lines."
        )
    if not encoding.lower().startswith(("ascii", "utf")):
        notify(f"{path} is read as {encoding}; if its letters come out wrong, save it as UTF-8.")
    return io.TextIOWrapper(_open_bytes(path), encoding, newline="")


def _open_bytes(path: Path) -> IO[Any]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _telling_bytes(path: Path) -> bytes:
    """Bytes that show the encoding. The first accent may come after a million plain rows."""
    with _open_bytes(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            if b"\0" in block[:64]:
                return block
            if not block.isascii():
                lines = (block + stream.readline(_BLOCK_BYTES)).splitlines()
                return b"\n".join(line for line in lines if not line.isascii())
    return b"plain text"
