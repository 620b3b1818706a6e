"""Chooses one container of a job, and runs commands in it with the user's own rights."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from drawbar.apis.registry import framework_of
from drawbar.client.connection import Connection
from drawbar.client.logs.merging import Selection, replica_name, selected_replicas
from drawbar.client.pods import decode_pod
from drawbar.common.text import listed
from drawbar.kube.errors import KubeError, NotFound
from drawbar.kube.process import Process
from drawbar.kube.resources import PODS
from drawbar.model.job import Job, Replica
from drawbar.model.pod import Pod

# A WebSocket is authorised as `get`, and from Kubernetes 1.35 as `create` too.
CONNECT = "get and create"


class Container(NamedTuple):
    pod: Pod
    name: str

    @property
    def is_running(self) -> bool:
        status = self.pod.container(self.name)
        return bool(status and status.state.running and not self.pod.node_lost_time)


def candidates(connection: Connection, job: Job, words: Sequence[str]) -> list[Replica]:
    """The replicas that `words` select, or all of them: the lead, then by rank, then the rest."""
    if not job.roles:
        raise KubeError(f"{job.name} has no replicas; {_why(connection, job)} says why")
    framework, chosen = framework_of(job), set(selected_replicas(job, Selection(words)))
    ordered = [framework.policy(job).lead, *framework.ranked_replicas(job), *job.replicas()]
    return [each for each in dict.fromkeys(ordered) if name_of(job, each) in chosen]


def name_of(job: Job, replica: Replica) -> str:
    return replica_name(job, job.pod_name(replica))


async def find_container(
    connection: Connection, job: Job, replica: Replica, name: str | None
) -> Container | None:
    """The named container, or else the training container. None if the replica has no pod."""
    try:
        with connection.reading("get", "pods", job.namespace):
            body = await connection.client.get(PODS, job.namespace, job.pod_name(replica))
    except NotFound:
        return None
    if (pod := decode_pod(body)).metadata.controller_uid != job.uid:
        return None
    names = [*(c.name for c in pod.spec.containers), *(c.name for c in pod.spec.init_containers)]
    if name and name not in names:
        raise KubeError(f"{pod.name} has no container {name!r}; it has {listed(names, 6)}")
    return Container(pod, name or job.role(replica.role).container)


async def running_container(
    connection: Connection, job: Job, replica: Replica, name: str | None
) -> Container:
    found = await find_container(connection, job, replica, name)
    if found and found.is_running:
        return found
    what = f"{f'container {name} of ' if name else ''}{name_of(job, replica)}"
    if job.status.is_finished:
        copy = connection.suggest(f"cp {job.name}:PATH .")
        raise KubeError(f"{job.name} has ended, and {what} with it; {copy} still reads its volumes")
    raise KubeError(f"{what} of {job.name} is not running; {_why(connection, job)} says why")


@contextlib.asynccontextmanager
async def execute(
    connection: Connection,
    container: Container,
    command: Sequence[str],
    *,
    stdin: bool = False,
    tty: bool = False,
) -> AsyncIterator[Process]:
    namespace, pod = container.pod.metadata.namespace, container.pod.name
    started = connection.client.execute(
        namespace, pod, container.name, command, stdin=stdin, tty=tty
    )
    with connection.reading(CONNECT, "pods/exec", namespace):
        async with started as process:
            yield process


def _why(connection: Connection, job: Job) -> str:
    return connection.suggest(f"why {job.name}")
