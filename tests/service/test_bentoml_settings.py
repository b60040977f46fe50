"""BentoML's settings either take effect or are refused by name."""

import pytest

from flowgauge.models.errors import InputError
from flowgauge.service.bentoml_settings import refuse_unused

pytestmark = pytest.mark.filterwarnings("ignore:Overriding BentoML config:DeprecationWarning")

OWN = {"workers": 1, "metrics": {"enabled": False}, "logging": {"access": {"enabled": False}}}


@pytest.fixture
def check(monkeypatch):
    def with_options(options):
        monkeypatch.setenv("BENTOML_CONFIG_OPTIONS", options)
        refuse_unused("flowgauge", OWN)

    return with_options


@pytest.mark.parametrize("scope", ["services.", "services.flowgauge.", "api_server.", ""])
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
        check(f"{scope}{option}")


def test_a_configuration_file_is_checked_too(check, monkeypatch, tmp_path):
    (tmp_path / "config.yaml").write_text("services: {flowgauge: {tracing: {sample_rate: 0.5}}}")
    monkeypatch.setenv("BENTOML_CONFIG", str(tmp_path / "config.yaml"))
    with pytest.raises(InputError, match="sample_rate has no effect"):
        check("")


def test_settings_that_work_are_let_through(check):
    check("services.flowgauge.backlog=128 services.flowgauge.http.port=4000 services.traffic.timeout=60")
