"""Kueue and Katib. Neither runs: the tests make the writes and checks that their source has."""

import copy

import pytest

from tests.operator.users import WRITES, pytorch
from tests.operator.webhooks import webhook
from tests.support import kubeflow
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

MASTER, WORKER = "job-master-0", "job-worker-0"
COLLECTOR = "metrics-logger-and-collector"
TOPOLOGY = "kueue.x-k8s.io/topology"
SPOT = {"key": "spot", "operator": "Exists"}


def holds(status, type_):
    return any((c["type"], c["status"]) == (type_, "True") for c in status.get("conditions", []))


def is_active(status):
    return any(counts.get("active") for counts in status["replicaStatuses"].values())


def queued(name="job", **policy):
    """As Kueue's webhook passes it on: suspended, and with the blanks that Go writes out."""
    job = pytorch(name, policy="OnFailure", suspend=True, **policy)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team-a"}
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["metadata"] = {"creationTimestamp": None}
        role["template"]["spec"]["containers"][0]["resources"] = {}
    return {**job, "status": {"conditions": None, "replicaStatuses": None}}


def flip(user, suspend, template):
    """Kueue changes `suspend` and the templates in one merge patch."""
    roles = {role: {"template": template} for role in ("Master", "Worker")}
    change = {"runPolicy": {"suspend": suspend}, "pytorchReplicaSpecs": roles}
    user.server.patch(user.path(), {"spec": change})


def admit(user, flavor):
    spec = {"nodeSelector": {"flavor": flavor}, "tolerations": [SPOT]}
    metadata = {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"admitted": flavor}}
    flip(
        user,
        False,
        {"metadata": metadata, "spec": {**spec, "schedulingGates": [{"name": TOPOLOGY}]}},
    )


def evict(user):
    spec = dict.fromkeys(("nodeSelector", "tolerations", "schedulingGates"))
    flip(user, True, {"metadata": {"labels": None, "annotations": None}, "spec": spec})


def place(user):
    """Kueue's ungater finds the pods by their labels, and ranks them by their index."""
    prefix = kubeflow.PREFIX
    selector = f"{prefix}job-name=job,{prefix}operator-name=pytorchjob-controller"
    user.wait_for_pods(MASTER, WORKER)
    pods = user.server.get(f"{user.core}/pods?labelSelector={selector}")["items"]
    assert [pod["metadata"]["labels"][f"{prefix}replica-index"] for pod in pods] == ["0", "0"]
    for pod in pods:
        assert pod["spec"]["schedulingGates"] == [{"name": TOPOLOGY}]
        change = {"spec": {"schedulingGates": None, "nodeSelector": {"rack": "r1"}}}
        user.server.patch(f"{user.core}/pods/{pod['metadata']['name']}", change)
    return pods[-1]


def test_kueue_admits_preempts_and_admits_again(user):
    user.server.create(user.path("").rstrip("/"), queued(backoffLimit=0))
    user.wait_for_finding("Queued: The job waits in the queue team-a")
    assert not is_active(user.wait_for("Suspended")) and user.names("pods") == []

    admit(user, "a100")
    user.wait_for_finding(f"SchedulingGated: Scheduling waits for {TOPOLOGY}")
    pod = place(user)
    assert pod["spec"]["nodeSelector"] == {"flavor": "a100"} and SPOT in pod["spec"]["tolerations"]
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/podset"] == "main"
    user.kubelet.start(MASTER)
    eventually(lambda: user.kubelet.pod(WORKER)["metadata"]["annotations"]["drawbar/gate"])
    assert not holds(user.status(), "Running"), "waitForPodsReady takes it to mean every pod"
    user.kubelet.start(WORKER)
    user.wait_for("Running")

    evict(user)
    eventually(lambda: user.kubelet.terminating() == [MASTER, WORKER])
    assert is_active(user.status()) and not holds(user.status(), "Running")
    user.wait_for_pods()
    eventually(lambda: not is_active(user.status()))

    admit(user, "h100")
    assert place(user)["spec"]["nodeSelector"] == {"flavor": "h100"}
    user.kubelet.start(MASTER, WORKER)
    user.kubelet.exit(WORKER)
    user.kubelet.exit(MASTER)
    status = user.wait_for("Succeeded")
    assert not is_active(status) and not holds(status, "Failed") and status["restarts"] == 0


