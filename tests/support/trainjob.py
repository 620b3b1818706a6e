"""Small builders of TrainJobs and their runtimes."""

from drawbar.model.runtimes import runtime_json
from tests.support.jobs import UID
from tests.support.world import World

API = "trainer.kubeflow.org/v1alpha1"
ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
SHIPPED = [
    "deepspeed-distributed",
    "jax-distributed",
    "mlx-distributed",
    "torch-distributed",
    "torchtune-llama3.2-1b",
    "torchtune-llama3.2-3b",
    "torchtune-qwen2.5-1.5b",
    "xgboost-distributed",
]


def part(name="node", step="trainer", *, after=None, job=None, pod=None, **container):
    """A replicated job. `after` maps the roles that it depends on to `Ready` or `Complete`."""
    main = {"name": name if step not in ("trainer", "") else "node", "image": "trainer:1"}
    pod = dict(pod or {})
    pod["containers"] = [main | container, *pod.get("containers", ())]
    template = {"spec": {**(job or {}), "template": {"spec": pod}}}
    if step:
        template["metadata"] = {"labels": {ANCESTOR: step}}
    waits = [{"name": other, "status": state} for other, state in (after or {}).items()]
    return {"name": name, "template": template, **({"dependsOn": waits} if waits else {})}


def runtime(*parts, policy="torch", settings=None, name="shared", gang=None, **job_set):
    spec = {
        "mlPolicy": {policy: settings or {}} if policy else {},
        "template": {"spec": {"replicatedJobs": list(parts) or [part()], **job_set}},
    }
    return {
        "apiVersion": API,
        "kind": "TrainingRuntime",
        "metadata": {"name": name, "labels": {"trainer.kubeflow.org/framework": policy or "own"}},
        "spec": spec | ({"podGroupPolicy": gang} if gang else {}),
    }


def initialized(*, job=None, **more):
    """Two initializers fill a claim, and then the nodes train on it."""
    mounts = {"volumeMounts": [{"name": "initializer", "mountPath": "/workspace"}]}
    steps = ("dataset-initializer", "model-initializer")
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = {"templates": [{"metadata": {"name": "initializer"}, "spec": size}]}
    return runtime(
        *(part(step, step, **mounts) for step in steps),
        part(after=dict.fromkeys(steps, "Complete"), job=job, **mounts),
        **{"volumeClaimPolicies": [claims], **more},
    )


def mpi_runtime(node=None, launcher=None, **settings):
    return runtime(
        node or part("node", "", command=["sshd"]),
        launcher or part("launcher", after={"node": "Ready"}),
        policy="mpi",
        settings=settings,
        successPolicy={"operator": "All", "targetReplicatedJobs": ["launcher"]},
    )


def staged_mpi(**settings):
    """An initializer, then the nodes, then the launcher, then an export; no `successPolicy`."""
    return runtime(
        part("dataset-initializer", "dataset-initializer"),
        part("node", "", after={"dataset-initializer": "Complete"}),
        part("launcher", after={"node": "Ready"}),
        part("export", "", after={"launcher": "Complete"}),
        policy="mpi",
        settings=settings,
    )


def trainjob(nodes=2, *, name="job", uses="shared", spec=None, settings=None, **trainer):
    annotations = {f"drawbar/{key}": value for key, value in (settings or {}).items()}
    return {
        "apiVersion": API,
        "kind": "TrainJob",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "runtimeRef": {"kind": "TrainingRuntime", "name": uses},
            "trainer": {"numNodes": nodes, **trainer},
            **(spec or {}),
        },
    }


def stored(job):
    return {**job, "metadata": {**job["metadata"], "namespace": "ml", "uid": UID}}


def world_of(job, its_runtime, site=None, **facts):
    return World(stored(job), site, runtime=runtime_json(its_runtime), **facts)
