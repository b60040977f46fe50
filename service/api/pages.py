"""The files of the API's page and the explorer. They hold nothing of the model, so they need no key."""

from pathlib import Path

import bentoml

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


def _file_page(file: Path) -> Route:
    return fixed_page(Reply(file.read_bytes(), _TYPES[file.suffix] + b"; charset=utf-8", 200, _HEADERS))


def api_page_routes() -> dict[str, Route]:
    """Swagger UI from BentoML's package, in a page of our own: BentoML's loads a tracker."""
    here, swagger = Path(__file__).parent, Path(bentoml.__file__).parent / "_internal/server/static_content"
    files = (here / "index.js", swagger / "swagger-ui-bundle.js", swagger / "swagger-ui.css")
    static = {f"/static/{file.name}": _file_page(file) for file in files}
    return {"/": _file_page(here / "index.html"), **static}


def explorer_routes() -> dict[str, Route]:
    """A route for each file, so that no request names a path on disk."""
    folder, routes = Path(__file__).parents[1] / "explorer", {}
    for file in folder.rglob("*"):
        if file.suffix in _TYPES:
            routes[f"/explorer/{file.relative_to(folder).as_posix()}"] = _file_page(file)
    routes["/explorer"] = routes.pop("/explorer/index.html")
    # The page's links are relative, so that it works under a proxy's prefix; from /explorer/ they would miss.
    routes["/explorer/"] = fixed_page(Reply(b"", b"text/plain", 308, ((b"location", b"../explorer"),)))
    return routes
