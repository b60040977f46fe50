"""The libraries of the `images` and `text` extras, imported when first needed, and loading with them."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from flowgauge.models.errors import FlowgaugeError, InputError, one_line

_NEEDED_BY = {"images": "images", "text": "texts"}


def require(module: str, extra: str = "images") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        advice = f"in the checkout, run: pip install '.[{extra}]'"
        raise FlowgaugeError(f"{_NEEDED_BY[extra]} need the {extra} extra ({error}); {advice}") from None


@contextmanager
def loading(name: str, extra: str, purpose: str = "") -> Iterator[Any]:
    """`transformers`, to load the backbone `name` with. Whatever goes wrong becomes an InputError."""
    transformers = require("transformers", extra)
    logging = transformers.logging
    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()  # or it warns that the weights of a checkpoint's head go unused
        if logging.is_progress_bar_enabled() and not sys.stderr.isatty():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        try:
            yield transformers
        except FlowgaugeError:
            raise
        except Exception as error:  # the hub, the file formats and each model have their own types
            source = "the folder" if Path(name).is_dir() else "Hugging Face, and is not a folder"
            problem = f"cannot be loaded{purpose} from {source}: {one_line(error)}"
            raise InputError(f"the backbone {name!r} {problem}") from None


def check_weights(name: str, report: dict[str, Any]) -> None:
    """From what `from_pretrained` reports. Many checkpoints have no pooler, and need none."""
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"the backbone {name!r} has no weights for {missing[0]}")


class BackboneFiles(NamedTuple):
    """The files of a backbone, on Hugging Face or in a folder. Use it while `loading`."""

    name: str

    def find(self, *parts: str) -> str | None:
        cached_file = import_module("transformers").utils.cached_file
        return cached_file(self.name, str(PurePosixPath(*parts)), _raise_exceptions_for_missing_entries=False)

    def json(self, *parts: str) -> Any:
        return json.loads(Path(path).read_bytes()) if (path := self.find(*parts)) else {}
