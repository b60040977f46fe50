"""The OpenAPI document. BentoML's own keeps only the first member of a union, and knows no keys or binary."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from flowgauge.service.api import protocol
from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY

OPERATIONS: dict[str, tuple[type[BaseModel], type[BaseModel], str]] = {
    "log_prob": (protocol.ScoreRequest, protocol.ScoreReply, "Score rows and flag the unusual ones"),
    "sample": (protocol.SampleRequest, protocol.SampleReply, "Draw rows from the fitted density"),
    "explain": (protocol.ExplainRequest, protocol.ExplainReply, "Score rows and name the columns to blame"),
    "encode": (protocol.TransformRequest, protocol.EncodeReply, "Map rows to the latent space"),
    "decode": (protocol.TransformRequest, protocol.DecodeReply, "Map latent points to rows"),
}
_ERRORS = {
    "400": "The request is wrong",
    "401": "The API key is absent or wrong",
    "404": "The model is not served",
    "406": "The reply cannot be given in that format",
    "408": "The body came too slowly",
    "413": "The request is over a limit",
    "415": "The Content-Type or Content-Encoding is not supported",
    "503": "Overloaded; see Retry-After",
    "504": "The request expired in the queue",
}
_BINARY = {kind.decode(): {"schema": {"type": "string", "format": "binary"}} for kind in (NPY, ARROW)}


def openapi_document() -> dict[str, Any]:
    shapes: list[type[BaseModel]] = [protocol.ModelsReply, protocol.ErrorReply]
    shapes += [shape for request, reply, _ in OPERATIONS.values() for shape in (request, reply)]
    _, schemas = models_json_schema(
        [(shape, "validation") for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )
    errors = {status: _response(text, _json(protocol.ErrorReply)) for status, text in _ERRORS.items()}
    paths: dict[str, Any] = {}
    for name, (request, reply, summary) in OPERATIONS.items():
        takes = _json(request) | (_BINARY if name in ("log_prob", "explain", "encode") else {})
        gives = _json(reply) | (_BINARY if name in ("log_prob", "sample") else {})
        paths[f"/{name}"] = {
            "post": {
                "operationId": name,
                "summary": summary,
                "requestBody": {"required": name != "sample", "content": takes},
                "responses": {"200": _response("Done", gives), **errors},
            }
        }
    text = {"text/plain": {"schema": {"type": "string"}}}
    for name, summary, gives, error in (
        ("models", "The models being served", _json(protocol.ModelsReply), "401"),
        ("metrics", "Prometheus metrics, summed over workers", text, "401"),
        ("livez", "Whether the worker is alive", text, "503"),
        ("readyz", "Whether the worker can answer", text, "503"),
    ):
        responses = {"200": _response("Done", gives), error: errors[error]}
        operation = {"operationId": name, "summary": summary, "responses": responses}
        paths[f"/{name}"] = {"get": operation if error == "401" else {**operation, "security": []}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "flowgauge", "version": "1", "description": "Out-of-distribution detection"},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json(shape: type[BaseModel]) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}


def _response(description: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": content}
