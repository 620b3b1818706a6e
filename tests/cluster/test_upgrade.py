"""Jobs of every kind begin under the last release, and end under this checkout."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from drawbar.apis.registry import APIS
from drawbar.install.choices import NAME, OWN_NAMESPACE
from drawbar.lifecycle.objects.monitor_command import VOLUME
from tests.support.cluster.cluster import Cluster
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.operator_image import CHECKOUT, build_operator_image
from tests.support.cluster.submitted import Submitted, shell_role
from tests.support.jobs import manifest
from tests.support.tools import cached, unavailable
from tests.support.trainjob import part, runtime, trainjob

pytestmark = [pytest.mark.cluster, pytest.mark.long]

RELEASED = "7d46032"
OLD_IMAGE = "localhost/drawbar:released"
SCRIPT = "until [ -s /tmp/code ]; do sleep 0.5; done; exit `cat /tmp/code`"
PROGRAM = """
import os, time
while not os.path.exists("/tmp/code"):
    time.sleep(0.5)
time.sleep(0.2)
raise SystemExit(int(open("/tmp/code").read()))
"""
ROLES = {
    "PyTorchJob": ("Master", "Worker"),
    "TFJob": ("Chief", "Worker"),
    "MXJob": ("Scheduler", "Server", "Worker"),
    "XGBoostJob": ("Master", "Worker"),
    "MPIJob": ("Launcher", "Worker"),
    "JAXJob": ("Worker",),
    "PaddleJob": ("Master", "Worker"),
}


def released_checkout():
    def install(folder):
        archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASED], capture_output=True)
        if archive.returncode:
            unavailable(f"this checkout lacks the commit {RELEASED}: fetch its whole history")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / ".venv"], check=True)
        subprocess.run([folder / ".venv/bin/pip", "install", "--quiet", folder], check=True)

    return cached("released", [RELEASED, sys.version], install)


@pytest.fixture(scope="module")
def cluster():
    """One of its own, as the install changes."""
    if reason := why_no_cluster():
        pytest.skip(reason)
    with Cluster() as cluster, tempfile.TemporaryDirectory(dir=cluster.folder) as scratch:
        cluster.load_archive(build_operator_image(Path(scratch), released_checkout(), OLD_IMAGE))
        printed = old_drawbar(cluster, "manifests", "--image", OLD_IMAGE)
        cluster.kubectl("apply", "-f", "-", input=printed)
        cluster.kubectl("-n", OWN_NAMESPACE, "rollout", "status", f"deployment/{NAME}")
        yield cluster


def old_drawbar(cluster, *words, cwd=None):
    command = [released_checkout() / ".venv/bin/drawbar", *words]
    env = {"KUBECONFIG": str(cluster.kubeconfig)}
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def job_of(cluster, kind, **policy):
    namespace = cluster.create_namespace()
    if kind == "TrainJob":
        nodes = part(image=cluster.python_image, command=["sh", "-c", SCRIPT])
        cluster.apply(namespace, runtime(nodes, policy=""))
        job = trainjob(2)
    else:
        options = {"restart": "OnFailure", "image": cluster.python_image}
        count = 2 if len(ROLES[kind]) == 1 else 1
        roles = {name: shell_role(SCRIPT, count, **options) for name in ROLES[kind]}
        job = manifest(kind, policy={"backoffLimit": 2, **policy}, **roles)
    return Submitted(cluster, namespace, job)


def script_job(cluster, folder):
    """Its code is stored in the cluster, by the released command."""
    namespace = cluster.create_namespace()
    (folder / "train.py").write_text(PROGRAM)
    workers = shell_role("python train.py", 2, "OnFailure", image=cluster.python_image)
    job = {**manifest("PyTorchJob", Worker=workers), "metadata": {"name": "job"}}
    (folder / "job.yaml").write_text(json.dumps(job))
    old_drawbar(cluster, "submit", "job.yaml", "--code", ".", "-n", namespace, cwd=folder)
    return Submitted(cluster, namespace, job, is_applied=True)


def containers(job):
    return {
        name: (pod["metadata"]["uid"], job.container(name)["containerID"])
        for name, pod in job.pods().items()
    }


def has_monitor(job):
    return VOLUME in [each["name"] for each in job.pods()["master-0"]["spec"]["volumes"]]


def tell(job, pod, code):
    job.wait_for_container(pod)
    script = f"echo {code} > /tmp/code"
    job.kubectl("exec", f"{job.name}-{pod}", "--", "sh", "-c", script, check=False)


def fail_once(job):
    """The MPI Launcher sorts first, and so does every lead."""
    retries = job.status().get("retries", 0)
    tell(job, min(job.pods()), 1)
    job.until(lambda: job.status()["retries"] == retries + 1)


def succeed(job):
    job.until(lambda: is_up(job))
    for pod in sorted(job.pods(), reverse=True):
        if job.status().get("completionTime") is None and pod in job.pods():
            tell(job, pod, 0)


def is_up(job):
    ready, size = job.status()["ready"].split("/")
    return ready == size


def ending(job):
    def ended():
        true = {c["type"] for c in job.status()["conditions"] if c["status"] == "True"}
        return true & {"Succeeded", "Complete", "Failed"}

    (found,) = job.until(ended)
    return "Succeeded" if found == "Complete" else found


def test_no_pod_is_disturbed_and_every_job_ends_rightly(cluster, tmp_path):
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    undisturbed = [job_of(cluster, kind) for kind in APIS]
    restarted = [*(job_of(cluster, kind) for kind in APIS), script_job(cluster, tmp_path)]
    finished, out_of_retries = (job_of(cluster, "PyTorchJob", backoffLimit=1) for _ in range(2))
    suspended = job_of(cluster, "PyTorchJob", suspend=True)
    running = [*undisturbed, *restarted, out_of_retries]
    for job in (*running, finished):
        job.until(lambda job=job: is_up(job))
    fail_once(out_of_retries)
    out_of_retries.wait_for("Running")
    succeed(finished)
    result = finished.wait_for("Succeeded")
    before = {job: containers(job) for job in running}

    install_drawbar(cluster)
    images = ["get", "pods", "-o", "jsonpath={.items[*].spec.containers[*].image}"]
    finished.until(lambda: OLD_IMAGE not in cluster.kubectl("-n", OWN_NAMESPACE, *images).stdout)
    resume = '{"spec": {"runPolicy": {"suspend": false}}}'
    suspended.kubectl("patch", suspended.resource, "--type=merge", "-p", resume)
    suspended.wait_for("Running")  # so the new operator serves
    assert {job: containers(job) for job in running} == before

    tell(out_of_retries, "master-0", 1)
    for job in restarted:
        fail_once(job)
    for job in restarted:
        job.until(lambda job=job: is_up(job))
    assert [containers(job) for job in undisturbed] == [before[job] for job in undisturbed]
    assert (has_monitor(undisturbed[0]), has_monitor(restarted[0])) == (False, True)
    for job in (*undisturbed, suspended, *restarted):
        succeed(job)
    for job in (*undisturbed, suspended, *restarted):
        assert (ending(job), job.status()["restarts"]) == ("Succeeded", int(job in restarted))
    assert (ending(out_of_retries), out_of_retries.status()["retries"]) == ("Failed", 1)
    assert finished.status()["conditions"] == result["conditions"]
