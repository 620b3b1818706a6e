"""Warnings about launchers whose replicas would never meet."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.text import counted
from drawbar.frameworks.base import Variable
from drawbar.frameworks.lint import own_variables, unset_variables, use_instead, word_path
from drawbar.frameworks.pytorch import torchrun
from drawbar.model.job import Job, Role
from drawbar.model.shell import commands_of

_HOSTFILE = "/job/hostfile"  # where deepspeed looks if it is given none
# Or a variable that could hold such a flag.
_HOST_FLAG = re.compile(r"(?:^| )(?:-H|--hostfile|--no_ssh\b|\$\S*(?:ARG|OPT|FLAG|HOST))")
# How torchrun, accelerate and deepspeed are told the number of machines.
_NODES_FLAG = re.compile(r"(--(?:nnodes|num[_-]machines|num[_-]nodes))[= ]+[\"']?([^\s\"';]+)")
_REFERENCE = re.compile(r"\$[({]?(\w+)(?::?-\w*)?[)}]?")
_REPLICA_NAME = re.compile(r"([a-z0-9-]+-(?:master|worker|node-0)-[0-9]+)(?:[.:].*)?")


def lone_deepspeed(job: Job, role: Role) -> Iterator[Diagnostic]:
    """The deepspeed launcher reads no variables: with no hostfile, it sees one machine."""
    mounts = (mount["mountPath"] for mount in role.trainer.get("volumeMounts", ()))
    is_mounted = any(map(PurePosixPath(_HOSTFILE).is_relative_to, mounts))
    if job.size < 2 or is_mounted or _HOSTFILE in role.command_line:
        return
    for command in commands_of(role.trainer):
        own = re.split(r"\.py\b|--module\b", " ".join(command.call[1:]), maxsplit=1)[0]
        if command.program == "deepspeed" and not _HOST_FLAG.search(own):
            yield Diagnostic(
                word_path(role, "deepspeed"),
                f"deepspeed with no hostfile makes each of the {job.size} replicas train on its "
                "own; start the script with torchrun, which DeepSpeed also runs under",
            )
            return


def variable_mistakes(job: Job, role: Role, ours: Mapping[str, Variable]) -> Iterator[Diagnostic]:
    """Launcher flags that are filled from the wrong variable."""
    if not torchrun.names_launcher(role):
        return
    for flag, value in torchrun.flags(role).values():
        for name in unset_variables(role.trainer, value, ours):
            message = f"{flag} reads {name}, which this job does not set; {use_instead(name, ours)}"
            yield Diagnostic(word_path(role, flag), message)
    size = ours.get("WORLD_SIZE")
    if not size or size.value == job.size or "WORLD_SIZE=" in role.command_line:
        return
    if not size.forced and "WORLD_SIZE" in own_variables(role):
        return
    for flag, value in _NODES_FLAG.findall(role.command_line):
        if _source(role, value) == "WORLD_SIZE":
            yield Diagnostic(
                word_path(role, flag),
                f"{flag}={value} waits for {size.value} nodes, as WORLD_SIZE counts processes, "
                f"and the job has {counted(job.size, 'replica')}; use PET_NNODES",
            )


def _source(role: Role, value: str) -> str:
    """The variable that a value is a copy of, directly or through one of the user's own."""
    if not (reference := _REFERENCE.fullmatch(value)):
        return ""
    name = reference[1]
    values = [each.get("value", "") for each in role.trainer.get("env", ()) if each["name"] == name]
    values += re.findall(rf"(?<![\w-]){name}=[\"']?([^\s\"';]*)", role.command_line)
    copied = _REFERENCE.fullmatch(values[-1]) if values else None
    return copied[1] if copied else name


def foreign_address(job: Job, role: Role) -> Iterator[Diagnostic]:
    """An address left over from another job, as when a manifest is copied and renamed."""
    flags = torchrun.flags(role)
    if "etcd" in role.command_line:
        return
    for flag, value in (flags[name] for name in ("master-addr", "rdzv-endpoint") if name in flags):
        named = _REPLICA_NAME.fullmatch(value)
        members = (replica for each in job.roles for replica in each.members)
        if named and named[1] not in map(job.pod_name, members):
            yield Diagnostic(
                word_path(role, flag),
                f"{flag}={value} is not one of this job's replicas; remove it, as the job tells "
                "torchrun",
            )
