"""`drawbar list`: lists the jobs on a cluster."""

from functools import partial
from typing import Annotated, Literal

from drawbar.cli.options import OUTPUT, Context, Kubeconfig, Namespace, Selector, switch


def main(
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, switch("--all-namespaces", "List the jobs of every namespace.", "-A")
    ] = False,
    selector: Selector = None,
    watch: Annotated[bool, switch("--watch", "Go on to print each change.", "-w")] = False,
    output: Annotated[Literal["text", "wide", "name", "json", "yaml"], OUTPUT] = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the jobs of every kind on a cluster, the oldest first.

    With -o wide, it shows their arguments too.
    """
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.display.job_list import show_jobs

    work = partial(
        show_jobs, output=output, selector=selector, all_namespaces=all_namespaces, is_watch=watch
    )
    on_cluster(work, kubeconfig, context, namespace)
