"""The steps from MPI Operator, with real Job and garbage controllers and the shipped RBAC.

That operator itself does not run. Its objects are laid out as its source makes them.
"""

import time
from datetime import UTC, datetime

import pytest

from drawbar.operator.observe.crd_ownership import RECHECK_SECONDS
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_role
from tests.support.mpi import over_ssh

pytestmark = [pytest.mark.cluster, pytest.mark.long]

PREFIX = "training.kubeflow.org"
SELECTOR = {f"{PREFIX}/job-name": "job", f"{PREFIX}/operator-name": "mpi-operator"}
JOB = over_ssh(
    Launcher=shell_role(UNTIL_RELEASED, restart="OnFailure"),
    Worker=shell_role("sleep 600", 2),
    policy={"cleanPodPolicy": "Running"},
    settings={"start-gate": "false"},
)


def start_as_mpi_operator(job):
    uid = job.cluster.get(job.path)["metadata"]["uid"]
    owner = {"apiVersion": JOB["apiVersion"], "kind": "MPIJob", "name": "job", "uid": uid}

    def child(version, kind, name, labels=None, **fields):
        owners = [{**owner, "controller": True}]
        metadata = {"name": name, "labels": labels or {"app": "job"}, "ownerReferences": owners}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    def pod(role, name, restart):
        spec = JOB["spec"]["mpiReplicaSpecs"][role]["template"]["spec"]
        return {**spec, "hostname": name, "subdomain": "job", "restartPolicy": restart}

    labels = {**SELECTOR, f"{PREFIX}/job-role": "launcher"}
    template = {
        "metadata": {"labels": labels},
        "spec": pod("Launcher", "job-launcher", "OnFailure"),
    }
    workers = [f"job-worker-{n}" for n in range(2)]
    job.cluster.apply(
        job.namespace,
        child("v1", "Service", "job", spec={"clusterIP": "None", "selector": SELECTOR}),
        child("v1", "ConfigMap", "job-config", data={"hostfile": "", "discover_hosts.sh": ""}),
        child("v1", "Secret", "job-ssh", stringData={"ssh-privatekey": "a", "ssh-publickey": "b"}),
        *(
            child("v1", "Pod", name, SELECTOR, spec=pod("Worker", name, "Never"))
            for name in workers
        ),
        child("batch/v1", "Job", "job-launcher", spec={"template": template}),
    )
    job.until(lambda: list(job.phases().values()) == ["Running"] * 3)
    conditions = [{"type": each, "status": "True"} for each in ("Created", "Running")]
    job.cluster.patch(f"{job.path}/status", {"status": {"conditions": conditions}})


def test_running_jobs_are_left_to_mpi_operator_and_then_carry_on(drawbar_cluster, submit):
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    leases = "/apis/coordination.k8s.io/v1/namespaces/mpi-operator/leases"
    drawbar_cluster.create_namespace("mpi-operator")
    lease = {"metadata": {"name": "mpi-operator"}, "spec": {"renewTime": renewed}}
    drawbar_cluster.create(leases, lease)
    try:
        time.sleep(RECHECK_SECONDS + 1)
        jobs = ending, disturbed = submit(JOB), submit(JOB)
        for job in jobs:
            start_as_mpi_operator(job)
        assert [list(job.status()) for job in jobs] == [["conditions"]] * 2
    finally:
        drawbar_cluster.delete(f"{leases}/mpi-operator")
        drawbar_cluster.delete_namespace("mpi-operator")

    def objects(job):
        kinds = "pods,services,configmaps,secrets"
        return job.kubectl("get", kinds, "-o", "jsonpath={.items[*].metadata.uid}").stdout

    for job, before in [(job, objects(job)) for job in jobs]:
        job.until(lambda job=job: job.status()["ready"] == "3/3")
        assert (objects(job), job.findings()) == (before, {})
        assert not job.kubectl("get", "jobs", "-o", "name").stdout

    launcher = ending.status()["adoptedPod"].removeprefix("job-")
    ending.release(launcher)
    assert ending.wait_for("Succeeded")["restarts"] == 0
    ending.until(lambda: list(ending.pods()) == [launcher])
    ending.delete()

    disturbed.kubectl("delete", "pod", "job-worker-1")
    whole = dict.fromkeys(["launcher", "worker-0", "worker-1"], "Running")
    disturbed.until(lambda: disturbed.phases() == whole)
    status = disturbed.wait_for("Running")
    assert (status["disruptions"], status.get("retries", 0)) == (1, 0)
