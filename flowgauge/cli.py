"""The command line. Each command imports what it needs, so that `--help` is quick."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from flowgauge.models.errors import FlowgaugeError, InputError
from flowgauge.models.families import NAMES
from flowgauge.models.kinds import KINDS
from flowgauge.training.options import TYPES, Options

app = typer.Typer(
    help="Learn what normal data looks like, and flag what is not.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]
Data = Annotated[Path, Argument(help="CSV, Parquet, .xlsx, JSON Lines or .npy; or a folder of images.")]
Out = Annotated[Path, Option(help="The CSV file to write; for sampled images, a folder.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
STANDARD_OUTPUT = Path("/dev/stdout")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder that gets a new version.")],
    kind: Annotated[str | None, Option(help=f"{', '.join(KINDS)}. [default: inferred]")] = None,
    arch: Annotated[str, Option(help=f"auto, {', '.join(NAMES)}.")] = "auto",
    layers: Annotated[int | None, Option(help="How many transforms.")] = None,
    hidden: Annotated[int | None, Option(help="Units in each of a transform's two hidden layers.")] = None,
    transform: Annotated[str | None, Option(help="affine or spline, for maf and iaf.")] = None,
    epochs: Annotated[int | None, Option(help="The most passes over the rows.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out.")] = None,
    context: Annotated[
        list[str] | None, Option(metavar="COL", help="Model the rest given this column.")
    ] = None,
    types: Annotated[
        list[str] | None, Option("--type", metavar="COL=TYPE", help=f"{', '.join(TYPES)}.")
    ] = None,
    false_alarm_rate: Annotated[float | None, Option(help="By default 0.01, or what few rows allow.")] = None,
    backbone: Annotated[str | None, Option(help="For images: a Hugging Face name or a folder.")] = None,
    image_size: Annotated[int | None, Option(help="For images: the side that the backbone sees.")] = None,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Train and calibrate a model on normal data."""
    options = Options(
        kind=kind,
        arch=arch,
        layers=layers,
        hidden=hidden,
        transform=transform,
        epochs=epochs,
        false_alarm_rate=false_alarm_rate,
        ignore=ignore or (),
        context=context or (),
        types=_pairs(types, "--type COL=TYPE"),
        backbone=backbone,
        image_size=image_size,
        seed=seed,
        device=device,
        progress=True,
    )
    from flowgauge import display
    from flowgauge.training.job import run_job

    if (version := run_job(data, out, options)) is not None:
        display.show_model(out, version)


@app.command()
def score(
    folder: Folder,
    data: Data,
    out: Out = STANDARD_OUTPUT,
    explain: Annotated[bool, Option("--explain", help="Add three reasons to each flagged row.")] = False,
    false_alarm_rate: Annotated[float | None, Option(help="In place of the model's own.")] = None,
    ray: Annotated[bool, Option("--ray", help="Score a folder of Parquet files on Ray.")] = False,
    device: Device = "auto",
) -> None:
    """Write log_prob, score, p_value and is_ood for each row, in input order."""
    from flowgauge.models.model import Model
    from flowgauge.training.files import write_csv
    from flowgauge.training.offline.bulk import score_with_ray
    from flowgauge.training.offline.score import score_file

    if ray:
        if device not in ("auto", "cpu"):
            raise InputError("--ray scores on CPU cores; leave out --device")
        score_with_ray(folder, data, out, false_alarm_rate, explain)
        return
    if out.is_file() and data.is_file() and out.samefile(data):
        raise InputError(f"--out would overwrite the data in {data}")
    write_csv(out, score_file(Model.load(folder, device=device), data, false_alarm_rate, explain))


@app.command()
def sample(
    folder: Folder,
    n: Annotated[int, Option("-n", min=1, help="How many rows.")] = 10,
    out: Out = STANDARD_OUTPUT,
    seed: int | None = None,
    temperature: Annotated[float, Option(help="Below 1 keeps numbers nearer the usual.")] = 1.0,
    context: Annotated[list[str] | None, Option(metavar="COL=VALUE", help="For a conditional model.")] = None,
    device: Device = "auto",
) -> None:
    """Draw new rows from the fitted density."""
    from flowgauge.models.model import Model
    from flowgauge.training.offline.sample import write_samples

    given = _pairs(context, "--context COL=VALUE")
    write_samples(Model.load(folder, device=device), out, n, seed, temperature, given)


