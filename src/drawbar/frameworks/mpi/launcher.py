"""What an MPIJob says of its Launcher: its ranks, its account, and whether it is elastic."""

import math
import re

from drawbar.frameworks.mpi import files
from drawbar.model.job import Job
from drawbar.model.kind import Manifest

_FEWEST_RANKS = re.compile(r"--min-(?:np|num-proc)[ =]+([0-9]{1,9})\b")


def slots(job: Job) -> int:
    return int(job.options.get("slotsPerWorker", 1))


def launcher_computes(job: Job) -> bool:
    """Whether it runs ranks too. In `v1`, any limit whose name has `gpu` in it means so."""
    if "runLauncherAsWorker" in job.options:
        return bool(job.options["runLauncherAsWorker"])
    containers = _pod_spec(job).get("containers", ())
    limits = (each.get("resources", {}).get("limits", {}) for each in containers)
    return any("gpu" in name for each in limits for name in each)


def named_account(job: Job) -> str:
    spec = _pod_spec(job)
    name = spec.get("serviceAccountName") or spec.get("serviceAccount")
    return name if isinstance(name, str) else ""


def fewest_workers(job: Job) -> int | None:
    """As many as hold Horovod's `--min-np` ranks, or None unless the job is elastic.

    No field marks a job as elastic, so it is one if the Launcher uses the discovery script.
    """
    if not (job.count("Launcher") and job.count("Worker")):
        return None
    role = job.role("Launcher")
    values = (str(entry.get("value")) for entry in role.trainer.get("env", ()))
    if not any(files.DISCOVERY in text for text in (role.command_line, *values)):
        return None
    ranks = _FEWEST_RANKS.search(role.command_line)
    hosts = math.ceil(int(ranks[1]) / max(slots(job), 1)) if ranks else 1
    return max(1, hosts - launcher_computes(job))


def _pod_spec(job: Job) -> Manifest:
    return job.role("Launcher").pod_spec if job.count("Launcher") else {}
