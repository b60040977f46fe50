"""BentoML's settings either take effect or are refused by name."""

import pytest
from bentoml._internal.configuration import load_config
from bentoml._internal.configuration.containers import BentoMLContainer

from flowgauge.models.errors import InputError
from flowgauge.service.bentoml_settings import refuse_unused

OWN = {"workers": 1, "metrics": {"enabled": False}, "logging": {"access": {"enabled": False}}}


@pytest.fixture
def check(monkeypatch):
    def with_options(options):
        monkeypatch.setenv("BENTOML_CONFIG_OPTIONS", options)
        load_config(override_defaults={"services": {"flowgauge": OWN}}, use_version=2)
        refuse_unused("flowgauge", OWN)

    before = BentoMLContainer.config.get()
    yield with_options
    BentoMLContainer.config.set(before)


@pytest.mark.parametrize("scope", ["services", "services.flowgauge"])
@pytest.mark.parametrize(
    "option",
    [
        "http.cors.enabled=true",
        "tracing.exporter_type=otlp",
        "traffic.max_concurrency=4",
        "traffic.timeout=5",
        "workers=3",
    ],
)
def test_a_setting_with_no_effect_is_refused(check, scope, option):
    with pytest.raises(InputError, match=f"setting {option.partition('=')[0]} has no effect"):
        check(f"{scope}.{option}")


def test_settings_that_work_are_let_through(check):
    check("services.flowgauge.backlog=128 services.flowgauge.http.port=4000 services.traffic.timeout=60")
