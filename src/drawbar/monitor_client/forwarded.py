"""A session with a pod's monitor, through the API server's port-forward."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Generic

from drawbar.kube.client import Client
from drawbar.kube.errors import KubeError
from drawbar.kube.tunnel import Tunnel
from drawbar.model.job import Job
from drawbar.model.monitor_link import control_port, key_of
from drawbar.model.pod import Pod
from drawbar.monitor_client.session import (
    ANSWER_SECONDS,
    A,
    Answer,
    Conversation,
    Question,
    Session,
)

# A pod that sends without pause is read at this pace, and so gets little of the event loop.
_BYTES_PER_SECOND = 1 << 20
_PAUSE_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 3600.0


class NoAnswer(KubeError):
    """The port is open, but no monitor of this job answers on it."""


class Forwarded(Generic[A]):
    def __init__(self, tunnel: Tunnel, session: Conversation[A]) -> None:
        self._tunnel, self._session = tunnel, session

    async def ask_again(self) -> None:
        self._session.ask_again()
        await self.send()

    async def answer(self) -> A:
        """Wait for the next one, for however long."""
        while True:
            await self.send()
            data = await self._tunnel.receive(_LONGEST_WAIT_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS + len(data) / _BYTES_PER_SECOND)
            try:
                if answer := self._session.receive(data):
                    return answer
            except ValueError as error:
                raise NoAnswer("what answers on its port is not this job's monitor") from error

    async def send(self) -> None:
        if output := self._session.take_output():
            await self._tunnel.send(output)


@contextlib.asynccontextmanager
async def opened(
    client: Client, job: Job, pod: Pod, session: Conversation[A]
) -> AsyncIterator[Forwarded[A]]:
    async with client.port_forward(job.namespace, pod.name, control_port(pod) or 0) as tunnel:
        yield Forwarded(tunnel, session)


def connected(
    client: Client, job: Job, pod: Pod, question: Question
) -> contextlib.AbstractAsyncContextManager[Forwarded[Answer]]:
    return opened(client, job, pod, Session(key_of(job), question))


async def ask(
    client: Client, job: Job, pod: Pod, question: Question, seconds: float = ANSWER_SECONDS
) -> Answer:
    """One answer, on a connection of its own. Every failure is a KubeError."""
    try:
        async with asyncio.timeout(seconds), connected(client, job, pod, question) as monitor:
            return await monitor.answer()
    except TimeoutError:
        raise NoAnswer("no answer came in time") from None
