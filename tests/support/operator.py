"""A real `drawbar operator` process against a test API server, for tests and benchmarks."""

import http.client
import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from drawbar.apis.registry import APIS
from drawbar.common.merge import merged
from tests.support.apiserver import ApiServer, free_ports
from tests.support.waiting import eventually

DRAWBAR = [sys.executable, "-m", "drawbar"]


def install_crds(server, *kinds):
    """Install the CRDs of these kinds, or of all, as a user does. Return once they are served.

    Each CRD costs the API server most of a second of CPU, so name the kinds or use `crd_server`.
    """
    command = [*DRAWBAR, "manifests", "--crds", *(f"--kind={kind}" for kind in kinds)]
    crds = subprocess.run(command, capture_output=True, text=True)
    assert crds.returncode == 0, crds.stderr
    applied = server.kubectl("apply", "-o", "name", "-f", "-", input=crds.stdout)
    versions = {each.kind.group: each.kind.version for each in APIS.values()}
    for line in applied.stdout.split():
        plural, _, group = line.partition("/")[2].partition(".")
        eventually(partial(server.find, f"/apis/{group}/{versions[group]}/{plural}"), 60)


def create_job(server, namespace, manifest):
    """What `kubectl apply` does with a new job, for which it would first parse the CRD's schema."""
    saved = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    plural = APIS[manifest["kind"]].kind.plural
    path = f"/apis/{manifest['apiVersion']}/namespaces/{namespace}/{plural}?fieldValidation=Strict"
    server.create(path, merged(manifest, {"metadata": {"annotations": saved}}))


@pytest.fixture(scope="session")
def _crd_server():
    with ApiServer() as server:
        install_crds(server)
        yield server


@pytest.fixture(scope="module")
def crd_server(_crd_server):
    """A shared API server with every CRD. A module finds no job and no operator on it."""
    yield _crd_server
    for kind in (each.kind for each in APIS.values()):
        root = f"/apis/{kind.api_version}"
        jobs = _crd_server.get(f"{root}/{kind.plural}")["items"]
        for namespace in {job["metadata"]["namespace"] for job in jobs}:
            _crd_server.delete(f"{root}/namespaces/{namespace}/{kind.plural}")


class Operator:
    """Use as `with Operator(server, "--flag"):`. It can be stopped and started again."""

    def __init__(self, server, *flags, kubeconfig=None, env=None):
        self.health_port, self.metrics_port = free_ports(2)
        self.log = server.folder / f"operator-{self.health_port}.log"
        self.process = None
        self._env = {**os.environ, "KUBEFLOW_NAMESPACE": "", **(env or {})}
        self._command = [
            *DRAWBAR,
            "operator",
            f"--kubeconfig={kubeconfig or server.kubeconfig}",
            f"--health-probe-bind-address=127.0.0.1:{self.health_port}",
            f"--metrics-bind-address=127.0.0.1:{self.metrics_port}",
            *flags,
        ]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, *, wait=True):
        assert not self.is_running
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )
        try:
            if wait:
                eventually(lambda: self.probe("/readyz")[0] == 200, 60)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def probe(self, path):
        """The status and text of a health endpoint; status 0 while nothing listens."""
        return self._get(self.health_port, path)

    def metric(self, name, /, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def samples(self):
        status, page = self._get(self.metrics_port, "/metrics")
        assert status == 200
        return [s for family in text_string_to_metric_families(page) for s in family.samples]

    def records(self):
        """The log so far, over every start, which must be JSON throughout."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def _get(self, port, path):
        if not self.is_running:
            raise RuntimeError(f"the operator is not running:\n{self.log.read_text()[-3000:]}")
        link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            link.request("GET", path)
            response = link.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return 0, ""
        finally:
            link.close()
