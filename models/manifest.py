"""The contents of a version's manifest.json."""

from typing import Any, NotRequired, TypedDict


class DensityEntry(TypedDict):
    architecture: dict[str, Any]  # the fields of `Architecture`
    log_prob: str  # in words, what `log_prob` is the density of
    noise_width: int  # the normal values that one sample takes; 0 if the model cannot sample
    number_noise: int  # how many of them, from the first, the temperature scales
    layers: list[str]
    integration_error: NotRequired[float]
    levels: NotRequired[int]
    bits_per_dimension: NotRequired[float]


class ScorerEntry(TypedDict):
    name: str


class CalibrationEntry(TypedDict):
    method: str
    rows: int
    false_alarm_rate: float
    scores: list[float]
    segment_column: NotRequired[int]  # an index into the schema's columns
    segments: NotRequired[list[int]]  # for each score, its row's category there


class ForwardTest(TypedDict):
    """How many normal rows were flagged that came after those which set the threshold."""

    rows: int
    flagged: int
    low: float  # the interval of the share to expect
    high: float
    rate: NotRequired[float]  # the rate that was asked for, or the least that the earlier rows allowed


class FittedRows(TypedDict):
    """Lets a later calibration pass over the rows that the model has seen."""

    fingerprints: str  # sorted 32-bit numbers, in base64
    chance: float  # that a new row equals one of them


class TrainingEntry(TypedDict):
    rows: int
    parameters: dict[str, Any]  # of `FlowDetector`
    ignored: dict[str, str]  # for each column that was left out, why
    validation_loss: list[tuple[int, float]]
    summary: dict[str, Any]  # what the report needs from the training rows
    left_out: NotRequired[dict[str, int]]  # how many rows were left out, by the reason
    split: NotRequired[str]  # how the rows were split, and why
    forward_test: NotRequired[ForwardTest]
    data_checksum: NotRequired[str | None]  # if the data was a file or a folder
    fitted_rows: NotRequired[FittedRows | None]


class ReferenceEntry(TypedDict):
    """A column's values in the recent rows, as `Column` holds those of the training rows."""

    edges: list[float]
    counts: list[int]


class RecalibrationEntry(TypedDict):
    weights_of: int  # the version that was recalibrated
    trained: str  # when the weights were
    data_checksum: str | None
    left_out: dict[str, int]
    columns: list[ReferenceEntry]


class EmbeddingEntry(TypedDict):
    """The table model behind an encoder."""

    schema: dict[str, Any]
    density: DensityEntry


class Manifest(TypedDict):
    schema: dict[str, Any]  # each kind's own; see `Schema.to_manifest`
    density: DensityEntry
    scorer: ScorerEntry
    calibration: CalibrationEntry
    training: TrainingEntry

    # Only a model with an encoder has these.
    backbone: NotRequired[dict[str, Any]]
    embedding: NotRequired[EmbeddingEntry]

    # Only a version made by `flowgauge calibrate` has this.
    recalibration: NotRequired[RecalibrationEntry]

    # Only a time series has this: the schema of the table of forecast errors that its flow models.
    innovations: NotRequired[dict[str, Any]]

    # Saving adds these.
    format_version: NotRequired[int]
    created: NotRequired[str]
    libraries: NotRequired[dict[str, str]]
    example_outputs: NotRequired[list[list[float]]]  # torch's `log_prob` and `score` of the schema's example
    checksums: NotRequired[dict[str, str]]
    manifest_checksum: NotRequired[str]  # it covers the files' checksums, and so identifies the version


def holds_training_rows(manifest: Manifest) -> bool:
    """Every score but the plain likelihood compares a row with stored ones."""
    return manifest["scorer"]["name"] != "likelihood"
