"""What `drawbar forward` prints, and when it ends."""

import contextlib
from collections.abc import Sequence

from drawbar.cli.replicas import chosen_replicas
from drawbar.client.connection import Connection
from drawbar.client.containers import find_container, name_of, running_container
from drawbar.client.forwarding import LOOPBACK, Forwarder
from drawbar.client.jobs import find_job
from drawbar.client.watching import watch_job
from drawbar.terminal.output import Terminal
from drawbar.terminal.streams import STDOUT


async def forward_ports(
    connection: Connection, name: str, given: str | None, ports: Sequence[tuple[int | None, int]]
) -> None:
    job, terminal = await find_job(connection, name), Terminal()
    replica = chosen_replicas(connection, job, given)[0]
    where, pod = name_of(job, replica), job.pod_name(replica)
    found = await find_container(connection, job, replica, None)
    if job.status.is_finished and not (found and found.pod.status.phase == "Running"):
        await running_container(connection, job, replica, None)  # says that it has ended
    async with contextlib.AsyncExitStack() as stack:
        for local, port in ports:
            forwarder = Forwarder(connection, pod, port, terminal.note)
            await forwarder.probe()
            listening = forwarder.listening(port if local is None else local, or_any=local is None)
            address = f"http://{LOOPBACK}:{await stack.enter_async_context(listening)}"
            terminal.note(f"Port {port} of {where} is at this address, until you press Ctrl-C:")
            print(address, flush=True)
        STDOUT.require_open()
        views = await stack.enter_async_context(contextlib.aclosing(watch_job(connection, job)))
        async for view in views:
            # A sidecar, as TensorBoard often is, may run on after the job.
            runs = any(each.name == pod and not each.has_ended for each in view.pods)
            if view.is_gone or (view.job.status.is_finished and not runs):
                terminal.note(f"{job.name} {'was deleted' if view.is_gone else 'has ended'}.")
                return
