"""The operator's process: connecting, serving, and stopping on a signal."""

import asyncio
import contextlib
import logging
import math
import signal

from drawbar import __version__
from drawbar.kube.client import Client
from drawbar.kube.config import load_cluster
from drawbar.kube.errors import KubeError
from drawbar.operator.controller import Controller
from drawbar.operator.endpoints import endpoints
from drawbar.operator.metrics import Metrics
from drawbar.operator.options import CannotStart, Options
from drawbar.operator.steps import MOST_IN_FLIGHT

_RETRIES = 2  # few, since a pass has its own back-off and should see failures early

log = logging.getLogger(__name__)


def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT. Raises CannotStart."""
    asyncio.run(_until_signal(options))


async def _until_signal(options: Options) -> None:
    running = asyncio.create_task(_run(options))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running
    log.info("stopped")


async def _run(options: Options) -> None:
    async with contextlib.AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(_client(options))
            await client.get_path("/version")
        except KubeError as error:
            raise CannotStart(str(error)) from error
        metrics = Metrics()
        controller = Controller(client, options, metrics)
        await stack.enter_async_context(endpoints(options, metrics, controller.why_not_ready))
        facts = {"version": __version__, "server": client.cluster.server}
        log.info("starting", extra={**facts, "namespace": options.namespace or "(all)"})
        await controller.run()


def _client(options: Options) -> Client:
    qps = options.qps or 0
    return Client(
        load_cluster(options.kubeconfig, options.context),
        max_in_flight=MOST_IN_FLIGHT,
        qps=qps,
        burst=options.burst or math.ceil(qps * 1.5),  # Kubeflow's 20 and 30
        retries=_RETRIES,
    )
