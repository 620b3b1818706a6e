"""The runtimes that come with Drawbar, under the names that the SDK and its examples use."""

from collections.abc import Mapping, Sequence

from drawbar.apis.trainjob import schemas
from drawbar.frameworks.trainjob import terms, torchtune
from drawbar.model.kind import Manifest

TRAINER_VERSION = "v2.3.0"  # the release of Kubeflow Trainer whose images these use


def _image(name: str) -> str:
    return f"ghcr.io/kubeflow/trainer/{name}:{TRAINER_VERSION}"


_IMAGES = {
    "torch": "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime",
    "jax": "nvcr.io/nvidia/jax:25.10-py3",
    "xgboost": _image("xgboost-runtime"),
}
# The images of DeepSpeed and MLX have this user, and an sshd configuration with this port.
_MPI_USER, _MPI_HOME, _SSH_PORT = 1000, "/home/mpiuser", 2222
# The initializers' images write to `dataset` and `model` in this folder.
_CLAIM, _WORKSPACE = "initializer", "/workspace"
_LLAMA_TOKENIZER = {"path": "original/tokenizer.model"}
_TUNED_MODELS = {  # each one's repository on Hugging Face, and its tokenizer's files there
    "llama3.2-1b": ("meta-llama/Llama-3.2-1B-Instruct", _LLAMA_TOKENIZER),
    "llama3.2-3b": ("meta-llama/Llama-3.2-3B-Instruct", _LLAMA_TOKENIZER),
    "qwen2.5-1.5b": (
        "Qwen/Qwen2.5-1.5B-Instruct",
        {"path": "vocab.json", "merges_file": "merges.txt"},
    ),
}


def runtimes(namespace: str | None) -> list[Manifest]:
    made = [
        runtime(f"{policy}-distributed", policy, _pod(terms.NODE, image), namespace)
        for policy, image in _IMAGES.items()
    ]
    made += (_mpi(framework, namespace) for framework in ("deepspeed", "mlx"))
    made += (_torchtune(model, namespace) for model in _TUNED_MODELS)
    return made


def runtime(
    name: str, policy: str, template: Manifest, namespace: str | None, **job: object
) -> Manifest:
    """A runtime of one role. With None for a namespace it serves the whole cluster."""
    role = _role(terms.NODE, terms.TRAINER, {**job, "template": template})
    return _runtime(name, policy, namespace, {policy: {}}, [role])


def _mpi(framework: str, namespace: str | None) -> Manifest:
    def job(**container: object) -> Manifest:
        image, user = _image(f"{framework}-runtime"), {"runAsUser": _MPI_USER}
        template = _pod(terms.NODE, image, securityContext=user, **container)
        template["spec"]["securityContext"] = {"fsGroup": _MPI_USER}
        return {"template": template}

    sshd = job(
        command=["/usr/sbin/sshd"],
        args=["-De", "-f", f"{_MPI_HOME}/.sshd_config"],
        readinessProbe={"tcpSocket": {"port": _SSH_PORT}, "initialDelaySeconds": 5},
    )
    settings = {
        "mpiImplementation": "OpenMPI",
        "numProcPerNode": 1,
        "runLauncherAsNode": True,
        "sshAuthMountPath": f"{_MPI_HOME}/.ssh",
    }
    launcher = _role(terms.LAUNCHER, terms.TRAINER, job(), {terms.NODE: "Ready"})
    return _runtime(
        f"{framework}-distributed",
        framework,
        namespace,
        {"mpi": settings},
        [_role(terms.NODE, "", sshd), launcher],
        network={"publishNotReadyAddresses": True},
        successPolicy={"operator": "All", "targetReplicatedJobs": [terms.LAUNCHER]},
    )


def _torchtune(model: str, namespace: str | None) -> Manifest:
    def job(name: str, image: str, **container: object) -> Manifest:
        mounts = [{"name": _CLAIM, "mountPath": _WORKSPACE}]
        return {"template": _pod(name, _image(image), volumeMounts=mounts, **container)}

    name, (repository, tokenizer) = f"torchtune-{model}", _TUNED_MODELS[model]
    sources = {"dataset": "tatsu-lab/alpaca", "model": repository}
    roles = []
    for part, step in terms.INITIALIZERS.items():
        env = [{"name": "STORAGE_URI", "value": f"hf://{sources[part]}"}]
        roles.append(_role(step, step, job(step, step, env=env)))
    command = [
        *torchtune.COMMAND,
        f"--rdzv_endpoint=localhost:{terms.PORT}",
        "full_finetune_distributed",
        "--config",
        f"{torchtune.model_of(name)}_full",
        "dataset=torchtune.datasets.instruct_dataset",
        "dataset.source=parquet",
        f"dataset.data_dir={_WORKSPACE}/dataset/data",
        f"output_dir={_WORKSPACE}/output",
        *(f"tokenizer.{key}={_WORKSPACE}/model/{file}" for key, file in tokenizer.items()),
        f"checkpointer.checkpoint_dir={_WORKSPACE}/model",
    ]
    gpus = {"limits": {"nvidia.com/gpu": 2}}
    tuning = job(terms.NODE, "torchtune-trainer", command=command, resources=gpus)
    after = dict.fromkeys(terms.INITIALIZERS.values(), "Complete")
    roles.append(_role(terms.NODE, terms.TRAINER, tuning, after))
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "20Gi"}}}
    claims = [{"templates": [{"metadata": {"name": _CLAIM}, "spec": size}]}]
    return _runtime(name, "torchtune", namespace, {"torch": {}}, roles, volumeClaimPolicies=claims)


def _pod(name: str, image: str, **container: object) -> Manifest:
    return {"spec": {"containers": [{"name": name, "image": image, **container}]}}


def _role(name: str, step: str, job: Manifest, after: Mapping[str, str] | None = None) -> Manifest:
    role: Manifest = {"name": name}
    if after:
        role["dependsOn"] = [{"name": other, "status": state} for other, state in after.items()]
    label = {"metadata": {"labels": {terms.ANCESTOR: step}}} if step else {}
    return {**role, "template": {**label, "spec": job}}


def _runtime(
    name: str,
    framework: str,
    namespace: str | None,
    policy: Manifest,
    roles: Sequence[Manifest],
    **job_set: object,
) -> Manifest:
    place = {"namespace": namespace} if namespace else {}
    return {
        "apiVersion": schemas.TRAIN_JOB.api_version,
        "kind": schemas.CLUSTER_RUNTIME if namespace is None else schemas.OWN_RUNTIME,
        "metadata": {"name": name, **place, "labels": {schemas.FRAMEWORK: framework}},
        "spec": {
            "mlPolicy": {"numNodes": 1, **policy},
            "template": {"spec": {**job_set, "replicatedJobs": roles}},
        },
    }
