"""Files of texts: a .txt file with one on each line, or a table."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from flowgauge.models.errors import InputError
from flowgauge.models.table.cells import fold
from flowgauge.models.table.reading.text import Source, notify, open_text
from flowgauge.models.text.sources import usual_word_count
from flowgauge.training.files import NoRowsError, read_batches
from flowgauge.training.files.reading import DAMAGE, open_bytes

LINES = "text"  # the name of the one column that a .txt file gives
HEAD_LINES, LINES_AT_ONCE = 200, 4096
_SEPARATORS = (r"\t", r"\|", r";(?! )", r",(?! )")  # in a sentence, a space follows
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?[,;]?")


def is_txt(path: Path) -> bool:
    return path.is_file() and bool(re.search(r"\.txt(\.(gz|bz2|zst|lz4|xz|zip))?$", path.name.lower()))


def holds_lines_of_text(path: Path) -> bool:
    """Whether it is a .txt file of sentences or names, and not a table that was saved under that ending."""
    if not is_txt(path) or not (head := _head(path)) or _is_grid(head):
        return False
    words = usual_word_count(head)
    return words > 1 or (words == 1 and len(set(head)) > len(head) / 2)


def read_texts(path: Path, names: Collection[str]) -> Iterator[pd.DataFrame]:
    """Batches as `read_batches` gives them. A .txt file is a table if its first line holds one of `names`."""
    if is_txt(path) and not has_header(path, names):
        return read_lines(path)
    return (with_first_line(frame, path, names) for frame in read_batches(path, names))


def _lines(path: Path) -> Iterator[str]:
    try:
        with open_text(Source(str(path), partial(open_bytes, path))) as stream:
            yield from (line.strip().strip("\ufeff\x1a") for line in stream)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not text in one encoding; save it as UTF-8.") from None
    except DAMAGE as error:
        raise InputError(f"{path} cannot be read: {error}.") from None


def _head(path: Path) -> list[str]:
    return list(islice(filter(None, _lines(path)), HEAD_LINES))


def _is_grid(head: list[str]) -> bool:
    """Whether nearly all lines have as many cells, or as many words with a number in the same place."""
    for separator in _SEPARATORS:
        counts = Counter(len(re.findall(separator, re.sub(r'"[^"]*"', "", line))) for line in head)
        cells, lines = counts.most_common(1)[0]
        if cells and lines >= 0.8 * len(head):
            return True
    for separator in (r"[,;] ", r"\s+"):
        rows = [re.split(separator, line) for line in head[len(head) // 2 :]]
        columns = zip(*rows, strict=True) if len(set(map(len, rows))) == 1 else ()
        if any(all(map(_NUMBER.fullmatch, cells)) for cells in columns):
            return True
    return False


def has_header(path: Path, names: Collection[str]) -> bool:
    cells = [fold(cell.strip(' "')) for line in _head(path)[:1] for cell in re.split(r"[\t|;,]", line)]
    return len(cells) > 1 and not set(cells).isdisjoint(map(fold, names))


def read_lines(path: Path) -> Iterator[pd.DataFrame]:
    """An empty line is an empty text, so that results line up with the file. Those at its end are not."""
    texts: list[str] = []
    start = blank = 0
    for line in _lines(path):
        if not line:
            blank += 1
            continue
        texts += [""] * blank + [line]
        blank = 0
        if len(texts) >= LINES_AT_ONCE:
            yield pd.DataFrame({LINES: texts}, range(start, start := start + len(texts)))
            texts = []
    if texts:
        yield pd.DataFrame({LINES: texts}, range(start, start + len(texts)))
    elif not start:
        raise NoRowsError(f"{path} has no texts.")


def with_first_line(frame: pd.DataFrame, path: Path, names: Collection[str]) -> pd.DataFrame:
    """Above a lone column, a sentence is the first text. As a name it would be saved in the model."""
    header = str(frame.columns[0])
    if frame.shape[1] > 1 or usual_word_count([header]) < 3 or fold(header) in map(fold, names):
        return frame
    notify(f"{path} starts with a sentence, which is read as a text and not as a header.")
    frame = frame.set_axis([LINES], axis=1).set_axis(frame.index + 1)
    return pd.concat([pd.DataFrame({LINES: [header]}), frame]) if frame.index[0] == 1 else frame
