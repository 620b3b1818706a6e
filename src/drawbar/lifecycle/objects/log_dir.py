"""Where the monitor writes a job's whole output under `drawbar/log-dir`, and when it cannot."""

from collections.abc import Iterator

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.text import listed
from drawbar.frameworks.base import Framework
from drawbar.lifecycle.objects.monitor_command import can_wrap
from drawbar.model.job import Job, Role
from drawbar.model.settings import LOG_DIR, Settings
from drawbar.model.volumes import lasting_mount, mounts_of, normal_path


def log_folder(job: Job, role: Role, settings: Settings) -> str:
    """The job's own folder, or "" if the role has no volume there that it can write."""
    path = settings.log_dir
    mount = path and lasting_mount(mounts_of(role.pod_spec, role.trainer), normal_path(path))
    return str(normal_path(path) / job.name) if mount and not mount.is_read_only else ""


def log_dir_faults(job: Job, framework: Framework, settings: Settings) -> Iterator[Diagnostic]:
    """Why a job that asks for it would not get it. The operator's default needs no fit."""
    if not (settings.log_dir and LOG_DIR in job.annotations and job.roles) or job.problems:
        return
    policy, needs = framework.policy(job), "the monitor writes these logs, and"
    roles = [role for role in job.roles if policy.of(role.name).trains]
    if not settings.monitor:
        fault = f'{needs} it is off; set drawbar/monitor: "true"'
    elif policy.has_remote_ranks:
        fault = f"{needs} an MPI job with Workers has none; pipe mpirun's output through tee"
    elif unfit := [role.name for role in roles if not can_wrap(role.trainer)]:
        fault = f"{needs} it cannot start {listed(unfit)}; give the container a `command`"
    elif bare := [role.name for role in roles if not log_folder(job, role, settings)]:
        fault = (
            f"{settings.log_dir} is not on a volume that {listed(bare)} can write and that "
            "outlasts its pods; mount a claim there, which a script does with --volume CLAIM:/PATH"
        )
    else:
        return
    yield Diagnostic(f"metadata.annotations[{LOG_DIR}]", fault)
