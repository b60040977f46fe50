"""Commands that run a saved model over files."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from flowgauge.commands.arguments import STANDARD_OUTPUT, Data, Device, Folder, Json, Out, pairs, spare
from flowgauge.models.errors import InputError

app = Typer()

History = Annotated[Path | None, Option(metavar="FILE", help="For a time series: the rows that came before.")]


@app.command()
def score(
    folder: Folder,
    data: Data,
    out: Out = STANDARD_OUTPUT,
    explain: Annotated[bool, Option("--explain", help="Add three reasons to each flagged row.")] = False,
    false_alarm_rate: Annotated[float | None, Option(help="In place of the model's own.")] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy a column of the data to the results.")
    ] = None,
    history: History = None,
    events: Annotated[
        Path | None, Option(metavar="FILE", help="For a time series: also list the runs of flagged rows.")
    ] = None,
    maps: Annotated[
        Path | None, Option(metavar="DIR", help="For defects: write each image's heat map and overlay.")
    ] = None,
    ray: Annotated[bool, Option("--ray", help="Score a folder of Parquet files on Ray.")] = False,
    device: Device = "auto",
) -> None:
    """Write log_prob, score, p_value and is_ood for each row, in input order."""
    from flowgauge.models.quick_start import load_judge
    from flowgauge.training.files import write_csv
    from flowgauge.training.offline.formats import formats
    from flowgauge.training.offline.score import score_file

    if ray:
        from flowgauge.training.offline.bulk import score_with_ray

        if device not in ("auto", "cpu"):
            raise InputError("--ray scores on CPU cores; leave out --device")
        if history or events:
            raise InputError("--ray scores files apart from one another; leave out --history and --events")
        if maps:
            raise InputError("--ray scores tables, which have no maps; leave out --maps")
        score_with_ray(folder, data, out, false_alarm_rate, explain, keep or ())
        return
    spare("--out", out, data, history)
    spare("--events", events, data, history)
    if events is not None and events.resolve() == out.resolve():
        raise InputError("--events and --out must name different files")
    model = load_judge(folder, device)
    find_events = formats(model.schema.kind).events
    if events and not find_events:
        raise InputError("--events joins flagged rows in time, so it needs a model trained with --time")
    found = find_events(model) if events and find_events else None
    judge = None
    if maps is not None:
        from flowgauge.training.defects.map_files import MapFiles

        judge = MapFiles(model, data, maps).judge
    write_csv(out, score_file(model, data, false_alarm_rate, explain, history, found, keep or (), judge))
    if events is not None and found is not None:
        write_csv(events, [found.to_frame()])


@app.command()
def sample(
    folder: Folder,
    n: Annotated[int, Option("-n", min=1, help="How many rows.")] = 10,
    out: Out = STANDARD_OUTPUT,
    seed: int | None = None,
    temperature: Annotated[float, Option(help="Below 1 keeps numbers nearer the usual.")] = 1.0,
    context: Annotated[list[str] | None, Option(metavar="COL=VALUE", help="For a conditional model.")] = None,
    history: History = None,
    device: Device = "auto",
) -> None:
    """Draw new rows from the fitted density. For a time series, draw the rows that come next."""
    from flowgauge.models.model import Model
    from flowgauge.training.offline.sample import write_samples

    given = pairs(context, "--context COL=VALUE")
    spare("--out", out, history)
    write_samples(Model.load(folder, device=device), out, n, seed, temperature, given, history)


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
    masks: Annotated[
        Path | None,
        Option(metavar="DIR", help="For defects: the anomalies' masks, to measure the heat maps."),
    ] = None,
    history: History = None,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Measure detection on labelled rows."""
    from flowgauge import display
    from flowgauge.models.quick_start import load_judge
    from flowgauge.training.offline.evaluate import evaluate_file
    from flowgauge.training.report.evaluation import write_evaluation_report

    if report is not None and report.suffix.lower() not in (".html", ".htm"):  # so never the data itself
        raise InputError(f"--report writes a web page, so {report} must end in .html")
    model = load_judge(folder, device)
    evaluation = evaluate_file(model, data, label, train, history, masks)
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
    from flowgauge.models.quick_start import load_judge
    from flowgauge.training.offline.drift import measure_drift
    from flowgauge.training.offline.score import read_rows

    model = load_judge(folder, device)
    result = measure_drift(model, (rows for _, rows in read_rows(model, data)), false_alarm_rate)
    print(json.dumps(result) if as_json else display.drift_text(result))
