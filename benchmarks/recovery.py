"""What a fault costs a job of three real pods, restarted in place and as a group.

    sudo .venv/bin/python -m benchmarks.recovery [--only start|training] [--faults 4]

start     A rank dies, and its peers hang. The time is until every rank's program has begun again.
training  A checkpointing DDP job is killed and hung in turn, once a minute. The time is between
          two steps, less the imports and the hang time-out.

Pods have the default grace period of 30 s, and times are those of their log lines. The exit status
is 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from drawbar.lifecycle.policies.in_place import AT_ONCE_SECONDS
from tests.support.cluster.cluster import Cluster
from tests.support.cluster.fitting import fit
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.submitted import Submitted, shell_job
from tests.support.environments import environment
from tests.support.jobs import role

TARGET_SECONDS = {"start": 2, "training": 7}
RANKS = ("master-0", "worker-0", "worker-1")
HANG_TIMEOUT_SECONDS = 20

PROLOGUE = """
import os, signal, time
def say(word):
    print(word, os.environ["DRAWBAR_ATTEMPT"], flush=True)
def obey():
    if os.path.exists("/tmp/KILL") or os.path.exists("/tmp/STOP"):
        name = "KILL" if os.path.exists("/tmp/KILL") else "STOP"
        os.remove(f"/tmp/{name}")
        say("fault")
        os.kill(os.getpid(), getattr(signal, f"SIG{name}"))
say("began")
"""
PROGRAMS = {
    "start": """
say("ready")
while True:
    obey()
    time.sleep(0.05)
""",
    "training": """
import torch, torch._dynamo, torch.distributed as dist
say("imported")
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if os.path.exists("/checkpoints/model"):
    model.load_state_dict(torch.load("/checkpoints/model"))
is_first = True
while True:
    optimizer.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "/checkpoints/partial")
        os.replace("/checkpoints/partial", "/checkpoints/model")
    if is_first:
        say("ready")
    is_first = False
    obey()
    time.sleep(0.1)
""",
}


def submit(cluster, program, restart, checkpoints):
    namespace = cluster.create_namespace()
    command, pod = (
        ["python", "-c", PROLOGUE + PROGRAMS[program]],
        {"terminationGracePeriodSeconds": 30},
    )
    master, workers = (role(count, "OnFailure", pod=pod, command=command) for count in (1, 2))
    settings, more = {"restart": restart}, {}
    if program == "training":
        settings["hang-timeout"] = f"{HANG_TIMEOUT_SECONDS}s"
        more = {"environment": environment("torch"), "writable": {"/checkpoints": checkpoints}}
    manifest = shell_job(master, workers, settings=settings)
    return Submitted(cluster, namespace, fit(cluster, namespace, manifest, spread=True, **more))


def stamps(job, rank, attempt, last):
    """When the container runtime saw each word of this attempt, once it has seen the last."""

    def read():
        log = job.cluster.get(
            f"/api/v1/namespaces/{job.namespace}/pods/job-{rank}/log?timestamps=true"
        )
        lines = (line.split() for line in log.splitlines())
        own = (words for words in lines if words[2:] == [str(attempt)])
        found = {word: datetime.fromisoformat(stamp).timestamp() for stamp, word, _ in own}
        return last in found and found

    return job.until(read)


def lost_seconds(job, attempt, victim, fault):
    job.kubectl("exec", f"job-{victim}", "--", "touch", f"/tmp/{fault}", check=False)
    struck = stamps(job, victim, attempt, "fault")["fault"]
    time.sleep(3)  # so that reading the logs does not slow a restart in place
    ranks = [stamps(job, rank, attempt + 1, "ready") for rank in RANKS]
    last = max(ranks, key=lambda rank: rank.get("imported", 0))
    importing = last.get("imported", last["began"]) - last["began"]
    waiting = HANG_TIMEOUT_SECONDS if fault == "STOP" else 0
    return max(rank["ready"] for rank in ranks) - struck - importing - waiting


def measure(cluster, program, restart, count):
    """The seconds lost to each fault."""
    with tempfile.TemporaryDirectory() as checkpoints:
        job = submit(cluster, program, restart, Path(checkpoints))
        for rank in RANKS:
            stamps(job, rank, 0, "ready")
        lost, due = [], time.monotonic() + 15
        for attempt in range(count):
            # The pods take turns, or the job would be moved off the node that they share.
            victim = RANKS[1 + attempt % 2]
            fault = "STOP" if program == "training" and attempt % 2 else "KILL"
            time.sleep(max(0, due - time.monotonic()))
            due = time.monotonic() + (60 if program == "training" else 0)
            lost.append(lost_seconds(job, attempt, victim, fault))
            due = max(due, time.monotonic() + AT_ONCE_SECONDS * (restart == "in-place") + 5)
            print(f"{program}, {restart}, SIG{fault}: {lost[-1]:.2f} s", flush=True)
        cluster.delete_namespace(job.namespace)
        job.until(lambda: not job.pods())
    return lost


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PROGRAMS)
    parser.add_argument("--faults", type=int, default=4, help="for each job (default: 4)")
    args = parser.parse_args()
    if args.faults < 1:
        parser.error(f"--faults: got {args.faults}, must be at least 1")
    if reason := why_no_cluster():
        parser.error(reason)

    are_met = []
    with Cluster() as cluster:
        install_drawbar(cluster)
        for program in [args.only] if args.only else PROGRAMS:
            in_place, group = (
                statistics.mean(measure(cluster, program, restart, args.faults))
                for restart in ("in-place", "group")
            )
            are_met.append(in_place < TARGET_SECONDS[program])
            print(
                f"{program}: {in_place:.2f} s in place, and {group:.2f} s as a group: "
                f"{in_place / group:.2f} times. Target: under {TARGET_SECONDS[program]} s, "
                f"{'met' if are_met[-1] else 'missed'}. "
                f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.",
                flush=True,
            )
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
