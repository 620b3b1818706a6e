"""What a job runs, and how far it has come, for its page."""

import shlex
from collections.abc import Sequence
from typing import Any

from drawbar.common.text import head
from drawbar.model import progress as model
from drawbar.model.job import Job, Role
from drawbar.model.pod import Pod
from drawbar.model.status import Progress

_COMMAND_BYTES = 8000


def roles_of(job: Job) -> list[dict[str, Any]]:
    """Roles that run the same share an entry. Variables are left out, as they may hold secrets."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for role in job.roles:
        what = str(role.trainer.get("image") or ""), _command(role), _resources(role)
        alike.setdefault(what, []).append(f"{role.replicas} {role.name}")
    return [
        {"who": ", ".join(who), "image": image, "command": command, "resources": resources}
        for (image, command, resources), who in alike.items()
    ]


def _command(role: Role) -> str:
    command, args = role.trainer.get("command") or (), role.trainer.get("args") or ()
    words = shlex.join(map(str, (*command, *args)))
    return head(words if command else f"(the image's entry point) {words}", _COMMAND_BYTES).strip()


def _resources(role: Role) -> str:
    resources = role.trainer.get("resources") or {}
    requests, limits = resources.get("requests") or {}, resources.get("limits") or {}

    def amount(name: str) -> str:
        least, most = (str(side.get(name, "")) for side in (requests, limits))
        return f"{least} to {most}" if least and most and least != most else least or most

    return ", ".join(f"{name} {amount(name)}" for name in {**requests, **limits})


def other_containers(job: Job, pods: Sequence[Pod]) -> list[str]:
    """By the pods, as an injected sidecar is in no template."""
    names = {c.name for pod in pods for c in pod.spec.containers}
    names |= {c.name for pod in pods for c in pod.spec.init_containers}
    return sorted(names - {role.container for role in job.roles})


def progress_of(job: Job, progress: Progress) -> dict[str, Any]:
    """`series` has for each metric its points: the attempt, time, step and value."""
    points, loss = model.read_history(progress.history), model.loss_name(progress.metrics)
    names = sorted({name for p in points for name in p.values}, key=lambda n: (n != loss, n))
    return {
        "done": model.done_text(progress),
        "percent": progress.percent,
        "left": model.left_text(progress),
        "inEpoch": progress.in_epoch,
        "step": progress.step,
        "totalSteps": progress.total_steps,
        "time": progress.time.timestamp(),
        "latest": list(model.plotted(progress.metrics).items()),
        "series": [
            (
                name,
                [
                    (p.attempt, job.created + p.second, p.step, model.number(p.values[name]))
                    for p in points
                    if name in p.values
                ],
            )
            for name in names
        ],
    }
