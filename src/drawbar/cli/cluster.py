"""Runs a command's work against a cluster, and reports any failure in one line."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

from drawbar.cli.errors import stop_on
from drawbar.client.connection import Connection, connect
from drawbar.client.tasks import cancelling
from drawbar.kube.errors import KubeError
from drawbar.terminal.streams import STDOUT

T = TypeVar("T")

_OUTPUT_CHECK_SECONDS = 0.5


def on_cluster(
    work: Callable[[Connection], Awaitable[T]],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
) -> T:
    async def connected() -> T:
        async with connect(kubeconfig, context, namespace) as connection:
            return await work(connection)

    # Commands report a watch's errors themselves.
    logging.getLogger("drawbar.kube").addHandler(logging.NullHandler())
    with stop_on(KubeError):
        return asyncio.run(connected())


async def while_output_is_open(work: Awaitable[T]) -> T:
    """Await `work`, but raise OutputLost if the output closes, even with nothing to print."""
    task = asyncio.ensure_future(work)
    async with cancelling([task]):
        while not (await asyncio.wait([task], timeout=_OUTPUT_CHECK_SECONDS))[0]:
            STDOUT.notice_closed_pipe()
            STDOUT.require_open()
        return task.result()


async def until_signalled(work: Awaitable[T]) -> T:
    """Await `work`. SIGTERM and SIGHUP let it clean up, as Ctrl-C does, and end the command."""
    task, received = asyncio.ensure_future(work), []

    def cancel(number: int) -> None:
        received.append(number)
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, cancel, number)
    try:
        return await task
    except asyncio.CancelledError:
        if received:
            raise SystemExit(128 + received[0]) from None
        raise
