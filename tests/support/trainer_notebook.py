"""What a user of `pip install kubeflow` types. It runs under that package's own interpreter.

Arguments: a kubeconfig, a namespace and the trainer's fittings as JSON. It prints a line of JSON
once the job runs, and another when it is over.
"""

import json
import sys
import time

from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import CustomTrainer, TrainerClient, options


def fit_a_line():
    import os
    from time import sleep

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    print(f"rank {rank} joined attempt {os.environ['DRAWBAR_ATTEMPT']}")
    while os.environ["DRAWBAR_ATTEMPT"] == "0":  # until the test kills a rank
        dist.barrier()
        sleep(0.3)
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(60):
        inputs = torch.randn(64, 1)
        optimizer.zero_grad()
        (model(inputs) - (3 * inputs + 1)).square().mean().backward()
        optimizer.step()
    slope, offset = (each.item() for each in model.parameters())
    print(f"rank {rank} of {dist.get_world_size()}: slope {slope:.2f}, offset {offset:.2f}")
    dist.barrier()
    dist.destroy_process_group()


def patch(volumes, mounts, affinity):
    container = options.ContainerPatch(name="node", volume_mounts=mounts)
    pod = options.PodSpecPatch(volumes=volumes, containers=[container], affinity=affinity)
    job = options.JobSpecPatch(template=options.PodTemplatePatch(spec=pod))
    role = options.ReplicatedJobPatch(name="node", template=options.JobTemplatePatch(spec=job))
    job_set = options.JobSetTemplatePatch(spec=options.JobSetSpecPatch(replicated_jobs=[role]))
    return options.RuntimePatch(training_runtime_spec=options.TrainingRuntimeSpecPatch(job_set))


def steps(job):
    return {step.name: step.status for step in job.steps}


def main(kubeconfig, namespace, fittings):
    fittings = json.loads(fittings)
    client = TrainerClient(KubernetesBackendConfig(config_file=kubeconfig, namespace=namespace))
    runtimes = sorted(runtime.name for runtime in client.list_runtimes())
    trainer = CustomTrainer(
        fit_a_line, num_nodes=2, image=fittings.pop("image"), env=fittings.pop("env")
    )
    name = client.train(trainer=trainer, options=[patch(**fittings)])
    job = client.wait_for_job_status(name, {"Running"}, timeout=500, polling_interval=1)
    print(json.dumps({"name": name, "runtimes": runtimes, "steps": steps(job)}), flush=True)

    job = client.wait_for_job_status(name, timeout=500, polling_interval=1)
    for _ in range(60):  # pods' phases and the job's Event follow a moment after its status
        events = [event.reason for event in client.get_job_events(name)]
        if "TrainJobSucceeded" in events and "Running" not in steps(job).values():
            break
        time.sleep(0.5)
        job = client.get_job(name)
    seen = {
        "status": job.status,
        "steps": steps(job),
        "logs": {step: list(client.get_job_logs(name, step=step)) for step in steps(job)},
        "events": events,
        "listed": [each.name for each in client.list_jobs()],
    }
    client.delete_job(name)
    print(json.dumps({**seen, "left": [each.name for each in client.list_jobs()]}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