def test_multikueue_alone_writes_to_a_job_handed_to_it(user):
    jobs = user.path("").rstrip("/")
    job = queued("manager", managedBy="kueue.x-k8s.io/multikueue", ttlSecondsAfterFinished=0)
    local = user.server.create(jobs, job)
    user.server.patch(user.path("manager"), {"spec": {"runPolicy": {"suspend": False}}})
    # The copy for the worker cluster, which here is the same cluster.
    spec = copy.deepcopy(local["spec"]) | {"runPolicy": {}}
    user.run(
        {
            "apiVersion": local["apiVersion"],
            "kind": local["kind"],
            "metadata": {"name": "job"},
            "spec": spec,
        }
    )
    user.kubelet.exit(WORKER)
    user.kubelet.exit(MASTER)
    remote = user.wait_for("Succeeded")

    known = ("conditions", "replicaStatuses", "startTime", "completionTime")
    copied = {field: remote[field] for field in known}
    user.server.patch(f"{user.path('manager')}/status", {"status": copied})
    user.apply(pytorch("later", workers=0))
    user.wait_for_pods(MASTER, WORKER, "later-master-0")
    assert user.status("manager") == copied
    written = [r["objectRef"].get("name", "") for r in user.requests() if r["verb"] in WRITES]
    assert not [name for name in written if name.startswith("manager")]


def with_collector(pod):
    """Katib's webhook, for a trial that prints its metrics."""
    labels = pod["metadata"].get("labels", {})
    if labels.get(f"{kubeflow.PREFIX}job-role") != "master" or pod["spec"].get(
        "shareProcessNamespace"
    ):
        return []
    mounts = [{"name": "metrics-volume", "mountPath": "/var/log/katib"}]
    volumes = [*pod["spec"].get("volumes", []), {"name": "metrics-volume", "emptyDir": {}}]
    wrapped = "train 1>/var/log/katib/metrics.log 2>&1 && echo completed > /var/log/katib/$$$$.pid"
    additions = {
        "/metadata/labels/katib.kubeflow.org~1trial": "trial-1",
        "/spec/shareProcessNamespace": True,
        "/spec/volumes": volumes,
        "/spec/containers/0/command": ["sh", "-c"],
        "/spec/containers/0/args": [wrapped],
        "/spec/containers/-": {"name": COLLECTOR, "image": "collector", "volumeMounts": mounts},
    }
    return [{"op": "add", "path": path, "value": value} for path, value in additions.items()]


def test_katibs_collector_reports_before_its_pod_is_cleaned_away(user):
    with webhook(user, with_collector):
        user.run(pytorch(cleanPodPolicy="All"))
        user.run(pytorch("bad", workers=0))
    pods = user.kubelet.pods()
    assert [len(pods[name]["spec"]["containers"]) for name in (MASTER, WORKER)] == [2, 1]
    [owner] = pods[MASTER]["metadata"]["ownerReferences"]  # Katib follows it up to the trial
    assert user.server.get(
        f"/apis/{owner['apiVersion']}/namespaces/{user.namespace}/pytorchjobs/{owner['name']}"
    )

    user.kubelet.exit(WORKER)
    user.kubelet.exit(MASTER)
    user.kubelet.exit("bad-master-0", 1)
    assert not holds(user.wait_for("Failed", "bad"), "Succeeded"), "its collector is not awaited"
    eventually(lambda: user.status()["memory"]["decidedTime"])
    assert not holds(user.status(), "Succeeded") and user.kubelet.terminating() == []

    user.kubelet.exit(MASTER, container=COLLECTOR)
    assert not holds(user.wait_for("Succeeded"), "Failed")
    user.wait_for_pods("bad-master-0")
