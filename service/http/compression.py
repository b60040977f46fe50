"""Compressed request bodies. They are decoded a piece at a time, so the size limit stops one early."""

import asyncio
import zlib
from collections.abc import Iterator

from flowgauge.models.errors import InputError
from flowgauge.service.http.calls import Call, HttpError
from flowgauge.service.http.capacity import SMALL_BODY_BYTES, Capacity

_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
_FORMATS = {b"gzip": _GZIP, b"x-gzip": _GZIP, b"deflate": _ZLIB}
_INPUT_BYTES = 64 * 1024  # zlib copies whatever input it leaves over, so it gets little at a time


async def decode_body(call: Call, capacity: Capacity) -> None:
    encoding = call.headers[b"content-encoding"].lower()
    if encoding in (b"", b"identity") or not call.body:
        return
    if encoding not in _FORMATS:
        accepted = ((b"accept-encoding", b"gzip, deflate"),)
        raise HttpError(415, "the Content-Encoding must be gzip or deflate, or absent", accepted)
    pieces: list[bytes] = []
    size = 0
    try:
        for count, piece in enumerate(_inflate(call.body, _FORMATS[encoding])):
            size += len(piece)
            capacity.hold_bytes(call, len(piece), size)
            if piece:
                pieces.append(piece)
            if count:
                await asyncio.sleep(0)
                call.check_wanted()
    except (zlib.error, EOFError):
        raise InputError(f"the body is not valid {encoding.decode()}, or is cut short") from None
    call.body = b"".join(pieces)


def _inflate(body: bytes, wbits: int) -> Iterator[bytes]:
    stream = zlib.decompressobj(wbits)
    for start in range(0, len(body), _INPUT_BYTES):
        data = body[start : start + _INPUT_BYTES]
        while data:
            if stream.eof:  # gzip files can be joined end to end
                stream = zlib.decompressobj(wbits)
            yield stream.decompress(data, SMALL_BODY_BYTES)
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof:
        raise EOFError
