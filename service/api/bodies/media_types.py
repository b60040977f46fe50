"""Which format a request's body has, and which its reply should have."""

import re
from functools import lru_cache

from flowgauge.service.api.bodies.binary_bodies import ARROW, NPY
from flowgauge.service.http.calls import JSON, Call, HttpError

_ALSO_JSON = (JSON, b"", b"text/plain", b"application/x-www-form-urlencoded")  # defaults of fetch and curl
_QUALITY = re.compile(rb";\s*q\s*=\s*([01]?\.\d+|[01])")


def media_type(call: Call) -> bytes:
    kind = call.headers.get(b"content-type", JSON)
    if kind == JSON:
        return JSON
    kind = kind.partition(b";")[0].strip().lower()
    if kind == b"application/octet-stream":
        return NPY if call.body.startswith(b"\x93NUMPY") else ARROW
    return JSON if kind in _ALSO_JSON else kind


def reply_type(call: Call, request_type: bytes) -> bytes:
    """The format that the Accept header prefers, or else that of the request."""
    accept = call.headers.get(b"accept", b"*/*")
    default = request_type if request_type in (NPY, ARROW) else JSON
    return default if accept == b"*/*" else _preferred(accept, default)


@lru_cache(maxsize=64)
def _preferred(accept: bytes, default: bytes) -> bytes:
    qualities = {}
    for entry in accept.lower().split(b","):
        quality = _QUALITY.search(entry)
        qualities[entry.partition(b";")[0].strip()] = float(quality[1]) if quality else 1.0
    # Among equals the first that is named wins. A format that no entry covers is a last resort.
    offers = [*(kind for kind in qualities if kind in (JSON, NPY, ARROW)), default, JSON, ARROW, NPY]
    unnamed = qualities.get(b"application/*", qualities.get(b"*/*", 1e-9))
    best = max(offers, key=lambda kind: qualities.get(kind, unnamed))
    if not qualities.get(best, unnamed):
        raise HttpError(406, "the Accept header rules out JSON, .npy and Arrow")
    return best
