"""Makes a new job's manifest from a stored one."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import msgspec

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import api_of
from drawbar.client.connection import Connection
from drawbar.client.jobs import list_names, resource_of
from drawbar.client.submit.create import SUBMISSION
from drawbar.client.submit.script import valid_name
from drawbar.common.text import literal
from drawbar.model import kueue
from drawbar.model.arguments import call_of, is_named, with_changes
from drawbar.model.code import own_command, with_command
from drawbar.model.job import Job
from drawbar.model.kind import Manifest

# What ties a job to the tool or the experiment that made it, and to its admission by Kueue.
_OF_ONE_RUN = re.compile(
    rf"kubectl\.kubernetes\.io/|argocd\.argoproj\.io/|katib\.kubeflow\.org/|{re.escape(SUBMISSION)}"
    rf"|{re.escape(kueue.GROUP)}/(workload$|job-uid|podset$|prebuilt-|(cluster|local)-queue-name)"
)


async def read_manifest(connection: Connection, job: Job) -> Manifest:
    """The job as it would be written to run anew: with no status, owner or suspension."""
    resource = resource_of(job.kind)
    stored = msgspec.json.decode(await connection.client.get(resource, job.namespace, job.name))
    kept = {k: v for k, v in stored["metadata"].items() if k in ("name", "labels", "annotations")}
    head = {"apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": kept}
    manifest: Manifest = _without_marks({**head, "spec": stored.get("spec", {})})
    for path in ("spec.suspend", job.kind.paths.suspend):
        *above, field = path.split(".")
        reduce(lambda inner, key: inner.get(key) or {}, above, manifest).pop(field, None)
    return manifest


def _without_marks(value: Any, field: str = "") -> Any:
    if isinstance(value, list):
        return [_without_marks(each) for each in value if not _is_kueues_patch(each)]
    if not isinstance(value, dict):
        return value
    if field in ("labels", "annotations"):
        return {key: each for key, each in value.items() if not _OF_ONE_RUN.match(key)}
    return {key: _without_marks(each, key) for key, each in value.items()}


def _is_kueues_patch(entry: object) -> bool:
    return isinstance(entry, dict) and str(entry.get("manager")).startswith(kueue.GROUP)


async def series_name(connection: Connection, job: Job) -> str:
    """The name to number: `train` for `train-2`, but not `resnet` for `resnet-50`."""
    stem, _, number = job.name.rpartition("-")
    if number.isdecimal():
        names = await list_names(connection, job.kind) or ()
        if stem in names:
            return valid_name(stem)
    return valid_name(job.name)


def with_arguments(
    manifest: Manifest, job: Job, words: Sequence[str], *, replace: bool
) -> Manifest:
    """Change the arguments of each training container. They arrive as typed."""

    def change(trainer: Manifest, is_idle: bool) -> None:
        if is_idle:
            return
        command = own_command(trainer.get("command") or ())
        if job.runtime_ref and "args" not in trainer and (args := _runtime_args(job, command)):
            trainer["args"] = args
        call = call_of(trainer)
        if call := None if call and replace and call.includes_program else call:
            if words and not (replace or is_named(words[0])):
                raise Uneditable(
                    f"{words[0]!r} is not a flag or KEY=VALUE, so its place is not known; give "
                    "all of the program's arguments, with --replace"
                )
            new = [word.replace("$", call.dollar) for word in words]
            whole = [*call.start, *(new if replace else with_changes(call.written, new))]
        elif replace and words and not words[0].startswith("-"):
            whole, command = list(map(literal, words)), list(words)
        else:
            raise Uneditable(
                f"the arguments of {job.name} are among a launcher's, or inside a shell's script, "
                "its image or its runtime; give the whole command, as in: "
                "--replace -- python train.py --lr 0.1"
            )
        # The words stay in `command` or in `args`, as they were.
        size = min(len(command), len(call.start)) if call and trainer.get("args") else len(whole)
        if command:
            trainer["command"] = with_command(trainer, whole[:size])
        if trainer.pop("args", None) and (whole[size:] or not command):
            trainer["args"] = whole[size:]

    return api_of(job.kind).edit_trainers(manifest, job, change)


def _runtime_args(job: Job, command: Sequence[str]) -> list[str]:
    """The `args` that a runtime puts after the job's own command."""
    trainers = (role.trainer for role in job.roles)
    same = (
        each for each in trainers if command and own_command(each.get("command", ())) == command
    )
    return list(next(same, {}).get("args", ()))
