"""`drawbar run`: its flags, and how a local run ends."""

import os
import sys
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from drawbar.cli.errors import FAILED, UNUSABLE, stop

if TYPE_CHECKING:
    from drawbar.jobs.kind import Manifest
    from drawbar.local.runner import Outcome


def run(
    file: Annotated[str, Argument(metavar="FILE", help="A job manifest, or - for standard input.")],
    command: Annotated[
        list[str] | None,
        Argument(metavar="[-- COMMAND]", help="Run this in place of the manifest's command."),
    ] = None,
    workers: Annotated[
        int | None, Option(min=0, metavar="N", help="Run this many Workers.")
    ] = None,
    python: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="The interpreter or environment that `python` means. Default: the active one.",
        ),
    ] = None,
    maps: Annotated[
        list[str] | None,
        Option("--map", metavar="/IN/IMAGE=HERE", help="Where a path is here. Repeatable."),
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="Set a variable, or pass yours on. Repeatable."),
    ] = None,
    with_files: Annotated[
        list[str] | None,
        Option("--with", metavar="FILE", help="More ConfigMaps and Secrets. Repeatable."),
    ] = None,
    skip: Annotated[
        list[str] | None,
        Option(metavar="CONTAINER", help="Leave out an init container or sidecar. Repeatable."),
    ] = None,
    log_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep output here. Default: a new folder in .drawbar/logs."),
    ] = None,
) -> None:
    """Run a job on this machine, as processes.

    The manifest's commands run as you, in the manifest's folder, with no sandbox.
    """
    from drawbar.cli.inputs import load_one_job
    from drawbar.local.errors import Unrunnable
    from drawbar.local.options import Options
    from drawbar.local.output import Terminal
    from drawbar.local.runner import run_job

    loaded = load_one_job(file)
    options = Options(
        folder=loaded.folder,
        objects=[*loaded.others, *(o for name in with_files or () for o in _objects_in(name))],
        python=python,
        maps=dict(map(_mapping, maps or ())),
        variables=dict(map(_variable, env or ())),
        command=command or (),
        workers=workers,
        skipped=skip or (),
        log_dir=log_dir,
    )
    terminal = Terminal()
    try:
        outcome = run_job(loaded.job, options, terminal)
    except Unrunnable as error:
        stop(str(error))
    if outcome.stopped_by:
        by = outcome.stopped_by
        terminal.note(f"Stopped by {by.name} before the job ended. Logs: {outcome.log_folder}")
        raise SystemExit(128 + by)
    terminal.write(_ending(outcome))
    raise SystemExit(FAILED if outcome.job.status.holds("Failed") else 0)


def _mapping(text: str) -> tuple[str, Path]:
    inside, _, here = text.partition("=")
    if not inside.startswith("/") or not inside.strip("/") or not here:
        stop(f"--map: got {text!r}; write a path in the image and one here, as in /app=./src")
    path = Path(os.path.abspath(os.path.expanduser(here)))  # noqa: PTH100, PTH111
    if not os.path.exists(path):  # noqa: PTH110
        stop(f"--map: {here} does not exist; create it, or correct the path")
    return str(PurePosixPath(inside)), path


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name:
        stop("--env: the name is missing; write NAME=VALUE")
    if not has_value and name not in os.environ:
        stop(f"--env: {name} is not set in your shell; export it, or write {name}=VALUE")
    return name, value if has_value else os.environ[name]


def _objects_in(name: str) -> "list[Manifest]":
    from drawbar.cli.inputs import UnreadableFile, describe, load

    try:
        loaded = load(name)
    except UnreadableFile as error:
        stop(f"--with: {error}")
    for message in loaded.contents.messages:
        print(describe(loaded.name, message), file=sys.stderr)
    if loaded.contents.errors:
        raise SystemExit(UNUSABLE)
    if not any(other.get("kind") in ("ConfigMap", "Secret") for other in loaded.contents.others):
        stop(f"--with: no ConfigMap or Secret in {loaded.name}; name a manifest that has one")
    return loaded.contents.others


def _ending(outcome: "Outcome") -> str:
    """The verdict comes last, where the eye is when the output stops."""
    import shutil
    import time

    from drawbar.cli.report import ReportText
    from drawbar.findings.report import build_report
    from drawbar.local.advice import with_local_remedies
    from drawbar.local.output import has_colour

    report = build_report(outcome.job, outcome.pods.values(), time.time(), outcome.output)
    text = ReportText(
        with_local_remedies(report, outcome.python),
        width=shutil.get_terminal_size((100, 24)).columns,
        colour=has_colour(1),
    )
    evidence = [text.replicas(nodes=False), text.failures(), text.last_lines()]
    last = text.paragraph("Logs", str(outcome.log_folder)) + text.verdict()
    return "\n" + "\n".join(filter(None, [*evidence, text.cause(), text.findings(), last]))
