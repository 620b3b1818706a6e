"""`drawbar suspend`: stops jobs until they are resumed."""

from functools import partial

from drawbar.cli.options import Context, JobNames, Kubeconfig, Namespace, Selector, require_jobs


def main(
    names: JobNames = None,
    selector: Selector = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop jobs and free what they hold, until they are resumed."""
    from drawbar.cli.change_jobs import suspend_jobs
    from drawbar.cli.cluster import on_cluster

    work = partial(
        suspend_jobs, names=require_jobs(names, selector), selector=selector, is_suspended=True
    )
    on_cluster(work, kubeconfig, context, namespace)
