"""Works out how PyTorch is started from a role's command line, where that is possible."""

import math
import re

from drawbar.common.quantities import parse_quantity
from drawbar.model.job import Job, Role
from drawbar.model.resources import pod_amounts

_INTERPRETER = r"python[0-9.]*"
LAUNCHER = rf"{_INTERPRETER}|torchrun"  # the name of a program that runs a training script
_TORCHRUN = re.compile(r"\btorchrun\b|torch\.distributed\.(?:run|launch)\b")
_OTHER_LAUNCHER = re.compile(
    r"accelerate[ .](?:commands\.)?launch|(?<![\w-])(?:deepspeed(?: |\.launcher)|tune run\b)"
)
_PYTHON = re.compile(rf"(?:^|[\s/]){_INTERPRETER} (?:-u )?(?:[^\s-]\S*\.py\b|-m (?!pip\b)\w)")
_SHELL_SCRIPT = re.compile(r"\.(?:ba)?sh\b")
_COMMAND_BY_PATH = re.compile(r"(?:&&|;|(?<!\\)\n)[ \t]*(?:exec )?\.?/")


def is_named(role: Role) -> bool:
    return bool(_TORCHRUN.search(role.command_line))


def names_launcher(role: Role) -> bool:
    """Whether it names torchrun, or another program that starts a process for each rank."""
    return is_named(role) or bool(_OTHER_LAUNCHER.search(role.command_line))


def runs_plain_python(role: Role) -> bool:
    """Whether it surely uses no launcher. A shell script or an entry point might call one."""
    line = role.command_line
    ends = [python.end() for python in _PYTHON.finditer(line)]
    if not ends or names_launcher(role):
        return False
    return not (_SHELL_SCRIPT.search(line, ends[0]) or _COMMAND_BY_PATH.search(line, ends[-1]))


def flags(role: Role) -> dict[str, tuple[str, str]]:
    """Each flag before the script, by its name with hyphens: as it is typed, and its value."""
    launcher = _TORCHRUN.search(role.command_line)
    rest = role.command_line[launcher.end() :] if launcher else ""
    rest = re.split(r"\.py\b|\s(?:-m|--module)\s", rest, maxsplit=1)[0]
    found = re.findall(r"\s(--[\w-]+)(?:[= ]+(?!-)(\S+))?", rest)
    return {flag[2:].replace("_", "-"): (flag, value.strip("'\"")) for flag, value in found}


def world_size(job: Job) -> int:
    """WORLD_SIZE, the same in every pod. Kubeflow counts processes, by `spec.nprocPerNode` alone.

    RANK counts pods, so under plain python that would wait for ranks that nobody has. With no
    Master Kubeflow sets no size, and processes count only where a launcher is seen to start them.
    """
    processes = job.options.get("nprocPerNode", "")
    if job.count("Master"):
        is_launched = not all(map(runs_plain_python, job.roles))
    else:
        is_launched = any(map(names_launcher, job.roles))
    return job.size * (int(processes) if is_launched and processes.isdecimal() else 1)


def asked_processes(job: Job) -> str:
    """A PyTorchJob's processes per node, from either field; empty if it sets none."""
    elastic = job.options.get("elasticPolicy", {})
    return str(job.options.get("nprocPerNode") or elastic.get("nProcPerNode", ""))


def may_have_devices(role: Role) -> bool:
    """Whether the trainer may see an accelerator, by any of the ways that clusters give one."""
    pod, variables = role.pod_spec, (entry["name"] for entry in role.trainer.get("env", ()))
    return bool(
        any(
            "/" in name and amount
            for name, amount in pod_amounts({"containers": [role.trainer]}).items()
        )
        or pod.get("resourceClaims")
        or pod.get("runtimeClassName")
        or role.trainer.get("securityContext", {}).get("privileged")
        or any(name.endswith("_VISIBLE_DEVICES") for name in variables)
    )


def cpu_limit(role: Role) -> int:
    """The trainer's CPU limit, or else its pod's, rounded up; 0 if there is none."""
    for holder in (role.trainer, role.pod_spec):
        match holder:  # a stored job's pod-level resources may have any shape
            case {"resources": {"limits": {"cpu": cpu}}} if parse_quantity(cpu) > 0:
                return math.ceil(parse_quantity(cpu))
    return 0


def counts_cpus(role: Role, processes: str) -> bool:
    """Whether torchrun would start a process for each core, which it counts on the whole node."""
    return processes == "cpu" or (processes == "auto" and not may_have_devices(role))
