"""The requests and replies of the HTTP API: the one definition behind validation, OpenAPI and clients."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

from flowgauge.models.errors import InputError

_CELL = {"anyOf": [{"type": "number"}, {"type": "string"}, {"type": "boolean"}, {"type": "null"}]}
_NAMED_ROW = {"type": "object", "additionalProperties": _CELL}
# Cells are checked by the model's schema, which knows the columns and does a whole batch at once.
Row = Annotated[
    Any, WithJsonSchema({"oneOf": [{"type": "array", "items": _CELL}, _NAMED_ROW, {"type": "string"}]})
]
Context = Annotated[Any, WithJsonSchema({"oneOf": [_NAMED_ROW, {"type": "array", "items": _NAMED_ROW}]})]

Id = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}]})]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


_Model = Annotated[
    str | None, Field(description='"name", "name:candidate", "name:version" or "name:version@checksum"')
]
_History = Annotated[
    list[Row] | None, Field(description="For a time series: earlier rows, which get no outputs")
]


class RowsRequest(Request):
    inputs: list[Row] = Field(
        description="Lists in training order, objects by column name, texts or base64 images"
    )
    model: _Model = None


class ScoreRequest(RowsRequest):
    false_alarm_rate: float | None = Field(None, gt=0, lt=1, description="Replaces the model's own rate")
    history: _History = None
    history_rows: int = Field(0, ge=0, description="Or: this many of the first inputs are the history")
    ids: list[Id] | None = Field(None, description="One for each row; the reply and the log repeat them")
    id_column: str | None = Field(None, description="Or, with Arrow or CSV: the column that holds them")
    row_errors: bool = Field(False, description="Answer the good rows, and give each bad one its error")
    maps: bool = Field(False, description="For a model of defects: add each image's heat map and boxes")


class ExplainRequest(ScoreRequest):
    top: int = Field(3, ge=1, le=100, description="Reasons per row")
    most_unusual: int | None = Field(None, ge=1, description="Explain only this many, the highest scores")
    in_order: bool = Field(False, description="With most_unusual: the first rows, not the highest scores")


class TransformRequest(RowsRequest):
    layers: bool = Field(False, description="Also return the points after each layer")


class SampleRequest(Request):
    n: int = Field(1, ge=1, description="Rows to draw")
    seed: int | None = Field(None, ge=0, lt=2**63, description="The same seed draws the same rows")
    temperature: float = Field(1.0, ge=0, le=100, description="Scale of the noise; 1 is the fitted density")
    context: Context | None = Field(None, description="Context columns: one object, or one per row")
    history: _History = None
    model: _Model = None


class Box(BaseModel):
    x: int
    y: int
    width: int
    height: int
    score: float = Field(description="The peak of its heat")


class Map(BaseModel):
    height: int
    width: int
    heat_map: str = Field(description="A base64 PNG of the image's size; index 128 is the threshold")
    grid: list[list[float]] = Field(description="Each patch's heat, in the units of `score`")
    threshold: float = Field(description="The highest heat that is not flagged")
    boxes: list[Box] = Field(description="In the image's own pixels, the hottest first")


class ScoreReply(BaseModel):
    log_prob: list[float | None] = Field(description="Log-likelihood in nats, in the data's own units")
    score: list[float | None] = Field(description="Higher is more unusual")
    p_value: list[float | None] = Field(description="Share of normal rows that score at least as high")
    is_ood: list[bool | None] = Field(description="p_value <= false_alarm_rate")
    model: str = Field(description="name:version")
    ids: list[Id] | None = Field(None, description="The request's own, if it had any")
    errors: list[str | None] | None = Field(None, description="With row_errors: why a row's outputs are null")
    maps: list[Map | None] | None = Field(None, description="With maps: where each image is unusual")


class ExplainReply(ScoreReply):
    reasons: list[list[dict[str, Any]] | None] = Field(
        description="Per row: column, value, expected, contribution"
    )
    most_unusual: list[dict[str, Any]] | None = Field(None, description="Each one's index and row")


class SampleReply(BaseModel):
    samples: list[Row]
    log_prob: list[float]
    model: str


class EncodeReply(BaseModel):
    latent: list[Row]
    layers: list[list[Row]] | None = None
    model: str


class DecodeReply(BaseModel):
    outputs: list[Row]
    layers: list[list[Row]] | None = None
    model: str


class ModelsReply(BaseModel):
    models: list[dict[str, Any]]


class ErrorReply(BaseModel):
    error: str = Field(description="One sentence naming the cause, and the row and column if there is one")


def validate[Shape: BaseModel](shape: type[Shape], fields: Any, strict: bool | None = None) -> Shape:
    """`fields` as a request of that shape, or an InputError of one sentence."""
    try:
        return shape.__pydantic_validator__.validate_python(fields, strict=strict)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
    # A misspelt field is both unknown and missing; the first is the more helpful to hear.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    field = ".".join(map(str, problem["loc"]))[:80]
    known = ", ".join(shape.model_fields)
    if not problem["loc"]:
        raise InputError(f"the body must be a JSON object; its fields are {known}")
    if problem["type"] == "extra_forbidden":
        raise InputError(f"the field {field!r} is unknown; the fields are {known}")
    if problem["type"] == "missing":
        raise InputError(f"the field {field!r} is required")
    raise InputError(f"the field {field!r} is wrong: {problem['msg'][0].lower()}{problem['msg'][1:]}")
