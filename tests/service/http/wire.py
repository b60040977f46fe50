"""HTTP as bytes on a socket, for what no client library would send."""

import http.client
import json
import select
import socket
from typing import NamedTuple

from tests.serving import PATIENCE

ROW = [0.1, 0.2, 0.3, 0.4]
BODY = json.dumps({"inputs": [ROW]}).encode()


def request(path="/log_prob", body=BODY, method="POST", **headers):
    fields = {"host": "x", "content_length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items() if value is not None]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Wire:
    def __init__(self, server):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)  # so that unread replies back up
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(PATIENCE)
        self._file = self.socket.makefile("rb")
        try:
            self.socket.connect(("127.0.0.1", server.port))
        except OSError:
            self.close()
            raise

    def send(self, data):
        self.socket.sendall(data)
        return self

    def read(self):
        status = int(self._file.readline().split()[1])
        headers = http.client.parse_headers(self._file)
        return Response(status, headers, self._file.read(int(headers.get("content-length", 0))))

    def has_news(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def is_closed(self):
        """Waits for the server to close the connection, or to send more."""
        return self._file.read(1) == b""

    def close(self):
        self._file.close()
        self.socket.close()
