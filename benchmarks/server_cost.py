"""What each write for a small job costs the API server and etcd, and what our CRD adds to that.

    .venv/bin/python -m benchmarks.server_cost [--count 400]

No controller runs. Each object is created so many times, in turn with the others, and the figure is
the CPU of both processes for one. The CRD is tried whole, with no CEL rules, and with no schema.
"""

import argparse
import copy
import time
from collections import defaultdict
from functools import partial

from msgspec import structs

from benchmarks.controllers import workloads
from benchmarks.controllers.usage import cpu_seconds
from drawbar.apis.crd_types import RULES
from drawbar.apis.registry import APIS
from drawbar.common.merge import merged
from drawbar.lifecycle.actions import Create
from drawbar.monitor import bundle
from tests.support.apiserver import ApiServer
from tests.support.jobs import UID
from tests.support.monitored import SITE
from tests.support.waiting import eventually
from tests.support.world import World

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
UNTYPED = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
ROUNDS = 5


def without_rules(schema):
    if isinstance(schema, dict):
        return {key: without_rules(value) for key, value in schema.items() if key != RULES}
    return schema


def job_under(server, group, change):
    """The path and a job for a copy of the PyTorchJob CRD with a changed schema."""
    [crd] = copy.deepcopy(APIS["PyTorchJob"].definitions())
    crd["metadata"]["name"], crd["spec"]["group"] = f"pytorchjobs.{group}", group
    for version in crd["spec"]["versions"]:
        version["schema"]["openAPIV3Schema"] = change(version["schema"]["openAPIV3Schema"])
    server.create(CRDS, crd)
    eventually(partial(server.find, f"/apis/{group}/v1/pytorchjobs"), 60)
    job = {**workloads.pytorch_job("job", 4), "apiVersion": f"{group}/v1"}
    return f"/apis/{group}/v1/namespaces/{{}}/pytorchjobs", job


def children():
    """The last of each kind that the lifecycle makes for the job."""
    site = structs.replace(SITE, monitor_files=bundle.files())
    job = merged(workloads.pytorch_job("job", 4), {"metadata": {"uid": UID}})
    world = World(job, site).settle()
    made = (action.manifest for action in world.actions if isinstance(action, Create))
    return {manifest["kind"]: manifest for manifest in made}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=400)
    each_round = max(1, parser.parse_args().count // ROUNDS)
    ours, spent = children(), defaultdict(float)
    with ApiServer() as server:
        objects = {
            "Job": (workloads.BATCH_JOBS, workloads.indexed_job("job", 4)),
            "PyTorchJob": job_under(server, "whole.example", lambda schema: schema),
            "PyTorchJob, no CEL": job_under(server, "no-rules.example", without_rules),
            "PyTorchJob, no schema": job_under(server, "untyped.example", lambda _: UNTYPED),
            "bare pod": (workloads.PODS, workloads.bare_pods("job", 1)[0]),
            "worker's pod": (workloads.PODS, ours["Pod"]),
            "Service": (workloads.SERVICES, ours["Service"]),
            "monitor's ConfigMap": ("/api/v1/namespaces/{}/configmaps", ours["ConfigMap"]),
        }
        pids = [process.pid for process in server.processes.values()]
        time.sleep(10)  # it publishes the CRDs' schemas meanwhile
        for round_ in range(ROUNDS + 1):  # the first only warms it
            for title, (path, body) in objects.items():
                namespace, before = server.create_namespace(), cpu_seconds(*pids)
                for number in range(each_round):
                    metadata = {**body["metadata"], "name": f"a{number}", "namespace": namespace}
                    server.create(path.format(namespace), {**body, "metadata": metadata})
                spent[title] += (cpu_seconds(*pids) - before) * bool(round_)
    for title, seconds in spent.items():
        milliseconds, ratio = 1000 * seconds / (ROUNDS * each_round), seconds / spent["bare pod"]
        print(f"{title:22} {milliseconds:5.1f} ms, {ratio:.2f} times a bare pod")


if __name__ == "__main__":
    main()
