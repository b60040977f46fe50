"""Asks the service about any number of rows, in requests that it can take."""

from contextlib import suppress
from time import monotonic, sleep
from typing import Any, Self
from urllib.parse import unquote

import httpx
import pandas as pd
import pyarrow as pa

from flowgauge.client.bodies import Body, Part, as_frame, as_parts
from flowgauge.client.history import History
from flowgauge.models.defects.maps import DefectMap, as_columns
from flowgauge.models.errors import FlowgaugeError, InputError, one_line
from flowgauge.models.schema import ARROW

OUTPUTS = {"log_prob": float, "score": float, "p_value": float, "is_ood": bool}
BODY_BYTES = 8 * 2**20  # well under the service's limit, so that other callers get their turn
CONNECTION_TRIES = 3
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.1, 5.0


class TooLargeError(InputError):
    """The request is over one of the service's limits."""


class Client:
    """Score rows with a model that `flowgauge serve` is serving.

    Args:
        url: The service's address, such as "http://localhost:3000".
        key: Its API key, if it has one.
        model: "name", "name:version" or "name:candidate". It is needed only where several models are served.
        timeout: How many seconds to wait for a reply, and to go on trying while the service is overloaded.
    """

    def __init__(
        self, url: str, key: str | None = None, *, model: str | None = None, timeout: float = 60.0
    ) -> None:
        headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        self._model, self._timeout = model, timeout
        self._description: dict[str, Any] | None = None
        self._history = History()

    def log_prob(self, rows: Any, false_alarm_rate: float | None = None, maps: bool = False) -> pd.DataFrame:
        """Judge rows, given in any form that `FlowDetector` takes.

        For a time series, the rows of earlier calls are the history of these.

        Args:
            rows: A DataFrame, an array, a list of rows or images, or the path of a file.
            false_alarm_rate: In place of the model's own.
            maps: For a model of defects, add each image's `heat_map` and `boxes`, in its own pixels.

        Returns:
            Each row's `log_prob`, `score`, `p_value` and `is_ood`, with a DataFrame's own index.
        """
        options = {"model": self._model, "false_alarm_rate": false_alarm_rate, "maps": maps or None}
        options = {name: value for name, value in options.items() if value is not None}
        description = self._description = self._description or self._describe()
        try:
            if description["history_rows"]:
                timeline = self._history.extended(as_frame(rows, description), description)
                results = self._judge(timeline, options).set_axis(timeline.positions).sort_index()
                self._history.keep(timeline)
            else:
                results = _joined([self._judge(part, options) for part in as_parts(rows, description)])
        except InputError:
            self._description = None  # the model may have changed
            raise
        return results.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else results

    def forget(self) -> None:
        """Drop the history of every time series, so that the next rows start afresh."""
        self._history = History()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _describe(self) -> dict[str, Any]:
        served = self._request("GET", "/models").json()["models"]
        known: dict[str, dict[str, Any]] = {}
        for model in served:
            known |= {model["name"]: model, model["model"]: model}
            if candidate := model.get("candidate"):
                known |= {f"{model['name']}:candidate": candidate, candidate["model"]: candidate}
        if self._model is None and len(served) == 1:
            return served[0]
        if (wanted := (self._model or "").rsplit("@", 1)[0]) in known:
            return known[wanted]
        raise InputError(f"`model` must name one of {', '.join(name for name in known if ':' in name)}")

    def _judge(self, part: Part, options: dict[str, Any]) -> pd.DataFrame:
        """As many rows to a request as fit. After one that is too large, the rest hold half as many."""
        results, start, size = [], 0, part.batch_rows
        while start < len(part):
            size = min(size, len(part) - start)
            body = part.body(start, start + size)
            try:
                if size > 1 and body.size > BODY_BYTES:
                    raise TooLargeError
                results.append(self._post(body, options))
                start += size
            except InputError as error:
                if size == 1 or not isinstance(error, TooLargeError):
                    raise InputError(part.renumbered(str(error), start)) from None
                size //= 2
        return _joined(results)

    def _post(self, body: Body, options: dict[str, Any]) -> pd.DataFrame:
        if isinstance(body.content, list):
            return self._post_files(body.content, options)
        headers = {"Content-Type": body.media_type, "Accept": ARROW}
        if body.history_rows:
            options = options | {"history_rows": body.history_rows}
        reply = self._request("POST", "/log_prob", content=body.content, headers=headers, params=options)
        if self._description and unquote(reply.headers["x-flowgauge-model"]) != self._description["model"]:
            self._description = None  # another version may need a longer history
        return pa.ipc.open_stream(reply.content).read_all().select(list(OUTPUTS)).to_pandas()

    def _post_files(self, files: list[str], options: dict[str, Any]) -> pd.DataFrame:
        reply = self._request("POST", "/log_prob", json={"inputs": files, **options}).json()
        results = pd.DataFrame({name: reply[name] for name in OUTPUTS})
        if "maps" in reply:
            return results.assign(**as_columns(list(map(DefectMap.from_json, reply["maps"]))))
        return results

    def _request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """Asking twice does no harm, so an overload or a lost connection is waited out."""
        deadline, wait, failures = monotonic() + self._timeout, FIRST_WAIT_SECONDS, 0
        while True:
            try:
                response = self._http.request(method, path, **arguments)
            except httpx.TransportError as error:
                failures += 1
                if failures == CONNECTION_TRIES or monotonic() > deadline:
                    raise FlowgaugeError(
                        f"no reply from {self._http.base_url.netloc.decode()}: {one_line(error)}"
                    ) from error
            else:
                with suppress(KeyError, ValueError):
                    wait = max(wait, float(response.headers["retry-after"]))
                if response.status_code != 503 or monotonic() + wait > deadline:
                    return _checked(response)
            sleep(wait)
            wait = min(2 * wait, LONGEST_WAIT_SECONDS)


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=list(OUTPUTS)).astype(OUTPUTS)
    return pd.concat(parts, ignore_index=True)


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    message = response.reason_phrase  # all that a proxy may give
    with suppress(ValueError, KeyError, TypeError):
        message = response.json()["error"]
    if response.status_code in (400, 413):
        raise (InputError if response.status_code == 400 else TooLargeError)(message)
    raise FlowgaugeError(f"the service answered {response.status_code}: {message}")
