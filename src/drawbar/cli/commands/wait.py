"""`drawbar wait`: waits for jobs to reach a state."""

from functools import partial
from typing import Annotated, Literal

from typer import Option

from drawbar.cli.errors import stop
from drawbar.cli.options import (
    Context,
    JobNames,
    Kubeconfig,
    Namespace,
    Selector,
    flag,
    require_jobs,
)


def main(
    names: JobNames = None,
    selector: Selector = None,
    goal: Annotated[
        Literal["Succeeded", "Running", "Suspended"],
        Option("--for", case_sensitive=False, help="The state to wait for."),
    ] = "Succeeded",
    timeout: Annotated[str | None, flag("DURATION", "Give up after 90s, say, or 2h.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Wait for jobs to end, and exit with their result.

    The exit status is 1 if any job fails or is deleted first, and 124 on a time-out.
    """
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.wait_for_job import wait_for_job
    from drawbar.cli.wait_for_jobs import wait_for_jobs
    from drawbar.common.durations import parse_duration

    names = require_jobs(names, selector)
    try:
        seconds = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        stop(f"--timeout: got {timeout!r}; {error}")
    several = partial(wait_for_jobs, names=names, selector=selector)
    wait = partial(wait_for_job, name=names[0]) if len(names) == 1 else several
    work = partial(wait, goal=goal, seconds=seconds, timeout=timeout)
    raise SystemExit(on_cluster(work, kubeconfig, context, namespace))
