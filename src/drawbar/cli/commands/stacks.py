"""`drawbar stacks`: shows where every rank of a running job is."""

import json
import sys

from drawbar.cli.options import Context, JobName, Kubeconfig, Namespace, ReportFormat


def main(
    name: JobName,
    namespace: Namespace = None,
    output: ReportFormat = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show every rank's stack, with equal ones merged.

    The odd ones out come first, and in each stack your own frames, innermost first. It asks the
    job's monitor through a port-forward, and does not disturb the job.
    """
    import msgspec

    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.display.stacks import stacks_text
    from drawbar.client.connection import Connection
    from drawbar.client.jobs import find_job
    from drawbar.client.monitor import read_stacks
    from drawbar.report.stacks import Stacks, build_stacks

    async def read(connection: Connection) -> Stacks:
        job = await find_job(connection, name)
        reports, pods = await read_stacks(connection, job)
        return build_stacks(job, pods, reports)

    stacks = on_cluster(read, kubeconfig, context, namespace)
    if output == "json":
        text = json.dumps(msgspec.to_builtins(stacks), indent=2) + "\n"
    else:
        text = stacks_text(stacks)
    sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale
