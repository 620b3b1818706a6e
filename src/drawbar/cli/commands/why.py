"""`drawbar why`: explains a job's state."""

import json
import sys
import time
from typing import Annotated, Literal

from drawbar.cli.errors import FAILED
from drawbar.cli.options import OUTPUT, Context, JobName, Kubeconfig, Namespace


def main(
    name: JobName,
    namespace: Namespace = None,
    output: Annotated[Literal["text", "json", "yaml"], OUTPUT] = "text",
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Explain a job's state on a cluster, cause first.

    It also reads the pods' events and last output, as far as your credentials allow. The exit
    status is 1 if the job has Failed.
    """
    import asyncio

    import msgspec

    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.display.report import for_terminal
    from drawbar.client.connection import Connection
    from drawbar.client.inspection import inspect_job
    from drawbar.client.jobs import find_job
    from drawbar.client.monitor import monitor_note
    from drawbar.manifests.printing import as_yaml
    from drawbar.report.job import Report

    async def explain(connection: Connection) -> Report:
        job = await find_job(connection, name)
        report, note = await asyncio.gather(
            inspect_job(connection, job), monitor_note(connection, job)
        )
        return msgspec.structs.replace(report, unread=(*report.unread, note)) if note else report

    report = on_cluster(explain, kubeconfig, context, namespace)
    if output == "json":
        text = json.dumps(msgspec.to_builtins(report), indent=2) + "\n"
    elif output == "yaml":
        text = as_yaml([msgspec.json.decode(msgspec.json.encode(report))])
    else:
        text = str(for_terminal(report, now=time.time()))
    sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale
    raise SystemExit(FAILED if report.state == "Failed" else 0)
