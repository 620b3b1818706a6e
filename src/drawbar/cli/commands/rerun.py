"""`drawbar rerun`: submits a job again, with changes."""

from functools import partial
from typing import Annotated, Literal

from typer import Argument

from drawbar.cli import options as flags
from drawbar.cli.errors import stop
from drawbar.cli.options import Context, JobName, Kubeconfig, Namespace, flag, switch


def main(
    job: JobName,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[-- ARGUMENTS]", help="The program's arguments that are to change."),
    ] = None,
    replace: Annotated[
        bool, switch("--replace", "Drop all of the old arguments, and use only these.")
    ] = False,
    follow: flags.Follow = False,
    name: Annotated[str | None, flag("NAME", "Default: the old one, numbered.", "--name")] = None,
    env: flags.Variables = None,
    image: flags.Image = None,
    queue: flags.Queue = None,
    time_limit: flags.TimeLimit = None,
    hang_timeout: flags.HangTimeout = None,
    restart: flags.Restart = None,
    label: flags.Labels = None,
    dry_run: flags.DryRun = False,
    output: Annotated[Literal["yaml", "json"], flags.DRY_RUN_OUTPUT] = "yaml",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Submit a job again under a new name, with the same code and settings.

    \b
      drawbar rerun train -- --lr 0.01

    A flag or KEY=VALUE after -- takes the place of the old one, and the other arguments stay.
    The old job is left as it is.
    """
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.job_from_args import read_variables, require_utf8
    from drawbar.cli.rerun_job import Rerun

    changes = flags.ChangeFlags.pick(locals())
    if dry_run and follow:
        stop("--dry-run starts nothing to --follow; leave one of them out")
    variables = read_variables(env)
    require_utf8(*words or (), *variables, *variables.values())
    rerun = Rerun(job, words or [], replace, changes, variables)
    work = partial(rerun.print, output=output) if dry_run else partial(rerun.send, follow=follow)
    raise SystemExit(on_cluster(work, kubeconfig, context, namespace))
