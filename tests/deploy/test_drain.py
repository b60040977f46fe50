"""Evictions, as `kubectl drain` asks for them, on a real control plane on loopback.

It has no nodes, so the tests report each pod's state. They run when etcd, kube-apiserver and
kube-controller-manager are on PATH; conda-forge has them in `etcd` and `kubernetes-server`.
"""

import contextlib
import json
import secrets
import subprocess
import time

import pytest

from tests.deploy.files import DEPLOY, program, run
from tests.serving import PATIENCE, free_port


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl against the control plane, and never reads the user's own configuration."""
    etcd, api, controllers, client, openssl = map(
        program, ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
    )
    home, token, port = tmp_path_factory.mktemp("cluster"), secrets.token_hex(), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    run(openssl, "genrsa", "-out", home / "key.pem", 2048)
    (home / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certs/apiserver.crt"}
    configuration = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (home / "config").write_text(json.dumps(configuration))

    def kubectl(*arguments, check=True, **options):
        command = [client, "--kubeconfig=config", "--cache-dir=cache", *arguments]
        result = subprocess.run(command, cwd=home, capture_output=True, text=True, **options)
        assert result.returncode == 0 or not check, result.stderr
        return result

    with contextlib.ExitStack() as running, (home / "log").open("w") as log:

        def start(name, options):
            process = subprocess.Popen([name, *options.split()], cwd=home, stdout=log, stderr=log)
            running.enter_context(process)
            running.callback(process.kill)

        start(
            etcd,
            f"--listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}",
        )
        start(
            api,
            f"""--etcd-servers={clients} --secure-port={port} --cert-dir=certs --token-auth-file=tokens.csv
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --service-account-issuer=test --disable-admission-plugins=ServiceAccount""",
        )
        wait_until(lambda: kubectl("get", "--raw=/readyz", check=False).returncode == 0)
        start(
            controllers,
            """--kubeconfig=config --secure-port=0 --leader-elect=false
            --horizontal-pod-autoscaler-sync-period=1s
            --controllers=deployment,replicaset,disruption,horizontalpodautoscaling""",
        )
        yield kubectl


class Overlay:
    """An overlay, applied in a namespace of its own, at the fewest pods that its autoscaler allows."""

    def __init__(self, kubectl, name, namespace, ready):
        kubectl("create", "namespace", namespace)
        self.namespace = namespace
        self.kubectl = lambda *arguments, **options: kubectl("--namespace", namespace, *arguments, **options)
        self.kubectl("apply", "--kustomize", DEPLOY / "kubernetes" / name)
        count = self.get("hpa")[0]["spec"]["minReplicas"]
        wait_until(lambda: len(self.get("pods")) == count)
        self.pods = [pod["metadata"]["name"] for pod in self.get("pods")]
        status = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}}
        for pod in self.pods:
            self.kubectl("patch", "pod", pod, "--subresource=status", "--patch", json.dumps(status))
        counts = {"expectedPods": count, "currentHealthy": count * ready}
        wait_until(lambda: counts.items() <= self.get("pdb")[0]["status"].items())

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json").stdout)["items"]

    def evicts(self, pod):
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        result = self.kubectl("create", "--raw", path, "--filename=-", input=eviction, check=False)
        assert result.returncode == 0 or "disruption budget" in result.stderr, result.stderr
        return result.returncode == 0


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_a_drain_leaves_a_pod_serving(kubectl, name):
    overlay = Overlay(kubectl, name, f"{name}-serving", ready=True)
    assert [overlay.evicts(pod) for pod in overlay.pods] == [True, False]


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_pods_that_keep_crashing_do_not_block_a_drain(kubectl, name):
    overlay = Overlay(kubectl, name, f"{name}-crashing", ready=False)
    assert [overlay.evicts(pod) for pod in overlay.pods] == [True, True]
