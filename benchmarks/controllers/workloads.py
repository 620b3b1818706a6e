"""What is submitted: one pod template, as a PyTorchJob, as an Indexed Job or as bare pods."""

from typing import Any

Manifest = dict[str, Any]

OWNER = "bench.example.com/job"  # the label by which the kubelet tells whose pod it has
PODS = "/api/v1/namespaces/{}/pods"
SERVICES = "/api/v1/namespaces/{}/services"
PYTORCH_JOBS = "/apis/kubeflow.org/v1/namespaces/{}/pytorchjobs"
BATCH_JOBS = "/apis/batch/v1/namespaces/{}/jobs"


def template(job: str, *, realistic: bool = False) -> Manifest:
    """It names its node, so that no scheduler is needed."""
    container = {
        "name": "pytorch",
        "image": "registry.example.com/research/trainer:2025.06",
        "command": ["python", "train.py"],
    }
    metadata = {"labels": {OWNER: job}}
    spec = {"nodeName": "node-a", "restartPolicy": "Never", "containers": [container]}
    if realistic:
        _furnish(metadata, spec, container)
    return {"metadata": metadata, "spec": spec}


def pytorch_job(name: str, size: int, *, realistic: bool = False) -> Manifest:
    role = {"restartPolicy": "Never", "template": template(name, realistic=realistic)}
    roles = {"Master": {"replicas": 1, **role}, "Worker": {"replicas": size - 1, **role}}
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}}
    return {**head, "spec": {"pytorchReplicaSpecs": roles}}


def indexed_job(name: str, size: int, *, realistic: bool = False) -> Manifest:
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    head = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    return {**head, "spec": {**spec, "template": template(name, realistic=realistic)}}


def bare_pods(name: str, size: int, *, realistic: bool = False) -> list[Manifest]:
    pod = {"apiVersion": "v1", "kind": "Pod", **template(name, realistic=realistic)}
    return [{**pod, "metadata": {**pod["metadata"], "name": f"{name}-{n}"}} for n in range(size)]


def _furnish(metadata: Manifest, spec: Manifest, container: Manifest) -> None:
    """Add what a pod on a GPU cluster carries."""
    claims = ["datasets", "checkpoints"]
    resources = {"cpu": "16", "memory": "128Gi", "nvidia.com/gpu": "8"}
    token = {"secretKeyRef": {"name": "tracker", "key": "token"}}
    metadata["labels"] |= {"team": "language", "project": "pretraining", "cost-centre": "4410"}
    metadata["annotations"] = {"example.com/commit": "5e" * 20, "example.com/owner": "language"}
    container["args"] = [f"--hyperparameter-{n}=0.00{n}" for n in range(12)]
    container["env"] = [
        *({"name": f"TRAINER_SETTING_{n}", "value": f"/datasets/corpus/{n}"} for n in range(15)),
        {"name": "TRACKER_TOKEN", "valueFrom": token},
    ]
    container["resources"] = {"requests": resources, "limits": resources}
    container["volumeMounts"] = [
        {"name": "shm", "mountPath": "/dev/shm"},
        *({"name": claim, "mountPath": f"/{claim}"} for claim in claims),
    ]
    spec["volumes"] = [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        *({"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims),
    ]
    spec["nodeSelector"] = {"example.com/pool": "gpu"}
    spec["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
