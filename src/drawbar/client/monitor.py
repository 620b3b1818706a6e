"""Asks a job's monitor, through a port-forward with the user's own rights."""

import asyncio
import contextlib
import time

from drawbar.apis.registry import framework_of
from drawbar.client.connection import Connection
from drawbar.client.pods import decode_pod, pods_of
from drawbar.kube.errors import KubeError
from drawbar.kube.resources import PODS
from drawbar.kube.tunnel import PortClosed
from drawbar.model.job import Job, Replica
from drawbar.model.monitor import Report
from drawbar.model.monitor_link import control_port, member_name
from drawbar.model.pod import Pod
from drawbar.model.status import RUNNING, seconds_of
from drawbar.monitor_client.forwarded import ask
from drawbar.monitor_client.session import ANSWER_SECONDS, Answer, Question
from drawbar.report.monitor import NOT_FOLLOWED, NOT_STARTED, why_unmonitored

_CHECK_SECONDS = 5.0
_SETTLE_SECONDS = 20  # of running, after which the monitor listens and the operator has connected
_MOST_ASKED = 16  # of the pods that have not reached the lead


async def monitor_note(connection: Connection, job: Job) -> str:
    """Why a running job's hangs would go unnamed. Empty if they would not, or that is not known."""
    memory = job.status.memory
    if not (job.roles and memory and job.status.holds(RUNNING)) or job.status.is_finished:
        return ""
    try:
        fields = f"metadata.name={job.pod_name(_lead_of(job))}"
        found = await connection.client.list(PODS, job.namespace, decode=decode_pod, fields=fields)
    except KubeError:
        return ""  # the report already says that pods cannot be read
    lead = next((pod for pod in found.items if pod.metadata.controller_uid == job.uid), None)
    if not (lead and _is_training(job, _lead_of(job), lead)) or lead.node_lost_time:
        return ""
    age = time.time() + connection.client.clock_offset - seconds_of(memory.running_time)
    if (absent := why_unmonitored(job, lead)) or age < _SETTLE_SECONDS:
        return absent
    try:
        answer = await _ask(connection, job, lead, "watch", _CHECK_SECONDS)
    except PortClosed:
        return NOT_STARTED
    except KubeError as error:
        return f"Cannot check the monitor: {error}"
    return NOT_FOLLOWED if answer.watchers == 0 else ""


async def read_stacks(connection: Connection, job: Job) -> tuple[list[Report], dict[str, Pod]]:
    """The lead's report and then those of pods that it does not hear from, and the job's pods."""
    pods = {pod.name: pod for pod in await pods_of(connection, job)}
    running = {
        member_name(replica): pod
        for replica in job.replicas()
        if (pod := pods.get(job.pod_name(replica))) and _is_training(job, replica, pod)
    }
    if not running:
        why = connection.suggest(f"why {job.name}")
        raise KubeError(f"no replica of {job.name} is running; {why} says why")
    reports, lead = [], running.get(member_name(_lead_of(job)))
    fault = KubeError(why_unmonitored(job, lead or next(iter(running.values()))))
    if lead and control_port(lead):
        try:
            reports.append((await _ask(connection, job, lead, "stacks")).report)
        except KubeError as error:
            fault = KubeError(NOT_STARTED) if isinstance(error, PortClosed) else error

    async def alone(pod: Pod) -> Report | None:
        with contextlib.suppress(KubeError):
            return (await _ask(connection, job, pod, "stacks")).report
        return None

    apart = [
        running[name] for name in (reports[0].missing if reports else running) if name in running
    ]
    asked = [pod for pod in apart if pod is not lead and control_port(pod)][:_MOST_ASKED]
    reports += filter(None, await asyncio.gather(*map(alone, asked)))
    if not reports:
        raise fault if str(fault) else KubeError(NOT_STARTED)
    return reports, pods


async def _ask(
    connection: Connection, job: Job, pod: Pod, question: Question, seconds: float = ANSWER_SECONDS
) -> Answer:
    with connection.reading("create", "pods/portforward", job.namespace):
        return await ask(connection.client, job, pod, question, seconds)


def _lead_of(job: Job) -> Replica:
    return framework_of(job).policy(job).lead


def _is_training(job: Job, replica: Replica, pod: Pod) -> bool:
    trainer = pod.container(job.role(replica.role).container)
    return bool(trainer and trainer.state.running)
