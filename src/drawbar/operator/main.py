"""The operator's process: connects, wins the leader election, serves, and stops on a signal."""

import asyncio
import contextlib
import gc
import logging
import math
import signal
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import uvloop
from msgspec import structs

from drawbar import __version__
from drawbar.kube.client import Client
from drawbar.kube.config import load_cluster
from drawbar.kube.errors import KubeError
from drawbar.kube.lease import Elector
from drawbar.monitor import bundle
from drawbar.operator.apply.throttle import MAX_IN_FLIGHT
from drawbar.operator.controller import Controller
from drawbar.operator.dry_run import dry_run
from drawbar.operator.options import CannotStart, Options
from drawbar.operator.telemetry.endpoints import endpoints
from drawbar.operator.telemetry.health import Liveness
from drawbar.operator.telemetry.metrics import Metrics

_RETRIES = 2  # few, since a pass has its own back-off and should see failures early

log = logging.getLogger(__name__)


def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT. Raises CannotStart, or LeaseLost."""
    # The caches are long-lived and hold no cycles, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(20_000)
    uvloop.run(_until_signal(_with_monitor(options)))


def preview(options: Options) -> list[str]:
    """The output of `--dry-run`, as lines to print. Raises CannotStart."""

    async def read() -> list[str]:
        async with _connected(options) as client:
            return await dry_run(client, _with_monitor(options))

    try:
        return asyncio.run(read())
    except KubeError as error:
        raise CannotStart(str(error)) from error


def _with_monitor(options: Options) -> Options:
    site = structs.replace(options.site, monitor_files=bundle.files())
    return structs.replace(options, site=site)


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an event loop error. A write to a just-closed connection is routine, not a bug."""
    if "protocol" in context and "the handler is closed" in str(context.get("exception")):
        log.debug("a connection was lost during a write")  # its request fails, and is retried
    else:
        loop.default_exception_handler(context)


async def _until_signal(options: Options) -> None:
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    running = asyncio.create_task(run(options, Liveness()))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running
    log.info("stopped")


async def run(options: Options, liveness: Liveness) -> None:
    """Serve until cancelled."""
    async with _connected(options) as client:
        metrics = Metrics()
        controller = Controller(client, options, metrics, liveness)
        host = urlsplit(client.cluster.server).netloc.rpartition("@")[2]

        def after_request(verb: str, resource: str, code: int, seconds: float) -> None:
            metrics.count_request(host, verb, code, seconds)
            liveness.note_response(code)

        client.after_request = after_request
        work, why_not_ready = controller.run, controller.why_not_ready
        if options.lease:
            namespace = options.own_namespace or client.cluster.namespace
            seconds = options.lease_seconds  # in the ratio of client-go's defaults: 15, 10 and 2
            elector = Elector(
                client,
                namespace,
                options.lease,
                lease_seconds=seconds,
                term_seconds=seconds * 10 / 15,
                renew_seconds=seconds * 2 / 15,
            )
            client.before_write = elector.check
            metrics.export_leader_status(options.lease, elector.holds)
            # The watches start only after winning the election. Those of a standby could lag behind
            # the last leader's writes, and a plan made from them would undo its decisions.
            work = partial(elector.run, controller.run)
            why_not_ready = partial(_why_not_ready, elector, controller)
        async with endpoints(
            options, metrics, why_stuck=controller.why_stuck, why_not_ready=why_not_ready
        ):
            facts = {"version": __version__, "server": client.cluster.server}
            log.info("starting", extra={**facts, "namespace": options.namespace or "(all)"})
            await work()


def _why_not_ready(elector: Elector, controller: Controller) -> str | None:
    """A standby counts as ready, or a rolling update would wait for it for ever."""
    if elector.holds():
        return controller.why_not_ready()
    if elector.error:
        return str(elector.error)
    return None if elector.leader else "no leader yet"


@contextlib.asynccontextmanager
async def _connected(options: Options) -> AsyncIterator[Client]:
    qps = options.qps or 0
    burst = options.burst or math.ceil(qps * 1.5)  # Kubeflow's 20 and 30
    async with contextlib.AsyncExitStack() as stack:
        try:
            cluster = load_cluster(options.kubeconfig, options.context)
            client = await stack.enter_async_context(
                Client(cluster, max_in_flight=MAX_IN_FLIGHT, qps=qps, burst=burst, retries=_RETRIES)
            )
            await client.get_path("/version")
        except KubeError as error:
            raise CannotStart(str(error)) from error
        yield client
