import kubernetes_validate
import pytest
import yaml

from flowgauge.service.settings import PREFIX, Settings
from tests.deploy.files import DEPLOY, program, run

KUBERNETES_VERSION = "1.34"


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def objects(overlay):
    rendered = run(program("kubectl"), "kustomize", DEPLOY / "kubernetes" / overlay)  # reads files only
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(rendered)}


@pytest.fixture
def pod(objects):
    return objects["Deployment", "flowgauge"]["spec"]["template"]


def test_every_object_fits_the_strict_schema(objects):
    assert len(objects) == 6
    for item in objects.values():
        kubernetes_validate.validate(item, KUBERNETES_VERSION, strict=True)


def test_the_objects_refer_to_each_other(objects, pod):
    labels, (container,) = pod["metadata"]["labels"], pod["spec"]["containers"]
    service, target = objects["Service", "flowgauge"]["spec"], objects["HorizontalPodAutoscaler", "flowgauge"]
    assert (
        service["selector"] == objects["PodDisruptionBudget", "flowgauge"]["spec"]["selector"]["matchLabels"]
    )
    assert service["selector"] == labels
    assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert tuple(map(target["spec"]["scaleTargetRef"].get, ("kind", "name"))) in objects
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert set(volumes) == set(mounts)
    assert ("PersistentVolumeClaim", volumes["models"]["persistentVolumeClaim"]["claimName"]) in objects
    key_file = f"{mounts['api-key']}/{volumes['api-key']['secret']['items'][0]['path']}"
    assert {"name": "FLOWGAUGE_API_KEY_FILE", "value": key_file} in container["env"]


def test_a_drain_takes_one_pod_of_several_and_any_that_is_crashing(objects):
    """test_drain.py shows what these settings do on a real control plane."""
    budget = objects["PodDisruptionBudget", "flowgauge"]["spec"]
    assert objects["HorizontalPodAutoscaler", "flowgauge"]["spec"]["minReplicas"] > budget["maxUnavailable"]
    assert budget["unhealthyPodEvictionPolicy"] == "AlwaysAllow"


def test_the_pod_suits_the_service(pod, overlay):
    (container,) = pod["spec"]["containers"]
    variables = {entry["name"]: entry["value"] for entry in container["env"]}
    assert set(variables) <= {PREFIX + name.upper() for name in Settings.model_fields}
    assert pod["spec"]["enableServiceLinks"] is False  # they would overwrite FLOWGAUGE_PORT
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["spec"]["terminationGracePeriodSeconds"] > pause + Settings.model_fields["timeout"].default
    uses_gpu = {
        container["image"].endswith("-cuda"),
        "nvidia.com/gpu" in container["resources"]["limits"],
        variables.get("FLOWGAUGE_DEVICE") == "cuda",
    }
    assert uses_gpu == {overlay == "gpu"}
