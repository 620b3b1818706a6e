"""A job's pods, with their Events and the ends of their logs.

Each pod costs a request, so they are read concurrently and against a deadline: one dead node
among a thousand must not hold up the rest.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from drawbar.client.connection import Connection, NotAllowed
from drawbar.common.text import tail
from drawbar.kube.client import LogOptions
from drawbar.kube.errors import KubeError, ServerError
from drawbar.kube.events import latest_event
from drawbar.kube.resources import PODS
from drawbar.lifecycle.state.clocks import server_time
from drawbar.model.job import Job
from drawbar.model.observed import PodEvent
from drawbar.model.pod import Pod
from drawbar.model.runs import latest_run
from drawbar.report.replicas import LastOutput, logged_container

T = TypeVar("T")

_CONCURRENT_READS = 32
_POD_TIMEOUT_SECONDS = 12
_TOTAL_TIMEOUT_SECONDS = 30
_MAX_FAILED_NODES = 32  # if so many fail and none answers, the cause is common to all
_TAIL_LINES = 40
_KEPT_BYTES = 8192
_RECORD_BYTES = 16_000  # runtimes store a longer line as several records, each with its own time
_REPORT_DELAY_SECONDS = 5  # a smaller difference of clocks cannot be told from a slow report
decode_pod = msgspec.json.Decoder(Pod).decode


@dataclass(slots=True)
class Gathered(Generic[T]):
    """By pod name: what was read, and why the others could not be."""

    found: dict[str, T] = field(default_factory=dict)
    missed: dict[str, str] = field(default_factory=dict)


def pod_selector(job: Job) -> str:
    return ",".join(f"{key}={value}" for key, value in job.pod_labels.items())


async def pods_of(connection: Connection, job: Job) -> list[Pod]:
    """List the job's pods, without those of an earlier job of the same name."""
    client, labels = connection.client, pod_selector(job)
    with connection.reading("list", "pods", job.namespace):
        listing = await client.list(PODS, job.namespace, decode=decode_pod, labels=labels)
    return [pod for pod in listing.items if pod.metadata.controller_uid == job.uid]


async def read_events(connection: Connection, pods: Sequence[Pod]) -> Gathered[PodEvent]:
    async def read(pod: Pod) -> PodEvent | None:
        namespace = pod.metadata.namespace
        with connection.reading("list", "events", namespace):
            event = await latest_event(connection.client, namespace, pod.metadata.uid)
        return PodEvent(event.reason, event.message) if event else None

    return await gather(pods, read)


async def read_output(
    connection: Connection, job: Job, pods: Sequence[Pod]
) -> Gathered[LastOutput]:
    """Read the end of each pod's log, in the order given, so put important pods first.

    Times are on the API server's clock.
    """
    containers = {p.name: c.name for p in pods if (c := logged_container(job, p))}

    async def end_of_log(pod: Pod, lines: int) -> bytes:
        options = LogOptions(containers[pod.name], tail_lines=lines, timestamps=True)
        with connection.reading("get", "pods/log", job.namespace):
            return await connection.client.logs(job.namespace, pod.name, options)

    async def read(pod: Pod) -> LastOutput:
        if pod.node_lost_time:
            raise KubeError(f"node {pod.spec.node_name} has stopped reporting")
        log = await end_of_log(pod, _TAIL_LINES)
        output = parse_log(log)
        if len(log.rstrip().rpartition(b"\n")[2]) > _RECORD_BYTES:
            # A progress bar's line is stamped with the time at which it began.
            output = LastOutput(output.text, parse_log(await end_of_log(pod, 1)).time)
        return LastOutput(output.text, output.time and output.time + _clock_lag(job, pod))

    return await gather([pod for pod in pods if pod.name in containers], read)


def _clock_lag(job: Job, pod: Pod) -> float:
    """Seconds by which the node's clock was behind the API server's at the pod's last report."""
    container = logged_container(job, pod)
    running = container.state.running if container else None
    if not running or not running.started_at or not pod.status.conditions:
        return 0.0  # a start may be long before the report, and only conditions change with it
    started = running.started_at.timestamp()
    lag = server_time(pod, running.started_at, started) - started
    return lag if abs(lag) > _REPORT_DELAY_SECONDS else 0.0


def parse_log(log: bytes) -> LastOutput:
    """Parse a log that has timestamps, into the text that a terminal would show."""
    lines, time = [], None
    for line in log.decode(errors="replace").removesuffix("\n").split("\n") if log else ():
        stamp, _, text = line.partition(" ")
        try:
            time = msgspec.convert(stamp, datetime).timestamp()
        except msgspec.ValidationError:
            if time is None:  # the kubelet answers 200 with an error text for a log that is gone
                raise KubeError(line[:200]) from None
            text = line
        lines.append(text.rstrip("\r").rpartition("\r")[2])
    return LastOutput(tail(latest_run("\n".join(lines)), _KEPT_BYTES), time)


async def gather(pods: Sequence[Pod], read: Callable[[Pod], Awaitable[T | None]]) -> Gathered[T]:
    gathered: Gathered[T] = Gathered()
    waiting = iter(pods)
    deadline = asyncio.get_running_loop().time() + _TOTAL_TIMEOUT_SECONDS
    has_answered: dict[str, bool] = {}  # by node; one that never has is not asked again
    failed_nodes: set[str] = set()
    common_fault = ""  # why no pod at all can be read

    async def work() -> None:
        nonlocal common_fault
        for pod in waiting:
            if common_fault and not any(has_answered.values()):
                gathered.missed[pod.name] = common_fault
                continue
            node, left = pod.spec.node_name, deadline - asyncio.get_running_loop().time()
            if left <= 0 or has_answered.get(node) is False:
                gathered.missed[pod.name] = "no answer came in time"
                continue
            try:
                if (value := await asyncio.wait_for(read(pod), _POD_TIMEOUT_SECONDS)) is not None:
                    gathered.found[pod.name] = value
                has_answered[node] = True
            except TimeoutError:
                has_answered.setdefault(node, False)
                gathered.missed[pod.name] = "no answer came in time"
            except KubeError as error:
                gathered.missed[pod.name] = str(error)
                if isinstance(error, ServerError):
                    failed_nodes.add(node)
                if isinstance(error, NotAllowed) or len(failed_nodes) >= _MAX_FAILED_NODES:
                    common_fault = common_fault or str(error)

    await asyncio.gather(*(work() for _ in range(_CONCURRENT_READS)))
    return gathered
