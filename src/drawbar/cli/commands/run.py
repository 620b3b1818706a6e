"""`drawbar run`: runs a job on this machine."""

import os
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

from drawbar.cli import options as flags
from drawbar.cli.errors import FAILED, stop, stop_on, warn
from drawbar.cli.options import flag

if TYPE_CHECKING:
    from drawbar.local.runner import Outcome


def main(
    file: flags.JobFile,
    words: flags.Words = None,
    module: flags.Module = False,
    nodes: flags.Nodes = None,
    gpus: flags.Gpus = None,
    processes: flags.Processes = None,
    code: flags.Code = None,
    requirements: flags.Requirements = None,
    env: flags.Variables = None,
    volume: flags.Volumes = None,
    secret: flags.Secrets = None,
    retries: flags.Retries = None,
    time_limit: flags.TimeLimit = None,
    hang_timeout: flags.HangTimeout = None,
    restart: flags.Restart = None,
    name: flags.Name = None,
    dry_run: flags.DryRun = False,
    workers: Annotated[
        int | None, flag("N", "Run this many of a manifest's Workers.", min=0)
    ] = None,
    python: Annotated[
        str | None,
        flag(
            "PATH", "The interpreter or environment that `python` means. Default: the active one."
        ),
    ] = None,
    maps: Annotated[
        list[str] | None, flag("/IN/IMAGE=HERE", "Where a path is here. Repeatable.", "--map")
    ] = None,
    with_files: flags.WithFiles = None,
    skip: Annotated[
        list[str] | None, flag("CONTAINER", "Leave out an init container or sidecar. Repeatable.")
    ] = None,
    log_dir: Annotated[
        Path | None, flag("DIR", "Keep output here. Default: a new folder in .drawbar/logs.")
    ] = None,
    # These matter only on a cluster. They are taken so that one line serves `run` and `submit`.
    image: flags.Image = None,
    queue: flags.Queue = None,
    label: flags.Labels = None,
    cpus: flags.Cpus = None,
    memory: flags.Memory = None,
    shm: flags.Shm = None,
    gpu_resource: flags.GpuResource = None,
) -> None:
    """Run a script or a job's manifest on this machine, as processes.

    \b
      drawbar run train.py --nodes 2 -- --lr 0.1
      drawbar run -m pkg.train --requirements requirements.txt
      drawbar run job.yaml --workers 1

    A Python script runs under torchrun. Commands run as you, in FILE's folder, with no sandbox.
    """
    from drawbar.cli.job_from_args import build, read_variables, split_words
    from drawbar.cli.script_from_args import is_script
    from drawbar.local.errors import Unrunnable
    from drawbar.local.machine import may_have_gpus
    from drawbar.local.options import Options
    from drawbar.local.runner import run_job
    from drawbar.terminal.output import Terminal

    job_flags = flags.JobFlags.pick(locals())
    files, words = split_words(file, words or [], job_flags)
    has_script = module or is_script(file)
    if workers is not None and has_script:
        stop(f"--workers is for a manifest, and {file} is a script; use --nodes")
    variables = read_variables(env)
    # The runner itself overrides a manifest's command and variables, in a job of any layout.
    command = () if has_script or dry_run else words
    own, finds_gpus = (variables, None) if dry_run else ({}, may_have_gpus(os.environ))
    built = build(files, () if command else words, job_flags, own, finds_gpus=finds_gpus)
    if dry_run:
        from drawbar.manifests.printing import print_objects

        if workers is not None:
            warn("--workers applies only to a run; this manifest has the file's own number")
        print_objects([built.manifest])
        return
    options = Options(
        folder=built.folder,
        objects=built.others,
        python=python,
        requirements=built.requirements.files if built.requirements else (),
        maps=dict(map(_mapping, maps or ())),
        variables=variables,
        command=command,
        workers=workers,
        skipped=skip or (),
        log_dir=log_dir,
        is_script=bool(built.script),
    )
    terminal = Terminal()
    with stop_on(Unrunnable):
        outcome = run_job(built.job, options, terminal)
    if outcome.stopped_by:
        by = outcome.stopped_by
        cause = "for lost output" if terminal.is_closed else f"by {by.name}"
        terminal.note(f"Stopped {cause} before the job ended. Logs: {outcome.log_folder}")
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


def _ending(outcome: "Outcome") -> str:
    """Format the report with its verdict last, nearest the prompt."""
    import time

    from drawbar.cli.display.report import for_terminal
    from drawbar.local.advice import LOCAL, with_output_remedy
    from drawbar.report.job import build_report

    pods = outcome.pods.values()
    report = build_report(outcome.job, pods, time.time(), outcome.output, context=LOCAL)
    text = for_terminal(with_output_remedy(report, outcome.python))
    evidence = [text.replicas(nodes=False), text.failures(), text.last_lines()]
    last = text.progress() + text.paragraph("Logs", str(outcome.log_folder)) + text.verdict()
    return "\n" + "\n".join(filter(None, [*evidence, text.cause(), text.findings(), last]))
