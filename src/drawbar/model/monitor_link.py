"""What the lifecycle, the operator and the commands must agree on about a job's monitor."""

import hashlib

from drawbar.model.job import Job, Replica
from drawbar.model.pod import Pod


def key_of(job: Job) -> str:
    """What proves membership of the job. Only those who can read the job or its pods know it."""
    return hashlib.sha256(f"monitor key {job.uid}".encode()).hexdigest()[:32]


def digest_of(job: Job) -> str:
    """Tells jobs of one name apart, and says nothing of the key."""
    return hashlib.sha256(f"monitor name {job.uid}".encode()).hexdigest()[:8]


def config_map_of(job: Job) -> str:
    return f"{job.name}-monitor-{digest_of(job)}"


def member_name(replica: Replica) -> str:
    """The replica's name in the monitor's messages."""
    return f"{replica.role.lower()}-{replica.number}"


def control_port(pod: Pod) -> int | None:
    """Where the pod's monitor listens, if the pod was made with one."""
    text = pod.metadata.annotations.monitor_port
    return int(text) if text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16 else None
