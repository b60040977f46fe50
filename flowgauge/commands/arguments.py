"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flowgauge.models.errors import InputError

Folder = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or MODEL:N for its version N.")]
Data = Annotated[Path, Argument(help="CSV, Parquet, .xlsx, JSON Lines or .npy; or a folder of images.")]
Out = Annotated[Path, Option(help="The CSV file to write; for sampled images, a folder.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Candidate = Annotated[bool, Option("--candidate", help="Add the version without making it current.")]
STANDARD_OUTPUT = Path("/dev/stdout")


def pairs(entries: list[str] | None, form: str) -> dict[str, str]:
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"{entry!r} does not have the form {form}")
    return dict(entry.split("=", 1) for entry in entries or ())


def spare(option: str, written: Path | None, *inputs: Path | None) -> None:
    """Refuse to write over a file that the command reads."""
    for path in inputs:
        if written and path and written.is_file() and path.is_file() and written.samefile(path):
            raise InputError(f"{option} would overwrite the data in {path}")
