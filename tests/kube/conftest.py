import asyncio
import contextlib

import pytest

from drawbar.kube.client import Client
from drawbar.kube.config import load_cluster


@pytest.fixture
async def connect():
    """Makes clients from kubeconfig files, and closes them after the test."""
    async with contextlib.AsyncExitStack() as stack:

        def make(kubeconfig, **options):
            client = Client(load_cluster(kubeconfig), **options)
            stack.push_async_callback(client.close)
            return client

        yield make


@pytest.fixture
async def client(proxy, connect):
    return connect(proxy.kubeconfig)


@pytest.fixture
async def spawn(proxy, connect):
    """Starts tasks, and ends them before the clients and the proxy that they use."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    running = [task for task in tasks if task.cancel()]
    for outcome in await asyncio.gather(*running, return_exceptions=True):
        assert isinstance(outcome, asyncio.CancelledError)
