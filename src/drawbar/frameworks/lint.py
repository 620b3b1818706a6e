"""Warnings about a valid job that apply to any framework, and helpers for each one's own."""

import re
from collections.abc import Iterator, Mapping

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.text import listed
from drawbar.frameworks.base import Framework, Peers, Variable
from drawbar.model.env_sources import CONFIG_MAP, SECRET, supplied
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.shell import command_words
from drawbar.model.site import Site

RANK_VARIABLES = ("RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def last_variables(framework: Framework, job: Job, role: Role) -> dict[str, Variable]:
    """The variables of the role's last replica, by name."""
    last = Replica(role.name, role.replicas - 1)
    return {each.name: each for each in framework.variables(job, last, Peers(job, Site()))}


def overridden_variables(role: Role, ours: Mapping[str, Variable]) -> Iterator[Diagnostic]:
    for index, entry in enumerate(role.trainer.get("env", ())):
        variable = ours.get(entry["name"])
        if variable and variable.forced and entry.get("value") != str(variable.value):
            yield Diagnostic(
                f"{role.trainer_path}.env[{index}]",
                f"{variable.name} is set for each replica, which overrides this value; remove it",
            )


def unset_in_init_containers(role: Role, ours: Mapping[str, Variable]) -> Iterator[Diagnostic]:
    for index, container in enumerate(role.pod_spec.get("initContainers", ())):
        # An init container may be writing a script, whose variables are read later.
        text = " ".join(word for word, _ in command_words(container))
        text = re.sub(r"(?s)<<.*|'[^']*'|\\\$", "", text)
        for name in unset_variables(container, text, ours):
            yield Diagnostic(
                f"{role.path}.template.spec.initContainers[{index}]",
                f"reads {name}, which this job does not set; {use_instead(name, ours)}",
            )


def unset_variables(container: Manifest, text: str, ours: Mapping[str, Variable]) -> list[str]:
    """The usual rank variables that `text` reads with no default, and that nothing sets."""
    whole = " ".join(word for word, _ in command_words(container))
    if container.get("envFrom") or re.search(r"(?:^|[\s;&])(?:source|\.|eval) ", whole):
        return []
    given = {entry["name"] for entry in container.get("env", ())} | ours.keys()
    return [
        name
        for name in RANK_VARIABLES
        if re.search(rf"\$(?:{name}\b|\({name}\)|\{{{name}\}})", text)
        and name not in given
        and not re.search(rf"\b{name}=", whole)
    ]


def use_instead(name: str, ours: Mapping[str, Variable]) -> str:
    similar = {"RANK": "PET_NODE_RANK", "WORLD_SIZE": "PET_NNODES"}.get(name, f"PET_{name}")
    return f"use {similar}" if similar in ours else "set it in `env`, or do without it"


def word_path(role: Role, text: str) -> str:
    """The path of the word of the command line that holds this text."""
    for field in ("command", "args"):
        for index, word in enumerate(role.trainer.get(field, ())):
            if text in word:
                return f"{role.trainer_path}.{field}[{index}]"
    return role.trainer_path


def own_variables(role: Role) -> set[str]:
    return {entry["name"] for entry in role.trainer.get("env", ())}


def hidden_env_sources(job: Job, role: Role, ours: Mapping[str, Variable]) -> Iterator[Diagnostic]:
    """Values from `envFrom` that apply on Kubeflow, and that Drawbar overrides."""
    path = f"{role.trainer_path}.envFrom"
    secret, plain = (supplied(job, role.trainer, kind) for kind in (SECRET, CONFIG_MAP))
    added = [v for v in ours.values() if v.drawbar_only and v.name not in own_variables(role)]
    if names := [v.name for v in added if v.forced and v.name in secret | plain]:
        yield Diagnostic(path, f"sets {listed(names, 6)}, which Drawbar overrides; leave that out")
    if names := [v.name for v in added if not v.forced and v.name in secret - plain]:
        yield Diagnostic(
            path,
            f"takes {listed(names, 6)} from a Secret, which Drawbar cannot read, so its own "
            "default wins where Kubeflow has none; use `env` with a secretKeyRef, or a ConfigMap",
        )


def empty_roles(job: Job, variable: str) -> Iterator[Diagnostic]:
    for path in job.empty_roles:
        yield Diagnostic(
            f"{path}.replicas",
            f"is 0, so {variable} leaves the role out, where Kubeflow gives it an empty list; "
            "remove the role, and see that the program does without it",
        )
