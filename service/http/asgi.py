"""The ASGI application. It stands in front of BentoML's, whose middleware costs more than the model."""

import asyncio
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from flowgauge.service.http.calls import CLIENT_LEFT, Call, HttpError
from flowgauge.service.worker import Worker

# BentoML keeps its documentation page and what its client reads. Its own API routes stay out of reach.
_BENTOML_PAGES = ("/", "/schema.json")
_BENTOML_FOLDERS = ("/static_content/", "/assets/")


class Application:
    def __init__(self, worker: Worker, bentoml_app: ASGIApp) -> None:
        self._worker = worker
        self._bentoml_app = bentoml_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "lifespan" or _is_bentoml_page(scope):
            return await self._bentoml_app(scope, receive, send)
        call = Call(scope["method"], scope["path"], dict(scope["headers"]), gone=bool)
        call.query = scope["query_string"]
        reply = await self._worker.gateway.answer(call, partial(self._read_body, receive))
        headers = [
            (b"content-type", reply.content_type),
            (b"content-length", b"%d" % len(reply.body)),
            (b"x-request-id", call.request_id),
            *reply.headers,
        ]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def _read_body(self, receive: Receive, call: Call) -> None:
        capacity = self._worker.capacity
        capacity.check_body(int(call.headers.get(b"content-length", 0)))
        chunks = []
        try:
            async with asyncio.timeout(call.deadline - call.started):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise HttpError(CLIENT_LEFT, "the client disconnected")
                    chunks.append(message.get("body", b""))
                    capacity.hold_bytes(call, len(chunks[-1]))
                    if not message.get("more_body"):
                        break
        except TimeoutError:
            closing = ((b"connection", b"close"),)
            raise HttpError(408, "the body did not arrive within the service's timeout", closing) from None
        call.body = b"".join(chunks)
        # All that can follow the body is the news that the exchange is over.
        call.gone = asyncio.ensure_future(receive()).done


def _is_bentoml_page(scope: Scope) -> bool:
    path = scope["path"]
    return scope["method"] == "GET" and (path in _BENTOML_PAGES or path.startswith(_BENTOML_FOLDERS))
