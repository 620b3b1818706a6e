"""Builds a job from the FILE and the flags of `run` or `submit`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import read_job
from drawbar.cli.errors import read_flag, stop, stop_on
from drawbar.cli.inputs import load_beside, load_one_job
from drawbar.cli.options import ChangeFlags, JobFlags, ScriptFlags
from drawbar.cli.script_from_args import OBJECT_NAME, is_script, read_script
from drawbar.client.submit.requirements import BadRequirements, Requirements, read_requirements
from drawbar.client.submit.script import Script, script_job, valid_name
from drawbar.common.durations import parse_duration
from drawbar.common.merge import merged
from drawbar.frameworks.pytorch.torchrun import LAUNCHER
from drawbar.manifests.editing import patch_of, with_overrides
from drawbar.manifests.pod_lint import pod_errors
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.kueue import QUEUE_LABEL
from drawbar.model.settings import PREFIX, Settings, with_setting

_LAUNCHER = re.compile(rf"{LAUNCHER}|(ba)?sh")
_LONGEST_NAME = 63
_LONGEST_LIMIT_SECONDS = 2**31 - 1
_LABEL_PART = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL = re.compile(rf"((?:{OBJECT_NAME}/)?{_LABEL_PART})=({_LABEL_PART}|)")
# The flag that fills a field, by the end of the field's path.
_FLAGS = {
    "metadata.name": "--name",
    ".image": "--image",
    ".replicas": "--nodes",
    "nprocPerNode": "--processes",
    "backoffLimit": "--retries",
    "queue-name": "--queue",
}


@dataclass(frozen=True, kw_only=True)
class BuiltJob:
    manifest: Manifest
    job: Job
    folder: Path  # the working directory here
    script: Script | None = None
    requirements: Requirements | None = None
    others: Sequence[Manifest] = ()


def split_words(file: str, words: list[str], flags: JobFlags) -> tuple[list[str], list[str]]:
    """Split the arguments into files and the words after them.

    After a manifest, words replace its command, so a typo would start a job that cannot run.
    """
    files, rest = [file], list(words)
    is_launcher = _LAUNCHER.fullmatch(file) and (flags.module or not is_script(file))
    if words and is_launcher and not os.path.exists(file):  # noqa: PTH110
        stop(f"FILE is the script itself; leave out `{file}` and its flags")
    if not words or flags.module or is_script(file):
        return files, words
    while rest and rest[0].lower().endswith((".yaml", ".yml", ".json")):
        if rest[0] in files or not os.path.exists(rest[0]):  # noqa: PTH110
            remedy = "correct it, or give one FILE at a time"
            stop(f"{rest[0]} follows {file}, and is not another file; {remedy}")
        files.append(rest.pop(0))
    if rest and rest[0].startswith("-"):
        stop(
            "what follows -- replaces a manifest's whole command; begin it with the program, "
            f"as in -- python train.py {rest[0].partition('=')[0]}"
        )
    return files, rest


def build(
    files: Sequence[str],
    words: Sequence[str],
    flags: JobFlags,
    variables: Mapping[str, str],
    *,
    finds_gpus: bool | None = None,
) -> BuiltJob:
    """Build and validate the job. `files` is one script, or manifests that hold one job.

    `finds_gpus` is for a local run, where the machine decides that and not --gpus.
    """
    file, code = files[0], flags.code
    require_utf8(file, *words, *variables, *variables.values())
    if code and not os.path.isdir(code):  # noqa: PTH112
        stop(f"--code: {code} is not a folder; name the folder that has your code")
    if file.lower().endswith(".ipynb"):
        stop(f"{file} is a notebook; make it a script with `jupyter nbconvert --to script`")
    script: Script | None = None
    if flags.module or is_script(file):
        folder, script = read_script(file, words, flags)
        manifest = script_job(script, finds_gpus)
        others = load_beside(flags.with_files or ())
    else:
        loaded = load_one_job(*files, beside=flags.with_files or ())
        for flag in (f.name for f in fields(ScriptFlags) if getattr(flags, f.name) is not None):
            other = ", or for a local run use --workers" if flag == "nodes" else ""
            typed = flag.replace("_", "-")
            stop(f"--{typed} is for a script, and {file} is a manifest; set it there{other}")
        manifest, others = loaded.manifest, loaded.others
        folder = code.absolute() if code else loaded.folder
    manifest, job = with_flags(manifest, others, flags, variables, () if script else words)
    with stop_on(BadRequirements):
        listed = read_requirements(flags.requirements, folder) if flags.requirements else None
    return BuiltJob(
        manifest=manifest, job=job, folder=folder, script=script, others=others, requirements=listed
    )


def require_utf8(*words: str) -> None:
    if re.search("[\ud800-\udfff]", "".join(words)):
        stop("an argument or variable is not UTF-8, as a job's text must be; retype it")


def with_flags(
    manifest: Manifest,
    others: Sequence[Manifest],
    flags: ChangeFlags,
    variables: Mapping[str, str],
    command: Sequence[str] = (),
) -> tuple[Manifest, Job]:
    """Change the manifest as the flags say, and validate the job."""
    image, queue = flags.image, flags.queue
    if flags.name is not None:
        manifest = _renamed(manifest, others, flags.name)
    labels = dict(map(_label, flags.label or ()))
    if queue is not None:
        if not re.fullmatch(OBJECT_NAME, queue):
            stop(f"--queue: got {queue!r}; give a name from `kubectl get localqueues`")
        labels[QUEUE_LABEL] = queue
    if labels:
        manifest = merged(manifest, {"metadata": {"labels": labels}})
    for name, text in (("hang-timeout", flags.hang_timeout), ("restart", flags.restart)):
        if text is not None:
            read_flag(name, partial(with_setting, Settings(), name), text)
            manifest = merged(manifest, {"metadata": {"annotations": {f"{PREFIX}{name}": text}}})
    job = _read_valid(manifest, others)
    if flags.time_limit is not None:
        manifest = merged(manifest, patch_of(job.kind.paths.deadline, _seconds(flags.time_limit)))
    with stop_on(Uneditable):
        manifest = with_overrides(manifest, job, variables=variables, image=image, command=command)
    job = _read_valid(manifest, others)
    for problem in pod_errors(job):
        if {"--image": image, "--queue": queue}.get(_flag_of_field(problem.path) or ""):
            stop(f"{_flag_of_field(problem.path)}: {problem.message}")
    return manifest, job


def _label(text: str) -> tuple[str, str]:
    if not (match := _LABEL.fullmatch(text)):
        stop(
            f"--label: got {text!r}; write KEY=VALUE, as in sweep=lr. Each has up to 63 letters, "
            "digits, '-', '_' and '.', and begins and ends with a letter or a digit"
        )
    return match[1], match[2]


def _seconds(limit: str) -> int:
    try:
        seconds = parse_duration(limit)
    except ValueError as error:
        stop(f"--time-limit: got {limit!r}; {error}")
    if not 0 < seconds <= _LONGEST_LIMIT_SECONDS:
        stop(f"--time-limit: got {limit!r}; give from 1s to 68 years, or leave the flag out")
    return math.ceil(seconds)


def read_variables(texts: Sequence[str] | None) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (text.partition("=") for text in texts or ()):
        if not name:
            stop("--env: the name is missing; write NAME=VALUE")
        if not has_value and name not in os.environ:
            stop(f"--env: {name} is not set in your shell; export it, or write {name}=VALUE")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _flag_of_field(path: str) -> str | None:
    return next((flag for end, flag in _FLAGS.items() if path.rstrip("\"']").endswith(end)), None)


def _read_valid(manifest: Manifest, others: Sequence[Manifest]) -> Job:
    job = read_job(manifest, others)
    for problem in job.problems:
        stop(f"{_flag_of_field(problem.path) or problem.path}: {problem.message}")
    return job


def _renamed(manifest: Manifest, others: Sequence[Manifest], name: str) -> Manifest:
    """Rename the job. An invalid name is refused, with the closest valid one as a suggestion."""

    def named(text: str) -> Manifest:
        return merged(manifest, {"metadata": {"name": text}})

    def fits(text: str) -> bool:
        return all(each.path != "metadata.name" for each in read_job(named(text), others).problems)

    if not fits(name):
        choices = (valid_name(name, size) for size in range(_LONGEST_NAME, 0, -1))
        better = next(filter(fits, choices), valid_name(name))
        if name and valid_name(name, len(name)) == name:
            stop(f"--name: gives the pod name too many characters; try --name {better}")
        stop(
            f"--name: got {name!r}; a name has only a-z, 0-9 and '-', starts with a letter and "
            f"does not end with '-'; try --name {better}"
        )
    return named(name)
