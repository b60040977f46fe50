"""The explorer's static files. They hold nothing of the model, so they need no key."""

from pathlib import Path

from flowgauge.service.http.calls import Call, Reply
from flowgauge.service.http.gateway import Route

_TYPES = {".html": b"text/html", ".js": b"text/javascript", ".css": b"text/css"}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    b"img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
)


def fixed_page(reply: Reply) -> Route:
    async def handler(call: Call) -> Reply:
        return reply

    return Route("GET", handler, needs_key=False)


def explorer_routes() -> dict[str, Route]:
    """A route for each file, so that no request names a path on disk."""
    routes = {}
    for file in (Path(__file__).parents[1] / "explorer").glob("*"):
        if file.suffix in _TYPES:
            page = fixed_page(
                Reply(file.read_bytes(), _TYPES[file.suffix] + b"; charset=utf-8", 200, _HEADERS)
            )
            routes["/explorer" if file.name == "index.html" else f"/explorer/{file.name}"] = page
    return routes
