import os
import runpy
import sys
from pathlib import Path

import pytest

from flowgauge import FlowDetector
from flowgauge.demo import tumours
from flowgauge.models import store
from flowgauge.service.settings import PREFIX, Settings
from tests.deploy.files import DEPLOY, ROOT, compose_services, instructions, program, read_yaml, run
from tests.tables import mixed_rows

GPU = "docker-compose.gpu.yml"


def source_of(service, path):
    """The file of the checkout, or the volume and the file in it, that a container sees at `path`."""
    context = Path(service["build"]["context"])
    copies = [value.split()[-2:] for kind, value in instructions(context) if kind == "COPY"]
    sources = {target: context / source for source, target in copies}
    sources |= {mount["target"]: Path(mount["source"]) for mount in service["volumes"]}
    (target,) = filter(Path(path).is_relative_to, sources)
    return sources[target] / Path(path).relative_to(target)


@pytest.mark.parametrize("overrides", [(), (GPU,)])
def test_the_stack_is_pinned_confined_and_on_loopback(overrides):
    services = compose_services(*overrides)
    assert set(services) == {"secrets", "train", "service", "prometheus", "alertmanager", "grafana"}
    for service in services.values():
        kind, base_image = instructions(service["build"]["context"])[0]
        assert kind == "FROM" and base_image.split(":")[1].count(".") == 2
        assert service["cap_drop"] == ["ALL"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    settings = {PREFIX + name.upper() for name in Settings.model_fields}
    assert {name for name in services["service"]["environment"] if name.startswith(PREFIX)} <= settings


def test_no_container_depends_on_the_checkouts_modes():
    """A mount keeps its owner and modes, and the containers run as users of their own."""
    services = compose_services(TRAIN_DATA="/srv/rows.csv")
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    assert [mount["source"] for mount in mounts if mount["type"] == "bind"] == ["/srv/rows.csv"]
    for name, user in {"prometheus": 65534, "alertmanager": 65534, "grafana": 472}.items():
        copies = [value for kind, value in instructions(services[name]["build"]["context"]) if kind == "COPY"]
        assert copies and all(value.startswith(f"--chown={user}:") for value in copies)


def test_the_override_adds_cuda_and_a_gpu():
    services = compose_services(GPU)
    for name in ("train", "service"):
        assert services[name]["build"]["args"]["TORCH_BACKEND"] == ""
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_containers_find_their_files_and_each_other():
    secrets, service, prometheus, grafana = map(
        compose_services().get, ("secrets", "service", "prometheus", "grafana")
    )
    key, password = (source_of(secrets, path) for path in secrets["command"][2:])
    (job,) = read_yaml(source_of(prometheus, "/etc/prometheus/prometheus.yml"))["scrape_configs"]
    assert source_of(service, service["environment"]["FLOWGAUGE_API_KEY_FILE"]) == key
    assert source_of(prometheus, job["authorization"]["credentials_file"]) == key
    assert source_of(grafana, grafana["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"]) == password
    assert job["static_configs"] == [{"targets": [f"service:{service['environment']['FLOWGAUGE_PORT']}"]}]

    provisioning = Path("/etc/grafana/provisioning")
    (source,) = read_yaml(source_of(grafana, provisioning / "datasources/prometheus.yml"))["datasources"]
    (provider,) = read_yaml(source_of(grafana, provisioning / "dashboards/flowgauge.yml"))["providers"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    assert source_of(grafana, provider["options"]["path"]) == DEPLOY / "grafana/dashboards"
    assert source_of(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()


def test_prometheus_finds_alertmanager_and_that_its_file():
    alertmanager = compose_services()["alertmanager"]
    (entry,) = read_yaml("prometheus/prometheus.yml")["alerting"]["alertmanagers"]
    assert entry["static_configs"] == [{"targets": [f"alertmanager:{alertmanager['ports'][0]['target']}"]}]
    flags = dict(flag.split("=") for flag in alertmanager["command"])
    run(program("amtool"), "check-config", source_of(alertmanager, flags["--config.file"]))


@pytest.mark.parametrize("path", ["./normal.csv", "../my data.parquet", "/srv/rows.csv.gz"])
def test_the_users_file_reaches_the_training_job(path):
    train = compose_services(TRAIN_DATA=path)["train"]
    inside = os.path.normpath(train["environment"]["TRAIN_DATA"])
    assert source_of(train, inside) == Path(os.path.normpath(ROOT / path))
    assert Path(inside).name == Path(path).name


def test_secrets_are_random_and_made_once(tmp_path):
    paths = [tmp_path / "key", tmp_path / "password"]
    paths[1].touch()
    command = [sys.executable, DEPLOY / "compose/make_secrets.py", *paths]
    output = run(*command)
    made = [path.read_text().strip() for path in paths]
    assert made[0] != made[1]
    assert all(len(secret) >= 40 and secret not in output for secret in made)
    run(*command)
    assert [path.read_text().strip() for path in paths] == made


def test_the_job_trains_only_when_the_data_or_the_options_change(tmp_path):
    train_once = runpy.run_path(DEPLOY / "compose/train_once.py")["main"]
    folder, data = tmp_path / "default", tmp_path / "normal.csv"
    options = ["--arch", "realnvp", "--layers", "1", "--hidden", "4", "--epochs", "1"]
    mixed_rows(1000).to_csv(data, index=False)
    for given in (str(data), str(data), ""):
        train_once(folder, given, options)
        assert store.versions(folder) == [1]

    # Both changes lead to a training run that fails, which is quick, and must leave the model as it was.
    with pytest.raises(SystemExit):
        train_once(folder, str(data), [*options, "--no-such-option"])
    data.write_text("a,b\n")
    with pytest.raises(SystemExit):
        train_once(folder, str(data), options)
    assert store.verify(folder) == store.verify(folder, 1)


def test_the_users_data_takes_the_place_of_the_example_though_its_columns_differ(tmp_path):
    train_once = runpy.run_path(DEPLOY / "compose/train_once.py")["main"]
    folder = (
        FlowDetector("realnvp", layers=1, hidden=4, epochs=1).fit(tumours()[0]).save(tmp_path / "default")
    )
    mixed_rows(1000).to_csv(data := tmp_path / "normal.csv", index=False)
    train_once(folder, str(data), ["--arch", "realnvp", "--layers", "1", "--hidden", "4", "--epochs", "1"])
    assert store.current_version(folder) == 2
