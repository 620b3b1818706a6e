"""What the owner of a job in trouble does, and can see."""

import json
import os
import subprocess
from collections import Counter

from tests.support.cluster.submitted import shell_role
from tests.support.jobs import manifest
from tests.support.operator import DRAWBAR

FOREVER = "trap 'exit 143' TERM; echo training; sleep 3600 & wait"


def shell(script=FOREVER, replicas=1, restart="OnFailure", **more):
    return shell_role(script, replicas, restart, **more)


def pytorch(master, worker=None, **more):
    return manifest("PyTorchJob", Master=master, **({"Worker": worker} if worker else {}), **more)


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def settled(job, reasons, **fields):
    """The status, once it has these fields, and these findings in this order and no others."""

    def check():
        status = job.status()
        assert [f["reason"] for f in status.get("findings", [])] == reasons.split(), status
        assert fields.items() <= status.items(), status
        return status

    return job.until(check)


def event_counts(job):
    path = f"/api/v1/namespaces/{job.namespace}/events?fieldSelector=involvedObject.name={job.name}"
    return Counter(event["reason"] for event in job.cluster.get(path)["items"])


def pod_path(job, pod):
    return f"/api/v1/namespaces/{job.namespace}/pods/{job.name}-{pod}"


def evict(job, pod):
    metadata = {"name": f"{job.name}-{pod}"}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    job.cluster.create(f"{pod_path(job, pod)}/eviction", eviction)


def why(job, *args):
    command = [*DRAWBAR, "why", job.name, "-n", job.namespace, *args]
    variables = {**os.environ, "KUBECONFIG": str(job.cluster.kubeconfig), "COLUMNS": "200"}
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert not done.stderr
    return done


def report(job):
    return json.loads(why(job, "-o", "json").stdout)