@app.command()
def evaluate(
    folder: Folder,
    data: Data,
    label: Annotated[
        str, Option(metavar="COL", help="The column with 1 for an anomaly, 0 for a normal row.")
    ],
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write ROC and precision-recall curves.")
    ] = None,
    train: Annotated[
        Path | None, Option(metavar="FILE", help="The training rows, to compare with kNN.")
    ] = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Measure detection on labelled rows."""
    from flowgauge import display
    from flowgauge.models.model import Model
    from flowgauge.training.offline.evaluate import evaluate_file
    from flowgauge.training.report.evaluation import write_evaluation_report

    if report is not None and report.suffix.lower() not in (".html", ".htm"):  # so never the data itself
        raise InputError(f"--report writes a web page, so {report} must end in .html")
    model = Model.load(folder, device=device)
    evaluation = evaluate_file(model, data, label, train)
    if report is not None:
        write_evaluation_report(report, evaluation, model, data)
    print(json.dumps(evaluation.figures) if as_json else display.evaluation_text(evaluation.figures))


@app.command()
def drift(
    folder: Folder,
    data: Data,
    false_alarm_rate: Annotated[
        float, Option(help="How often an unshifted batch may be called drifted.")
    ] = 0.01,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Say whether a whole batch has shifted, and in which columns."""
    from flowgauge import display
    from flowgauge.models.model import Model
    from flowgauge.training.offline.drift import measure_drift
    from flowgauge.training.offline.score import read_rows

    model = Model.load(folder, device=device)
    result = measure_drift(model, (rows for _, rows in read_rows(model, data)), false_alarm_rate)
    print(json.dumps(result) if as_json else display.drift_text(result))


@app.command()
def serve(
    folders: Annotated[list[Path], Argument(metavar="MODEL...", help="Model folders.")],
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="[default: 3000]")] = None,
    workers: Annotated[int | None, Option(help="Server processes. [default: 1]")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. [default: auto]")] = None,
    api_key_file: Annotated[Path | None, Option(help="A file of API keys, one a line.")] = None,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Listen beyond loopback with no key.")
    ] = False,
    flagged_log: Annotated[Path | None, Option(help="A folder in which to log flagged rows.")] = None,
) -> None:
    """Serve models over HTTP. FLOWGAUGE_* variables give these settings and further ones."""
    from flowgauge.service import launch

    launch.serve(
        folders,
        host=host,
        port=port,
        workers=workers,
        device=device,
        api_key_file=api_key_file,
        allow_unauthenticated=allow_unauthenticated or None,
        flagged_log=flagged_log,
    )


@app.command()
def info(folder: Folder, as_json: Json = False) -> None:
    """Check a model's files and describe it."""
    from flowgauge import display
    from flowgauge.models import store

    if as_json:
        print(json.dumps(store.verify(folder)))
    else:
        display.show_model(folder, store.current_version(folder))


@app.command()
def rollback(folder: Folder) -> None:
    """Go back to the version that was current before. A running service follows."""
    from flowgauge.models import store

    print(f"{folder} is now at version {store.rollback(folder)}")


@app.command()
def bundle(folder: Folder) -> None:
    """Build a bento that holds the current version, for `bentoml containerize`."""
    from flowgauge.service.bundle import bundle

    print(bundle(folder))


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the models go.")] = Path("demo-models"),
    port: int = 3000,
    wait: Annotated[bool | None, Option(help="Keep serving until Ctrl-C. [default: in a terminal]")] = None,
) -> None:
    """Train on data that scikit-learn ships, serve it, and send normal and unusual rows."""
    from flowgauge.demo import run_demo

    run_demo(out, port, sys.stdout.isatty() if wait is None else wait)


def _pairs(entries: list[str] | None, form: str) -> dict[str, str]:
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"{entry!r} does not have the form {form}")
    return dict(entry.split("=", 1) for entry in entries or ())


def main() -> None:
    try:
        app()
    except FlowgaugeError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has left, as `head` does
        sys.exit(1)
