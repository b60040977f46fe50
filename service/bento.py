"""The BentoML service: `bentoml serve flowgauge.service.bento:Flowgauge`, with FLOWGAUGE_MODELS set.

BentoML supervises the workers, owns the socket, builds bentos and describes the API to its client.
Requests are answered by the worker's gateway, outside BentoML's middleware and dispatcher.
"""

import asyncio
import functools
import os
import sys
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import bentoml
import orjson
import psutil
from bentoml._internal.utils.analytics import usage_stats
from bentoml.exceptions import BentoMLException

from flowgauge.models.errors import FlowgaugeError
from flowgauge.service import bentoml_settings, supervisor
from flowgauge.service.api import protocol
from flowgauge.service.http.calls import Call
from flowgauge.service.monitoring.logs import configure_logs, logger
from flowgauge.service.settings import read_settings

if TYPE_CHECKING:
    from flowgauge.service.worker import Worker

# The `bentoml` command has asked, and remembered the answer, before it imports this file.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
usage_stats.do_not_track.cache_clear()

settings = read_settings()


@functools.cache
def _worker() -> "Worker":
    from flowgauge.service.worker import Worker  # the supervisor has no use for all that this imports

    return Worker(settings, supervisor.run_folder(), bentoml.server_context.worker_index or 1)


def _listening_addresses() -> list[Any]:
    """From the socket itself, since `bentoml serve --host` passes the settings by."""
    connections = psutil.Process().net_connections("tcp")
    return [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]


class GatewayService(bentoml.Service):
    def to_asgi(self, is_main: bool = True) -> Any:
        from flowgauge.service.http.accepting import take_turns
        from flowgauge.service.http.asgi import Application, allow_origins
        from flowgauge.service.http.shortcut import install_connections

        if (index := bentoml.server_context.worker_index) is not None:
            configure_logs()
            try:
                for address in _listening_addresses():
                    settings.check_exposure(address.ip)
                with supervisor.starting(index):
                    install_connections(settings, _worker().gateway, _worker().watchdog)
                if settings.workers > 1:
                    take_turns(supervisor.run_folder(), settings.workers, index)
            except FlowgaugeError as error:
                supervisor.stop_server(str(error))
            except Exception as error:
                logger.exception("start-up failed")
                supervisor.stop_server(f"the service could not start: {error!r}")
        bentoml_app = super().to_asgi(is_main=True)  # with False, it would unpickle bodies
        return allow_origins(Application(_worker(), bentoml_app), settings.cors_origins)


@bentoml.service(
    name="flowgauge",
    service_class=GatewayService,
    workers=settings.workers,
    http={"host": settings.host, "port": settings.port},
    metrics={"enabled": False},  # labelled by raw path, they grow without bound
    logging={"access": {"enabled": False}},
)
class Flowgauge:
    """Out-of-distribution detection with normalizing flows."""

    @bentoml.on_deployment
    @staticmethod
    def prepare() -> None:
        try:
            supervisor.check_before_start(settings)
            bentoml_settings.refuse_unused(Flowgauge.name, Flowgauge.config)  # type: ignore[attr-defined]
        except FlowgaugeError as error:
            sys.exit(f"Error: {error}")
        configure_logs()
        supervisor.prepare_workers(settings)
        supervisor.close_port_on_stop()

    @bentoml.on_startup
    async def start(self) -> None:
        self._upkeep = asyncio.create_task(_worker().keep_up())
        labels = [runner.label for runner in _worker().registry.runners.values()]
        hosts = [f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip, port in _listening_addresses()]
        scheme = "https" if "--ssl-certfile" in sys.argv else "http"
        logger.info("serving %s on %s", ", ".join(labels), ", ".join(f"{scheme}://{host}" for host in hosts))

    @bentoml.on_shutdown
    async def stop(self) -> None:
        self._upkeep.cancel()

    @bentoml.api(input_spec=protocol.ScoreRequest, output_spec=protocol.ScoreReply)
    async def log_prob(self, **fields: Any) -> Any:
        """Score rows and flag the unusual ones."""
        return protocol.ScoreReply(**await _call_in_process("/log_prob", fields))

    @bentoml.api(input_spec=protocol.SampleRequest, output_spec=protocol.SampleReply)
    async def sample(self, **fields: Any) -> Any:
        """Draw rows from the fitted density."""
        return protocol.SampleReply(**await _call_in_process("/sample", fields))

    @bentoml.api(input_spec=protocol.ExplainRequest, output_spec=protocol.ExplainReply)
    async def explain(self, **fields: Any) -> Any:
        """Score rows and name the columns to blame."""
        return protocol.ExplainReply(**await _call_in_process("/explain", fields))

    @bentoml.api(input_spec=protocol.TransformRequest, output_spec=protocol.EncodeReply)
    async def encode(self, **fields: Any) -> Any:
        """Map rows to the latent space."""
        return protocol.EncodeReply(**await _call_in_process("/encode", fields))

    @bentoml.api(input_spec=protocol.TransformRequest, output_spec=protocol.DecodeReply)
    async def decode(self, **fields: Any) -> Any:
        """Map latent points to rows."""
        return protocol.DecodeReply(**await _call_in_process("/decode", fields))


async def _call_in_process(path: str, fields: dict[str, Any]) -> Any:
    """For Python code that holds the service object: the same gateway, with no socket between."""
    headers = {b"authorization": b"Bearer " + next(iter(settings.api_keys()), b"")}
    call = Call("POST", path, headers, gone=bool)
    call.body = orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
    reply = await _worker().gateway.answer(call)
    answer = orjson.loads(reply.body)
    if reply.status != 200:
        raise BentoMLException(answer["error"], error_code=HTTPStatus(reply.status))
    return answer
