"""The changes that commands make to a job's manifest."""

from collections.abc import Mapping, Sequence

from drawbar.apis.registry import api_of
from drawbar.common.text import literal
from drawbar.model.code import with_command
from drawbar.model.job import Job
from drawbar.model.kind import Kind, Manifest, metadata_of

_MAX_PREFIX = 58  # the API server cuts `generateName` to this, then adds five characters


def with_name(manifest: Manifest, suffix: str) -> Manifest:
    """The manifest with a name made from `generateName`, if it has none of its own."""
    metadata = metadata_of(manifest)
    prefix = metadata.get("generateName")
    if metadata.get("name") or not (prefix and isinstance(prefix, str)):
        return manifest
    return {**manifest, "metadata": {**metadata, "name": prefix[:_MAX_PREFIX] + suffix}}


def suspension(kind: Kind, *, is_suspended: bool) -> Manifest:
    """The merge patch that suspends or resumes a job."""
    return patch_of(kind.paths.suspend, is_suspended)


def patch_of(path: str, value: object) -> Manifest:
    """The merge patch that sets the field at a dotted path."""
    *above, field = path.split(".")
    patch: Manifest = {field: value}
    for key in reversed(above):
        patch = {key: patch}
    return patch


def with_overrides(
    manifest: Manifest,
    job: Job,
    *,
    variables: Mapping[str, str],
    image: str | None = None,
    command: Sequence[str] = (),
) -> Manifest:
    def change(trainer: Manifest, is_idle: bool) -> None:
        if image:
            trainer["image"] = image
        if command and not is_idle:
            # As in a local run: `$(RANK)` works, and a shell's `$$` reaches the shell as typed.
            trainer["command"] = with_command(trainer, [w.replace("$$", "$$$$") for w in command])
            trainer.pop("args", None)
        if variables:
            others = [entry for entry in trainer.get("env", ()) if entry["name"] not in variables]
            given = [{"name": name, "value": literal(value)} for name, value in variables.items()]
            trainer["env"] = [*given, *others]

    if not (variables or image or command):
        return manifest
    return api_of(job.kind).edit_trainers(manifest, job, change)
