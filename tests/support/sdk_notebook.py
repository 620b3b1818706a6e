"""What a user of `kubeflow-training` writes. It runs in the SDK's own environment.

Usage: sdk_notebook.py SCENE KUBECONFIG NAMESPACE ARGUMENTS_AS_JSON. It prints what it saw as JSON.
"""

import json
import sys
import time

from kubeflow.training import TrainingClient, constants, models

PATIENCE = {"wait_timeout": 400, "polling_interval": 1}


def fit_a_line(parameters):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    # One point on each rank: neither could find the line alone.
    x = torch.tensor([-1.0, 1.0])[rank]
    line = torch.zeros(2, requires_grad=True)
    for _ in range(60):
        ((line[0] * x + line[1] - (parameters["slope"] * x + 1)) ** 2).backward()
        dist.all_reduce(line.grad)
        line.data -= 0.1 * line.grad
        line.grad = None
    print(f"rank {rank} of {size}: slope {line[0]:.2f}, offset {line[1]:.2f}")
    dist.destroy_process_group()


def train_a_function(client, image, volumes, mounts, variables):
    client.create_job(
        name="line",
        train_func=fit_a_line,
        parameters={"slope": 3},
        base_image=image,
        num_workers=2,
        num_procs_per_worker=1,
        env_vars=variables,
        volumes=volumes,
        volume_mounts=mounts,
    )
    client.wait_for_job_conditions("line", **PATIENCE)
    master, events = client.get_job_logs("line", verbose=True)
    worker, _ = client.get_job_logs("line", is_master=False, replica_type="worker", replica_index=0)
    return {"master": master, "worker": worker, "events": events, "states": _states(client, "line")}


def manage_an_object(client, image):
    def replicas(count, script):
        container = models.V1Container(name="pytorch", image=image, command=["sh", "-c", script])
        pod = models.V1PodSpec(containers=[container], termination_grace_period_seconds=1)
        template = models.V1PodTemplateSpec(spec=pod)
        return models.KubeflowOrgV1ReplicaSpec(
            replicas=count, restart_policy="Never", template=template
        )

    def create(name, script):
        spec = models.KubeflowOrgV1PyTorchJobSpec(
            run_policy=models.KubeflowOrgV1RunPolicy(),
            pytorch_replica_specs={"Master": replicas(1, script), "Worker": replicas(1, script)},
        )
        head = {"api_version": constants.API_VERSION, "kind": constants.PYTORCHJOB_KIND}
        metadata = models.V1ObjectMeta(name=name)
        client.create_job(models.KubeflowOrgV1PyTorchJob(**head, metadata=metadata, spec=spec))

    create("long", "sleep 600")
    create("broken", "exit 3")
    client.wait_for_job_conditions("long", expected_conditions={"Running"}, **PATIENCE)
    seen = {"running": _states(client, "long"), "pods": sorted(client.get_job_pod_names("long"))}
    try:
        client.wait_for_job_conditions("broken", **PATIENCE)
    except RuntimeError as error:
        seen["failure"] = str(error)
    seen["listed"] = sorted(job.metadata.name for job in client.list_jobs())

    job = client.get_job("long")
    job.spec.run_policy.suspend = True
    job.metadata.resource_version = None  # or a status written meanwhile would be a conflict
    client.update_job(job, "long")
    _until(lambda: not client.get_job_pod_names("long"))
    seen["suspended"] = client.get_job_conditions("long")[-1].type

    for name in ("long", "broken"):
        client.delete_job(name)
    _until(lambda: not client.get_job_pod_names("broken"))
    return {**seen, "left": [job.metadata.name for job in client.list_jobs()]}


def list_every_kind(client):
    return {
        kind: {
            job.metadata.name: [condition.type for condition in job.status.conditions]
            for job in client.list_jobs(job_kind=kind)
        }
        for kind in constants.JOB_PARAMETERS
    }


def _states(client, name):
    states = ("created", "running", "restarting", "succeeded", "failed")
    return [state for state in states if getattr(client, f"is_job_{state}")(name)]


def _until(is_true):
    deadline = time.monotonic() + PATIENCE["wait_timeout"]
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.3)


if __name__ == "__main__":
    scene, kubeconfig, namespace, arguments = sys.argv[1:]
    client = TrainingClient(config_file=kubeconfig, namespace=namespace)
    print(json.dumps(globals()[scene](client, **json.loads(arguments))))
