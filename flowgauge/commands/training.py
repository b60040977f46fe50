"""Commands that fit models."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from flowgauge.commands.arguments import STANDARD_OUTPUT, Candidate, Data, Device, Out, pairs, spare
from flowgauge.models.families import NAMES
from flowgauge.models.kinds import KINDS
from flowgauge.training.options import TYPES, Options

app = Typer()

Ignore = Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out.")]
Types = Annotated[list[str] | None, Option("--type", metavar="COL=TYPE", help=f"{', '.join(TYPES)}.")]


def _take_defaults(context: Context, config: Path | None) -> None:
    if config is not None:
        from flowgauge.training.config import read_config

        values = read_config(config)
        context.default_map = values | {"types": list(map("=".join, values.get("types", {}).items()))}


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE.toml",
        help="These options in a file; flags win.",
        is_eager=True,
        callback=_take_defaults,
    ),
]


def _options(call: Context, progress: bool) -> Options:
    """From a command's flags, which have the names of the fields."""
    names = {field.name for field in fields(Options)}
    given = {name: value for name, value in call.params.items() if name in names and value is not None}
    given["types"] = pairs(given.get("types"), "--type COL=TYPE")
    return Options(**given, progress=progress)


@app.command()
def train(
    call: Context,
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder that gets a new version.")],
    kind: Annotated[str | None, Option(help=f"{', '.join(KINDS)}. [default: inferred]")] = None,
    arch: Annotated[str, Option(help=f"auto, {', '.join(NAMES)}.")] = "auto",
    layers: Annotated[int | None, Option(help="How many transforms.")] = None,
    hidden: Annotated[int | None, Option(help="Units in each of a transform's two hidden layers.")] = None,
    transform: Annotated[str | None, Option(help="affine or spline, for maf and iaf.")] = None,
    epochs: Annotated[int | None, Option(help="The most passes over the rows.")] = None,
    ignore: Ignore = None,
    context: Annotated[
        list[str] | None, Option(metavar="COL", help="Model the rest given this column.")
    ] = None,
    types: Types = None,
    group: Annotated[str | None, Option(metavar="COL", help="Keep the rate for new values of COL.")] = None,
    segment: Annotated[str | None, Option(metavar="COL", help="Keep the rate within each value.")] = None,
    label: Annotated[str | None, Option(metavar="COL", help="1 marks a known anomaly.")] = None,
    classes: Annotated[str | None, Option(metavar="COL", help="For texts: their intents or topics.")] = None,
    contamination: Annotated[float, Option(metavar="R", help="The share of unlabelled anomalies.")] = 0.0,
    time: Annotated[str | None, Option(metavar="COL", help="Model a time series in this order.")] = None,
    series: Annotated[str | None, Option(metavar="COL", help="The machine or entity of each row.")] = None,
    window: Annotated[int | None, Option(help="How many earlier rows a row is judged by.")] = None,
    false_alarm_rate: Annotated[float | None, Option(help="By default 0.01, or what few rows allow.")] = None,
    backbone: Annotated[str | None, Option(help="The encoder: a Hugging Face name or a folder.")] = None,
    image_size: Annotated[int | None, Option(help="For images: the side that the backbone sees.")] = None,
    candidate: Candidate = False,
    config: Config = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train and calibrate a model on normal data."""
    options = _options(call, progress=True)
    from flowgauge import display
    from flowgauge.training.job import run_job

    if (version := run_job(data, out, options)) is not None:
        display.show_model(out, version)


@app.command()
def audit(
    call: Context,
    data: Data,
    out: Out = STANDARD_OUTPUT,
    top: Annotated[int, Option(min=0, help="How many of the most unusual rows get reasons.")] = 100,
    ignore: Ignore = None,
    types: Types = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Score rows without others of their value.")
    ] = None,
    backbone: Annotated[str | None, Option(help="For texts: a Hugging Face name or a folder.")] = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Rank a file's own rows from the most unusual, each scored by models that never saw it."""
    options = _options(call, progress=False)
    spare("--out", out, data)
    from flowgauge.training.files import write_csv
    from flowgauge.training.offline.audit import audit

    write_csv(out, [audit(data, options, top)])
