"""The soak's jobs: what happens to each, and how it must end whatever the operators go through."""

import time
from dataclasses import dataclass

from tests.support.jobs import manifest, role
from tests.support.kubelet import Kubelet, is_gated

KINDS = {
    "PyTorchJob": {"Master": 1, "Worker": 2},
    "TFJob": {"Chief": 1, "Worker": 2},
    "MPIJob": {"Launcher": 1, "Worker": 2},
    "MXJob": {"Scheduler": 1, "Server": 1, "Worker": 2},
    "XGBoostJob": {"Master": 1, "Worker": 2},
    "PaddleJob": {"Master": 1, "Worker": 2},
    "JAXJob": {"Worker": 3},
}


@dataclass(frozen=True)
class Story:
    turns: tuple[str, ...]  # what is done to each attempt, once it is Running
    ending: tuple[str, int, int] | None  # state, retries and disruptions; None if deleted
    restart: str = "OnFailure"


STORIES = {
    "succeeds": Story(("finish",), ("Succeeded", 0, 0)),
    "fails": Story(("crash",), ("Failed", 0, 0), restart="Never"),
    "retries": Story(("crash", "finish"), ("Succeeded", 1, 0)),
    "gives-up": Story(("crash", "crash"), ("Failed", 1, 0)),
    "is-evicted": Story(("evict", "finish"), ("Succeeded", 0, 1)),
    "is-paused": Story(("suspend", "finish"), ("Succeeded", 0, 0)),
    "is-deleted": Story(("delete",), None),
}


class Node(Kubelet):
    """Acts on one listing of the pods, so that it never waits for a pod that has just gone."""

    def look(self):
        self._listing = super().pods()

    def pods(self):
        return self._listing

    def pod(self, name):
        return self._listing[name]

    def start_all(self):
        for name, pod in self._listing.items():
            is_new = pod["status"]["phase"] == "Pending" and is_live(pod)
            if is_new and not is_gated(pod):
                self.start(name)


def is_live(pod):
    has_ended = pod["status"]["phase"] in ("Succeeded", "Failed")
    return not (has_ended or "deletionTimestamp" in pod["metadata"])


class Run:
    """One job. Each step follows from what is seen, so one that loses a race is just redone."""

    def __init__(self, server, namespace, name, kind, story):
        self.server, self.name, self.kind, self.story = server, name, kind, STORIES[story]
        self.collection = f"/apis/kubeflow.org/v1/namespaces/{namespace}/{kind.lower()}s"
        self.path = f"{self.collection}/{name}"
        self.began = time.monotonic()
        self.is_deleted = False
        self.has_overlapped = False

    def submit(self):
        roles = {key: role(count, self.story.restart) for key, count in KINDS[self.kind].items()}
        policy = {"cleanPodPolicy": "All", "backoffLimit": 1}
        job = manifest(self.kind, self.name, policy=policy, **roles)
        self.server.create(self.collection, {**job, "metadata": {"name": self.name}})

    def pod_names(self):
        for key, count in KINDS[self.kind].items():
            suffixes = [""] if key == "Launcher" else [f"-{n}" for n in range(count)]
            yield from (f"{self.name}-{key.lower()}{suffix}" for suffix in suffixes)

    def advance(self, job, pods, node):
        attempts = {pod["metadata"]["labels"]["drawbar/attempt"] for pod in pods}
        self.has_overlapped |= len(attempts) > 1
        state, attempt = ending_of(job)[0], job.get("status", {}).get("attempt", 0)
        if state == "Suspended":
            self._suspend(False)
        if attempt >= len(self.story.turns) or attempts != {str(attempt)}:
            return
        running = [p["metadata"]["name"] for p in pods if p["status"]["phase"] == "Running"]
        victim = f"{self.name}-worker-1"
        match self.story.turns[attempt] if state == "Running" else None:
            case "finish":
                for name in running:
                    if self.kind != "MPIJob" or name.endswith("launcher"):  # its Workers idle
                        node.exit(name)
            case "crash" if victim in running:
                node.exit(victim, 1)
            case "evict" if victim in running and is_live(node.pod(victim)):
                node.evict(victim)
            case "suspend":
                self._suspend(True)
            case "delete":
                self.delete()

    def delete(self):
        self.is_deleted = True
        self.server.delete(self.path)

    def _suspend(self, value):
        self.server.patch(self.path, {"spec": {"runPolicy": {"suspend": value}}})


def ending_of(job):
    status = job.get("status", {})
    held = [c["type"] for c in status.get("conditions", ()) if c["status"] == "True"]
    return held[-1] if held else "", status.get("retries", 0), status.get("disruptions", 0)
