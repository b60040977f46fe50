"""Refuses the settings of BentoML that would do nothing, since requests pass its middleware by."""

import re
from functools import partial
from typing import Any

import click
from bentoml._internal import configuration
from bentoml._internal.configuration.containers import BentoMLConfiguration
from bentoml._internal.configuration.helpers import flatten_dict
from click.core import ParameterSource

from flowgauge.models.errors import InputError

# What to do in place of each group of keys in BentoML's configuration; the first that matches counts.
_KEYS = {
    "http.cors": "set FLOWGAUGE_CORS_ORIGINS",
    "http.response": "use the X-Request-ID header",
    "tracing": "trace at the proxy, and match its spans to the logs by X-Request-ID",
    "traffic.timeout": "set FLOWGAUGE_TIMEOUT",
    "traffic": "set FLOWGAUGE_MAX_QUEUED_ROWS or FLOWGAUGE_MAX_CONNECTIONS",
    "threads": "set FLOWGAUGE_THREADS",
    "workers": "set FLOWGAUGE_WORKERS",
    "logging.access": "set FLOWGAUGE_LOG_REQUESTS",
    "monitoring": "set FLOWGAUGE_FLAGGED_LOG",
    "metrics": "read the service's own metrics at /metrics",
    "endpoints": "probe /livez and /readyz",
}
# The same for the options of `bentoml serve`.
_OPTIONS = {
    "api_workers": "set FLOWGAUGE_WORKERS",
    "timeout": "set FLOWGAUGE_TIMEOUT",
    "timeout_keep_alive": "set FLOWGAUGE_IDLE_TIMEOUT",
}
_GIVEN = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)


def refuse_unused(name: str, own_config: dict[str, Any]) -> None:
    """`own_config` is what the service of that name declares, so any difference from it is the user's."""
    declare = partial(BentoMLConfiguration, override_defaults={"services": {name: own_config}}, use_version=2)
    overridden = declare(
        override_config_file=configuration.get_bentoml_config_file_from_env(),
        override_config_values=configuration.get_bentoml_override_config_from_env(),
        override_config_json=configuration.get_bentoml_override_config_json_from_env(),
    )
    declared = dict(flatten_dict(declare().config))
    for path, value in flatten_dict(overridden.config):
        # A key is set for this service, for all of them, or as BentoML's older configurations spelt it.
        key = re.sub(rf"^(services\.{name}|services|api_server)\.", "", path)
        advice = next((_KEYS[group] for group in _KEYS if f"{key}.".startswith(f"{group}.")), None)
        if advice and value != declared.get(path):
            raise InputError(f"BentoML's setting {key} has no effect on this service: {advice}")
    command = click.get_current_context(silent=True)
    for option, advice in _OPTIONS.items():
        if command and command.get_parameter_source(option) in _GIVEN:
            flag = "--" + option.replace("_", "-")
            raise InputError(f"BentoML's option {flag} has no effect on this service: {advice}")
