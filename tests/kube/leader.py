"""A process that takes a Lease, waits for a line of input, and then tries one write."""

import asyncio
import sys

from drawbar.kube.client import Client
from drawbar.kube.config import load_cluster
from drawbar.kube.lease import Elector, LeaseLost
from drawbar.kube.resources import CONFIG_MAPS


async def main(kubeconfig, namespace):
    async with Client(load_cluster(kubeconfig)) as client:
        times = {"lease_seconds": 3, "term_seconds": 2, "renew_seconds": 0.1}
        elector = Elector(client, namespace, "lead", identity="process", **times)
        client.before_write = elector.check

        async def work():
            print("leading", flush=True)
            sys.stdin.readline()  # holds up the event loop, so only the fence can stop the write
            await client.create(CONFIG_MAPS, namespace, {"metadata": {"name": "written"}})

        try:
            await elector.run(work)
        except LeaseLost as error:
            print(error)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
