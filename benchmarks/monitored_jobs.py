"""The operator's memory, CPU and writes while it follows many healthy, monitored jobs.

    .venv/bin/python -m benchmarks.monitored_jobs [--jobs 1000] [--seconds 60]

The operator, the API server and every tunnel through it are real. No pod runs: this process writes
the pods' statuses, and stands in for the kubelet's port-forward and for each lead's monitor, which
proves that it has the job's key, sends one healthy report and then keeps quiet, as a real one does.
The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from benchmarks.controllers.usage import at_rest, cpu_seconds, megabytes
from benchmarks.stand_in_node import NODE, accept_tunnel, serve_node
from drawbar.monitor import wire
from tests.support.apiserver import ApiServer
from tests.support.jobs import env_of, manifest, role
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

WRITES = ("POST", "PUT", "PATCH", "DELETE")
TARGET_MB, TARGET_PERCENT = 250, 5


class Kubelet:
    def __init__(self):
        self.keys = {}  # by pod
        self.tunnels = 0

    async def port_forward(self, request):
        link = await accept_tunnel(request)
        lines, heard = wire.Lines(), 0
        handshake = wire.Handshake(self.keys[request.match_info["pod"]], wire.CONTROL)
        async for frame in link:
            lines.feed(frame.data[1:])
            while (message := lines.pop()) is not None:
                heard += 1
                if heard == 1:
                    await link.send_bytes(b"\0" + wire.encode(handshake.challenge(message)))
                elif heard == 2:
                    handshake.verify(message)
                    self.tunnels += 1
                else:
                    answer = {"type": "report", "report": {"progress": 0.1}}
                    await link.send_bytes(b"\0" + wire.encode(answer))
        self.tunnels -= heard >= 2
        return link


def start_jobs(server, kubelet, count):
    namespace = server.create_namespace()
    pods = f"/api/v1/namespaces/{namespace}/pods"

    def create(number):
        roles = {
            name: role(command=["python", "train.py"], pod={"nodeName": NODE})
            for name in ("Master", "Worker")
        }
        job = manifest("PyTorchJob", f"job-{number}", settings={"start-gate": "false"}, **roles)
        job["metadata"] = {key: job["metadata"][key] for key in ("name", "annotations")}
        server.create(f"/apis/kubeflow.org/v1/namespaces/{namespace}/pytorchjobs", job)

    def start(name):
        pod = eventually(lambda: server.find(f"{pods}/{name}"), 600, interval=1)
        kubelet.keys[name] = env_of(pod)["DRAWBAR_MONITOR_KEY"]
        running = {"running": {"startedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}}
        names = {"name": "pytorch", "image": "trainer:1", "imageID": ""}
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{**names, "state": running, "ready": True, "restartCount": 0}],
        }
        server.patch(f"{pods}/{name}/status", {"status": status})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(count)))
        list(
            pool.map(start, (f"job-{n}-{r}-0" for n in range(count) for r in ("master", "worker")))
        )


async def measure(server, operator, count, seconds):
    kubelet, pid = Kubelet(), operator.process.pid
    runner = await serve_node(
        server, [web.get("/portForward/{namespace}/{pod}", kubelet.port_forward)]
    )
    await asyncio.to_thread(start_jobs, server, kubelet, count)
    await asyncio.to_thread(eventually, lambda: kubelet.tunnels == count, 600, interval=1)
    await at_rest(pid, seconds=5, limit=120)

    def counts():
        writes = sum(operator.metric("rest_client_requests_total", method=m) for m in WRITES)
        return writes, operator.metric("controller_runtime_reconcile_total")

    before, cpu = counts(), cpu_seconds(pid)
    await asyncio.sleep(seconds)
    share = (cpu_seconds(pid) - cpu) / seconds
    writes, passes = (now - then for now, then in zip(counts(), before, strict=True))
    peak, tunnels = megabytes(pid, peak=True), kubelet.tunnels
    print(f"{count} jobs of 2 pods, {tunnels} tunnels, at rest for {seconds} s")
    print(f"memory: {megabytes(pid):.0f} MB, and {peak:.0f} MB at most (target {TARGET_MB})")
    print(f"CPU: {share:.1%} of a core (target {TARGET_PERCENT}%)")
    print(f"API writes: {writes:.0f} (target 0), after {before[0]:.0f} to start the jobs")
    print(f"passes: {passes:.0f}, after {before[1]:.0f}")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    operator.kill()
    await runner.cleanup()
    return tunnels == count and peak < TARGET_MB and 100 * share < TARGET_PERCENT and not writes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        with Operator(server, "--enable-scheme=PyTorchJob", "--monitor=true") as operator:
            return int(not asyncio.run(measure(server, operator, options.jobs, options.seconds)))


if __name__ == "__main__":
    sys.exit(main())
