"""Jobs as Kubeflow's Training Operator 1.9 leaves them (MXJob: 1.8), written from its source.

Nothing here asks Drawbar what a pod or a status looks like.
"""

import copy
from typing import NamedTuple

from tests.support.jobs import manifest, role

PREFIX = "training.kubeflow.org/"
THEN = "2025-01-02T03:04:05Z"


class Layout(NamedTuple):
    field: str
    roles: dict[str, int]
    master: str | None  # the role whose first pod is labelled job-role=master
    port: tuple[str, int] | None
    servers: tuple[str, ...] = ()  # roles that never end by themselves


LAYOUTS = {
    "PyTorchJob": Layout(
        "pytorchReplicaSpecs", {"Master": 1, "Worker": 2}, "Master", ("pytorchjob-port", 23456)
    ),
    "MXJob": Layout(
        "mxReplicaSpecs", {"Scheduler": 1, "Server": 1, "Worker": 1}, "Server", ("mxjob-port", 9091)
    ),
    "TFJob": Layout(
        "tfReplicaSpecs", {"PS": 1, "Worker": 2}, "Worker", ("tfjob-port", 2222), ("PS",)
    ),
    "XGBoostJob": Layout(
        "xgbReplicaSpecs", {"Master": 1, "Worker": 1}, "Master", ("xgboostjob-port", 9999)
    ),
    "JAXJob": Layout("jaxReplicaSpecs", {"Worker": 2}, "Worker", ("jaxjob-port", 6666)),
    "PaddleJob": Layout("paddleReplicaSpecs", {"Worker": 2}, None, ("master", 36543)),
    "MPIJob": Layout(
        "mpiReplicaSpecs", {"Launcher": 1, "Worker": 2}, "Launcher", None, ("Worker",)
    ),
}


def job_of(kind, name="job", restart="Never", **more):
    roles = {key: role(count, restart) for key, count in LAYOUTS[kind].roles.items()}
    return manifest(kind, name, **(roles | more))


def loose_crd(kind):
    """Like Kubeflow's, it has one version and refuses next to nothing."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.kubeflow.org"},
        "spec": {
            "group": "kubeflow.org",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [{**version, "schema": {"openAPIV3Schema": anything}}],
        },
    }


def replicas(job):
    """Each pod's name, role and index."""
    name = job["metadata"]["name"]
    return [
        (f"{name}-launcher" if key == "Launcher" else f"{name}-{key.lower()}-{index}", key, index)
        for key, spec in _roles(job).items()
        for index in range(spec["replicas"])
    ]


def finishers(job):
    """The pods that exit 0 when all goes well."""
    return [name for name, key, _ in replicas(job) if key not in LAYOUTS[job["kind"]].servers]


def children(job):
    made = [pod(job, name) for name, _, _ in replicas(job)]
    if job["kind"] == "MPIJob":
        return [*_mpi_companions(job), *made]
    return [*made, *(_service(job, *replica) for replica in replicas(job))]


def pod(job, name):
    [(key, index)] = [replica[1:] for replica in replicas(job) if replica[0] == name]
    layout, given = LAYOUTS[job["kind"]], _roles(job)[key]
    spec = copy.deepcopy(given["template"]["spec"])
    policy = given["restartPolicy"]
    spec["restartPolicy"] = "Never" if policy == "ExitCode" else policy
    if layout.port:
        spec["containers"][0]["ports"] = [{"name": layout.port[0], "containerPort": layout.port[1]}]
    if job["kind"] == "PyTorchJob" and key == "Worker" and "Master" in _roles(job):
        spec["initContainers"] = [{"name": "init-pytorch", "image": "alpine:3.10"}]
    if key == "Launcher":
        spec["initContainers"] = [{"name": "kubectl-delivery", "image": "kubectl-delivery"}]
    labels = _labels(job, key, index)
    if (key, index) == (layout.master, 0):
        labels[f"{PREFIX}job-role"] = "master"
    return owned(job, "v1", "Pod", name, labels, spec=spec)


def owned(job, api_version, kind, name, labels=None, **content):
    metadata = job["metadata"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": job["kind"], "name": metadata["name"]}
    owner |= {"uid": metadata["uid"], "controller": True, "blockOwnerDeletion": True}
    own = {"name": name, "labels": labels or {}, "ownerReferences": [owner]}
    return {"apiVersion": api_version, "kind": kind, "metadata": own, **content}


def status(job, state):
    """Failed is as after a permanent exit code, which leaves `completionTime` out."""
    kind, name = job["kind"], job["metadata"]["name"]

    def condition(type_, holds=True):
        said = {"reason": f"{kind}{type_}", "message": f"{kind} {name} is {type_.lower()}."}
        times = {"lastUpdateTime": THEN, "lastTransitionTime": THEN}
        return {"type": type_, "status": str(holds), **said, **times}

    conditions = [condition("Created")]
    if state in ("Suspended", "Succeeded", "Failed"):
        conditions.append(condition("Running", False))
    if state != "Created":
        conditions.append(condition(state))
    count = {"Running": "active", "Succeeded": "succeeded", "Failed": "failed"}.get(state)
    counts = {key: {count: spec["replicas"]} if count else {} for key, spec in _roles(job).items()}
    ending = {"completionTime": THEN} if state == "Succeeded" else {}
    return {"conditions": conditions, "replicaStatuses": counts, "startTime": THEN, **ending}


def _roles(job):
    return job["spec"][LAYOUTS[job["kind"]].field]


def _labels(job, key, index):
    labels = {
        "job-name": job["metadata"]["name"],
        "operator-name": f"{job['kind'].lower()}-controller",
        "replica-type": key.lower(),
        **({} if key == "Launcher" else {"replica-index": str(index)}),
    }
    return {f"{PREFIX}{name}": value for name, value in labels.items()}


def _service(job, name, key, index):
    labels, (port, number) = _labels(job, key, index), LAYOUTS[job["kind"]].port
    spec = {"clusterIP": "None", "selector": labels, "ports": [{"name": port, "port": number}]}
    return owned(job, "v1", "Service", name, labels, spec=spec)


def _mpi_companions(job):
    name, rbac = job["metadata"]["name"], "rbac.authorization.k8s.io"
    launcher, app = f"{name}-launcher", {"app": name}
    workers = [pod for pod, key, _ in replicas(job) if key == "Worker"]
    files = {
        "hostfile": "".join(f"{worker} slots=1\n" for worker in workers),
        "kubexec.sh": "#!/bin/sh\n",
        "discover_hosts.sh": "#!/bin/sh\n",
    }
    may_exec = {"resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers}
    rules = [{"resources": ["pods"], "verbs": ["get", "list", "watch"]}, may_exec]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": launcher},
        "subjects": [{"kind": "ServiceAccount", "name": launcher}],
    }
    rules = [{"apiGroups": [""], **rule} for rule in rules]
    return [
        owned(job, "v1", "ConfigMap", f"{name}-config", app, data=files),
        owned(job, "v1", "ServiceAccount", launcher, app),
        owned(job, f"{rbac}/v1", "Role", launcher, app, rules=rules),
        owned(job, f"{rbac}/v1", "RoleBinding", launcher, app, **binding),
    ]
