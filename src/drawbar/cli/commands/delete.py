"""`drawbar delete`: deletes jobs."""

from functools import partial

from drawbar.cli.options import Context, JobNames, Kubeconfig, Namespace, Selector, require_jobs


def main(
    names: JobNames = None,
    selector: Selector = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Delete jobs, with their pods and logs, and their code unless another job shares it."""
    from drawbar.cli.change_jobs import delete_jobs
    from drawbar.cli.cluster import on_cluster

    work = partial(delete_jobs, names=require_jobs(names, selector), selector=selector)
    on_cluster(work, kubeconfig, context, namespace)
