"""Jobs on the real cluster, followed as their user would: by status, events, pods and logs.

Scenarios mostly wait, so a module submits them all at once and each test then follows one:

    @pytest.fixture(scope="module")
    def jobs(submit):
        return {"quick": submit(shell_job("true", "true")), ...}
"""

import copy

import pytest

from drawbar.apis.registry import APIS
from tests.support import jobs
from tests.support.cluster.images import SHELL_IMAGE
from tests.support.operator import create_job
from tests.support.waiting import eventually

PATIENCE = 240  # seconds; scenarios share the cores with one another
UNTIL_RELEASED = "until [ -e /tmp/released ]; do sleep 0.3; done"  # see `Submitted.release`

_ENDINGS = ("Succeeded", "Failed")
_CHILDREN = {
    "Pod": "/api/v1/namespaces/{}/pods",
    "Service": "/api/v1/namespaces/{}/services",
    "EndpointSlice": "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
    "NetworkPolicy": "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies",
}


def shell_role(script, replicas=1, restart="Never", *, pod=None, **more):
    """A replica spec that runs a script. The rest is as for `jobs.role`."""
    container = {"image": SHELL_IMAGE, "command": ["sh", "-c", script], **more}
    pod = {"terminationGracePeriodSeconds": 1, **(pod or {})}
    return jobs.role(replicas, restart, pod=pod, **container)


def shell_job(master, worker, **more):
    """A PyTorchJob. Each role is a script or a replica spec; the rest is for `jobs.manifest`."""
    master, worker = (shell_role(r) if isinstance(r, str) else r for r in (master, worker))
    return jobs.manifest("PyTorchJob", Master=master, Worker=worker, **more)


class Submitted:
    """One job, alone in its namespace. Pods are named without the job's name: `worker-0`."""

    def __init__(self, cluster, namespace, manifest, *, is_applied=False):
        manifest = copy.deepcopy(manifest)
        for key in ("namespace", "uid"):
            manifest["metadata"].pop(key, None)
        self.cluster, self.namespace = cluster, namespace
        self.name = manifest["metadata"]["name"]
        plural = APIS[manifest["kind"]].kind.plural
        self.path = f"/apis/{manifest['apiVersion']}/namespaces/{namespace}/{plural}/{self.name}"
        self.resource = f"{plural}/{self.name}"
        if not is_applied:
            create_job(cluster, namespace, manifest)

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.namespace, *args, **options)

    def until(self, fn):
        """`eventually`, at a pace that leaves the cores to the pods."""
        return eventually(fn, PATIENCE, interval=0.25)

    def status(self):
        return self.cluster.get(self.path).get("status", {})

    def wait_for(self, state):
        """The status, once `kubectl get` shows this state. Fails at once on another ending."""

        def settled():
            status = self.status()
            last = status["conditions"][-1]
            assert last["type"] in (state, *_ENDINGS) and last["status"] == "True", status
            return status

        status = self.until(settled)
        assert status["conditions"][-1]["type"] == state, status
        return status

    def findings(self):
        return {finding["reason"]: finding for finding in self.status().get("findings", [])}

    def wait_for_finding(self, reason, text=""):
        def found():
            findings = self.findings()
            assert reason in findings and text in findings[reason]["message"], findings
            return findings[reason]

        return self.until(found)

    def events(self):
        """The job's own Events: their messages, by reason."""
        query = f"fieldSelector=involvedObject.name={self.name}"
        found = self.cluster.get(f"/api/v1/namespaces/{self.namespace}/events?{query}")
        return {event["reason"]: event["message"] for event in found["items"]}

    def objects(self, kind):
        return self.cluster.get(_CHILDREN[kind].format(self.namespace))["items"]

    def leftovers(self):
        return [(kind, o["metadata"]["name"]) for kind in _CHILDREN for o in self.objects(kind)]

    def pods(self):
        found = self.cluster.pods(self.namespace)
        return {name.removeprefix(f"{self.name}-"): pod for name, pod in found.items()}

    def phases(self):
        return {name: pod["status"]["phase"] for name, pod in self.pods().items()}

    def container(self, pod, name=None):
        """The status of a container, by default the pod's first."""
        found = self.pods()[pod]
        name = name or found["spec"]["containers"][0]["name"]
        statuses = found["status"]["containerStatuses"]
        statuses += found["status"].get("initContainerStatuses", [])
        return {status["name"]: status for status in statuses}[name]

    def wait_for_container(self, pod, name=None, state="running"):
        return self.until(lambda: self.container(pod, name)["state"][state])

    def logs(self, pod, container=None):
        """Before the container has started this is a "not yet" for `until`."""
        status = self.container(pod, container)
        assert "waiting" not in status["state"], status
        return self.cluster.logs(self.namespace, f"{self.name}-{pod}", status["name"])

    def release(self, pod, container=None):
        """Let a container that runs `UNTIL_RELEASED` go on."""
        self.wait_for_container(pod, container)
        target = [f"{self.name}-{pod}", "-c", self.container(pod, container)["name"]]
        done = self.kubectl("exec", *target, "--", "touch", "/tmp/released", check=False)
        # A container that ends at once takes the command down with it.
        assert done.returncode in (0, 137), done.stderr

    def delete(self):
        """Return once nothing of the job is left."""

        def is_gone():
            assert not self.leftovers()
            return True

        self.kubectl("delete", self.resource)
        self.until(is_gone)


@pytest.fixture(scope="module")
def submit(drawbar_cluster):
    """`submit(manifest, labels)` applies a job in a new namespace, which lasts for the module.

    `manifest` may be a function of the namespace's name, to fit a job or prepare its namespace.
    """
    namespaces = []

    def submit(manifest, labels=None):
        namespaces.append(name := drawbar_cluster.create_namespace(labels=labels))
        return Submitted(drawbar_cluster, name, manifest(name) if callable(manifest) else manifest)

    yield submit
    for name in namespaces:
        drawbar_cluster.delete_namespace(name)
