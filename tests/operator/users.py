"""A user with kubectl and a namespace, and the jobs that they write."""

import json
import time

from tests.support.kubelet import Kubelet
from tests.support.operator import create_job
from tests.support.waiting import eventually

WRITES = {"create", "update", "patch", "delete"}


def role(replicas=1, policy="Never", container="pytorch", **pod_spec):
    containers = [{"name": container, "image": "registry.example.com/train:1"}]
    template = {"spec": {"containers": containers, **pod_spec}}
    return {"replicas": replicas, "restartPolicy": policy, "template": template}


def pytorch(name="job", workers=1, policy="Never", *, settings=None, pod_spec=None, **run_policy):
    roles = {"Master": role(1, policy, **pod_spec or {})}
    if workers:
        roles["Worker"] = role(workers, policy, **pod_spec or {})
    annotations = {f"drawbar/{key}": value for key, value in (settings or {}).items()}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"pytorchReplicaSpecs": roles, "runPolicy": run_policy},
    }


def large_pytorch(name, size, **run_policy):
    """A master alone, with about `size` bytes of variables."""
    job = pytorch(name, workers=0, **run_policy)
    [container] = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"]
    container["env"] = [{"name": f"V{n:05}", "value": f"{n:012}"} for n in range(size // 41)]
    return job


def variables(pod):
    return {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}


class User:
    def __init__(self, server, labels=None):
        self.server = server
        self.namespace = server.create_namespace(labels=labels)
        self.core = f"/api/v1/namespaces/{self.namespace}"
        self.kubelet = Kubelet(server, self.namespace)

    def kubectl(self, *args, **options):
        return self.server.kubectl("-n", self.namespace, *args, **options)

    def apply(self, *manifests, check=True):
        text = "\n---\n".join(m if isinstance(m, str) else json.dumps(m) for m in manifests)
        return self.kubectl("apply", "-f", "-", input=f"---\n{text}", check=check)

    def run(self, manifest):
        """Create a PyTorchJob and start its pods, master first."""
        create_job(self.server, self.namespace, manifest)
        name = manifest["metadata"]["name"]
        for key, spec in manifest["spec"]["pytorchReplicaSpecs"].items():
            self.kubelet.start(*(f"{name}-{key.lower()}-{n}" for n in range(spec["replicas"])))
        return self.wait_for("Running", name)

    def path(self, name="job", plural="pytorchjobs"):
        return f"/apis/kubeflow.org/v1/namespaces/{self.namespace}/{plural}/{name}"

    def status(self, name="job", plural="pytorchjobs"):
        return self.server.get(self.path(name, plural)).get("status", {})

    def wait_for(self, state, name="job", plural="pytorchjobs"):
        """The job's status, once `kubectl get` would show this state."""

        def reached():
            status = self.status(name, plural)
            last = status["conditions"][-1]
            assert (last["type"], last["status"]) == (state, "True"), status
            return status

        return eventually(reached)

    def wait_for_finding(self, text, name="job"):
        def found():
            findings = self.status(name)["findings"]
            matches = [f for f in findings if text in f"{f['reason']}: {f['message']}"]
            assert matches, findings
            return matches[0]

        return eventually(found)

    def wait_for_pods(self, *names):
        """Finish deletions until just these pods are there, and return them."""

        def only_these():
            self.kubelet.finish_deletions()
            pods = self.kubelet.pods()
            assert sorted(pods) == sorted(names)
            return [pods]

        return eventually(only_these)[0]

    def wait_for_attempt(self, attempt, *names):
        def replaced():
            self.kubelet.finish_deletions()
            pods = self.kubelet.pods()
            return all(pods[n]["metadata"]["labels"]["drawbar/attempt"] == attempt for n in names)

        eventually(replaced)

    def names(self, plural):
        items = self.server.get(f"{self.core}/{plural}")["items"]
        return sorted(item["metadata"]["name"] for item in items)

    def events(self, reason=None):
        items = self.server.get(f"{self.core}/events")["items"]
        return [event for event in items if reason in (None, event["reason"])]

    def requests(self):
        """What the operator asked of the API server about this namespace, oldest first."""
        return [
            event
            for event in self.server.audit_events()
            if event.get("userAgent", "").startswith("drawbar")
            and event.get("objectRef", {}).get("namespace") == self.namespace
        ]

    def created(self, plural):
        """The names of what the operator has made, once for each time."""
        return sorted(
            event["objectRef"]["name"]
            for event in self.requests()
            if (event["objectRef"]["resource"], event["responseStatus"]["code"]) == (plural, 201)
        )

    def requests_during(self, seconds):
        seen = len(self.requests())
        time.sleep(seconds)
        return [(event["verb"], event["requestURI"]) for event in self.requests()[seen:]]
