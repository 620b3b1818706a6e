"""A restart of 256 real supervisors and of 16, in place and as a group: its time and its writes.

    .venv/bin/python -m benchmarks.many_supervisors [--small 16] [--large 256]

The operator, the API server, the tunnel and each pod's monitor are real. This process stands in for
the kubelet, and runs each pod with no container, so new pods start sooner than they would.
One program is killed, and the others sleep on. The time is until all have begun again. The exit
status is 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web

from benchmarks.stand_in_node import NODE, accept_tunnel, serve_node
from tests.operator.users import User
from tests.support.apiserver import ApiServer
from tests.support.jobs import manifest, role
from tests.support.monitor import Pods, mount_config_map
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

TARGET_SECONDS = 5
PATIENCE_SECONDS = 600
PROGRAM = ["sh", "-c", "echo $$$$ > began-$DRAWBAR_ATTEMPT-$RANK; exec sleep 3600"]
WRITES = ("POST", "PUT", "PATCH", "DELETE")


async def port_forward(request):
    link = await accept_tunnel(request)

    async def answer(reader):
        while data := await reader.read(1 << 16):
            await link.send_bytes(b"\0" + data)
        await link.close()

    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(request.query["port"]))
        answering = asyncio.create_task(answer(reader))
        async for frame in link:
            writer.write(frame.data[1:])
        answering.cancel()
        writer.close()
    return link


async def empty_log(_request):
    return web.Response()


class Node:
    """Runs, stops and reports the pods of one job, each time that it is asked to."""

    def __init__(self, user, pods):
        self._kubelet, self._pods, self._running = user.kubelet, pods, {}

    def sync(self):
        found = self._kubelet.pods()
        going = [name for name, pod in found.items() if "deletionTimestamp" in pod["metadata"]]
        for name in going:
            if process := self._running.pop(name, None):
                process.terminate()
                process.wait()
        if going:
            self._kubelet.finish_deletions()
        for name, pod in found.items():
            if pod["status"]["phase"] == "Pending" and name not in going:
                self._running[name] = self._start(pod)
                self._kubelet.start(name)
        for name, process in list(self._running.items()):
            if process.poll() is not None:
                del self._running[name]
                self._kubelet.exit(name, 137)

    def _start(self, pod):
        container = pod["spec"]["containers"][0]
        here = {"name": "DRAWBAR_MONITOR_LEAD_HOST", "value": "127.0.0.1"}
        container["env"] = [*({"value": "", **each} for each in container["env"]), here]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return self._pods.start(container, wrapped=False, **streams)


def restart(server, operator, size, how):
    """The seconds that it took, and the operator's writes."""
    user = User(server)
    pod = {"nodeName": NODE, "hostNetwork": True}
    master, workers = (role(n, "OnFailure", pod=pod, command=PROGRAM) for n in (1, size - 1))
    settings = {"restart": how, "start-gate": "false"}
    job = manifest("PyTorchJob", settings=settings, Master=master, Worker=workers)
    job["metadata"] = {key: job["metadata"][key] for key in ("name", "annotations")}

    def writes():
        return sum(operator.metric("rest_client_requests_total", method=m) for m in WRITES)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pods = Pods(mount_config_map(folder / "monitor"), folder)
        node = Node(user, pods)

        def starts(attempt, *, syncs=True):
            def found():
                if syncs:
                    node.sync()
                return len(files := list(folder.glob(f"began-{attempt}-*"))) == size and files

            files = eventually(found, PATIENCE_SECONDS, interval=0.25)
            user.wait_for("Running")
            time.sleep(15)  # for every agent to join, and for delayed writes
            return [each.stat().st_mtime for each in files]

        try:
            user.apply(job)
            starts(0)
            before, killed = writes(), time.time()
            os.kill(int((folder / "began-0-1").read_text()), signal.SIGKILL)
            seconds = max(starts(1, syncs=how == "group")) - killed
            written = writes() - before
            server.delete(user.path())
        finally:
            pods.close()
    print(f"{size} pods, {how}: {seconds:.2f} s, {written:.0f} writes", flush=True)
    return seconds, written


async def measure(server, operator, sizes):
    routes = [
        web.get("/portForward/{namespace}/{pod}", port_forward),
        web.get("/containerLogs/{rest:.*}", empty_log),
    ]
    runner = await serve_node(server, routes)
    results = {
        (size, how): await asyncio.to_thread(restart, server, operator, size, how)
        for size in sizes
        for how in ("in-place", "group")
    }
    operator.kill()
    await runner.cleanup()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", type=int, default=16, help="pods (default: 16)")
    parser.add_argument("--large", type=int, default=256, help="pods (default: 256)")
    args = parser.parse_args()
    if min(args.small, args.large) < 2:
        parser.error("a job needs at least 2 pods")
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        with Operator(server, "--enable-scheme=PyTorchJob") as operator:
            results = asyncio.run(measure(server, operator, (args.small, args.large)))
    (seconds, writes), (_, fewer) = (results[n, "in-place"] for n in (args.large, args.small))
    print(f"in place against group: {seconds / results[args.large, 'group'][0]:.2f} times")
    print(f"writes in place, large against small: {writes / fewer:.2f} times (target: 1.25)")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    return 0 if seconds < TARGET_SECONDS and writes <= 1.25 * fewer else 1


if __name__ == "__main__":
    sys.exit(main())
