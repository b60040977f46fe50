"""What a model remembers of its data: the file's checksum, and which rows it was fitted to."""

import base64
import hashlib
import zlib
from pathlib import Path

import numpy as np

from flowgauge.models.manifest import FittedRows

MAX_FITTED_ROWS = 100_000  # a model keeps so few of any more that it scores them much like new ones
# Seen rows that make up this share of a calibration raise a rate of 1% to 1.1% at most.
HARMLESS_SHARE = 0.1


def data_checksum(path: Path) -> str | None:
    """A file's SHA-256. For a folder, that of its files' digests, in the order of their names."""
    if path.is_file():
        return _digest(path).hex()
    if not path.is_dir():
        return None
    files = sorted(file for file in path.rglob("*") if file.is_file() and not _is_hidden(file, path))
    return hashlib.sha256(b"".join(map(_digest, files))).hexdigest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_hidden(file: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in file.relative_to(folder).parts)


def fingerprints(rows: np.ndarray) -> np.ndarray:
    """32 bits for each of a model's rows, the same whether or not its numbers have been through float32."""
    if rows.dtype.kind == "f":
        with np.errstate(over="ignore"):
            rows = np.where(np.isnan(rows), np.nan, rows + 0.0).astype("<f4")  # one NaN, and one zero
    return np.fromiter(map(zlib.crc32, np.ascontiguousarray(rows)), "<u4", len(rows))


def remember(rows: np.ndarray, fitting: np.ndarray) -> FittedRows | None:
    """The rows with the numbers `fitting`, unless it is usual for a new row to equal one of them."""
    if len(fitting) > MAX_FITTED_ROWS:
        return None
    parts = np.array_split(fitting, 1 + len(fitting) * rows[0].size // 2**22)
    return remember_fingerprints(np.concatenate([fingerprints(rows[part]) for part in parts]))


def remember_fingerprints(prints: np.ndarray) -> FittedRows | None:
    distinct, counts = np.unique(prints, return_counts=True)
    chance = 1 - np.count_nonzero(counts == 1) / len(prints)  # Good and Turing
    if chance > 0.5:
        return None
    packed = base64.b64encode(distinct.astype("<u4").tobytes()).decode()
    return FittedRows(fingerprints=packed, chance=float(chance))


def were_fitted(fitted: FittedRows, prints: np.ndarray) -> np.ndarray:
    """Which of these fingerprints are of fitted rows; none, if about so many would match by chance."""
    matches = np.isin(prints, np.frombuffer(base64.b64decode(fitted["fingerprints"]), "<u4"))
    chance = fitted["chance"]
    return matches & (matches.sum() > len(matches) * (chance + HARMLESS_SHARE * (1 - chance)))
