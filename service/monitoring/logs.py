"""Logs as JSON lines. They never hold row values, so they quote no error message that might."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import orjson

from flowgauge.service.http.calls import Call

ERROR_LINES_PER_SECOND = 100

logger = logging.getLogger("flowgauge.service")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            line["traceback"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return orjson.dumps(line, str).decode()


def configure_logs() -> None:
    """Send this process's logs, BentoML's and uvicorn's too, through one JSON handler."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.root.handlers = [handler]
    logging.captureWarnings(True)
    for name in ("bentoml", "circus", "uvicorn.error"):
        library = logging.getLogger(name)
        library.handlers, library.propagate = [], True
        library.setLevel(logging.WARNING)
    logger.setLevel(logging.INFO)


class RequestLog:
    def __init__(self, which: str) -> None:
        self.from_status = {"all": 0, "errors": 400, "none": 600}[which]
        self._is_rationed = which == "errors"  # a flood of bad requests must not become a flood of logs
        self._second = 0
        self._lines = 0

    def write(self, call: Call, endpoint: str, status: int, seconds: float) -> None:
        if self._is_rationed:
            second = int(call.started + seconds)
            self._second, self._lines = second, self._lines + 1 if second == self._second else 1
            if self._lines > ERROR_LINES_PER_SECOND:
                return
        fields = {
            "request_id": call.request_id.decode(),
            "endpoint": endpoint,
            "model": call.model,
            "status": status,
            "seconds": round(seconds, 6),
        }
        logger.log(logging.INFO if status < 500 else logging.WARNING, "request", extra={"fields": fields})
