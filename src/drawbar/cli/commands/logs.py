"""`drawbar logs`: prints a job's output."""

from functools import partial
from typing import Annotated

from drawbar.cli.errors import stop
from drawbar.cli.options import Container, Context, JobName, Kubeconfig, Namespace, flag, switch


def main(
    name: JobName,
    follow: Annotated[
        bool, switch("--follow", "Go on, through restarts, until the job ends.", "-f")
    ] = False,
    tail: Annotated[int | None, flag("N", "Begin with each replica's last N lines.", min=0)] = None,
    replicas: Annotated[
        list[str] | None, flag("NAME", "worker-0, worker or a rank. Repeatable.", "--replica", "-r")
    ] = None,
    container: Container = None,
    previous: Annotated[
        bool, switch("--previous", "What is kept from before the last restart or suspension.", "-p")
    ] = False,
    attempt: Annotated[
        int | None, flag("N", "What is kept of this attempt. The first is 0.", min=0)
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the output of all of a job's replicas, merged."""
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.display.logs import show_attempt, show_logs

    words = [word.strip().lower() for each in replicas or () for word in each.split(",")]
    if previous + follow + (attempt is not None) > 1:
        stop("--previous, --attempt and --follow exclude one another; give only one")
    is_earlier = previous or attempt is not None
    show = (
        partial(show_attempt, attempt=attempt) if is_earlier else partial(show_logs, follow=follow)
    )
    work = partial(show, name=name, words=words, container=container, tail=tail)
    on_cluster(work, kubeconfig, context, namespace)
