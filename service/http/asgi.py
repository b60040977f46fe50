"""The ASGI application. It stands in front of BentoML's, whose middleware costs more than the model."""

import asyncio
import io
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from flowgauge.service.http.calls import BODY_TIMER, CLIENT_LEFT, Call, HttpError
from flowgauge.service.worker import Worker

# BentoML answers only what its client reads. Its API routes and its pages stay out of reach.
_BENTOML_SCHEMA = ("GET", "/schema.json")


class Application:
    def __init__(self, worker: Worker, bentoml_app: ASGIApp) -> None:
        self._worker = worker
        self._bentoml_app = bentoml_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["method"], scope["path"]) == _BENTOML_SCHEMA:
            return await self._bentoml_app(scope, receive, send)
        call = Call(scope["method"], scope["path"], dict(scope["headers"]), gone=bool)
        call.query = scope["query_string"]
        reply = await self._worker.gateway.answer(call, partial(self._read_body, scope, receive))
        headers = [
            (b"content-type", reply.content_type),
            (b"content-length", b"%d" % len(reply.body)),
            (b"x-request-id", call.request_id),
            *reply.headers,
        ]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def _read_body(self, scope: Scope, receive: Receive, call: Call) -> None:
        capacity = self._worker.capacity
        capacity.check_body(int(call.headers.get(b"content-length", 0)))
        body = io.BytesIO()  # a list would cost many bytes for each, if they came one at a time
        try:
            async with asyncio.timeout(call.deadline - call.started) as scope[BODY_TIMER]:
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise HttpError(CLIENT_LEFT, "the client disconnected")
                    capacity.hold_bytes(call, body.write(message.get("body", b"")), body.tell())
                    if not message.get("more_body"):
                        break
        except TimeoutError:
            closing = ((b"connection", b"close"),)
            raise HttpError(408, "the body did not arrive within the service's timeout", closing) from None
        finally:
            scope.pop(BODY_TIMER, None)
        call.body = body.getvalue()
        # All that can follow the body is the news that the exchange is over.
        call.gone = asyncio.ensure_future(receive()).done


def allow_origins(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Let pages from these origins call the API. The key travels in a header, so cookies stay out."""
    if not origins:
        return app
    exposed = ["x-request-id", "x-flowgauge-model", "retry-after", "inference-header-content-length"]
    methods = ["GET", "HEAD", "POST"]
    return CORSMiddleware(app, origins, allow_methods=methods, allow_headers=["*"], expose_headers=exposed)
