"""MPIJob `v2beta1` across both nodes, over a real sshd."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import images
from tests.support.cluster.fitting import fit
from tests.support.mpi import assert_trained, mpi_environment
from tests.support.tools import conda_env

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

EXAMPLE = Path(__file__).parents[2] / "examples/mpi"
WORKERS = {"matchLabels": {"training.kubeflow.org/job-role": "worker"}}
APART = {"labelSelector": WORKERS, "topologyKey": "kubernetes.io/hostname"}
USERS = "root:*:0:0::/root:/bin/sh\ntrainer:*:1000:1000::/home/trainer:/bin/sh\nsshd:*:74:74::/:\n"
IMPLEMENTATIONS = {"mpich": "MPICH", "intelmpi": "Intel"}


def ssh_image(cluster, library, port):
    """As the example's Dockerfile makes it. Only the one for port 2222 has `getent`."""
    ssh, getent = conda_env("openssh", ["openssh"]), Path(shutil.which("getent"))
    path = f"{mpi_environment(library)}/bin:{images.IMAGE_PATH}"
    files = {
        "/etc/passwd": USERS,
        "/var/empty/.keep": "",
        "/etc/ssh/sshd_config": "StrictModes no\nPidFile none\nHostKey /root/.ssh/id_rsa\n"
        f"SetEnv PATH={path} OMP_NUM_THREADS=1\n",
        "/etc/ssh/ssh_config": f"Port {port}\nStrictHostKeyChecking no\n"
        "UserKnownHostsFile /dev/null\n",
        "/usr/sbin/sshd": f'#!/bin/sh\nexec {ssh}/bin/sshd -f /etc/ssh/sshd_config "$@"\n',
        "/usr/bin/ssh": f'#!/bin/sh\nexec {ssh}/bin/ssh -F /etc/ssh/ssh_config "$@"\n',
        **({"/usr/bin/getent": getent} if port == 2222 else {}),
    }
    layers = [*images.python_image().layers, files]
    return cluster.load_image(images.Image(f"localhost/{library}-ssh:{port}", layers))


def parts(job):
    return [each["template"]["spec"] for each in job["spec"]["mpiReplicaSpecs"].values()]


@pytest.fixture(scope="module")
def example(drawbar_cluster, submit):
    def example(library, *, root=False, late=0, change=None):
        job = yaml.safe_load((EXAMPLE / "ssh.yaml").read_text())
        spec, (launcher, worker) = job["spec"], parts(job)
        spec["mpiImplementation"] = IMPLEMENTATIONS.get(library, "OpenMPI")
        spec["runPolicy"] = {"backoffLimit": 0}
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}
        worker["affinity"] = {"podAntiAffinity": apart}
        mpirun, sshd = launcher["containers"][0], worker["containers"][0]
        mpirun["image"] = sshd["image"] = ssh_image(drawbar_cluster, library, 22 if root else 2222)
        if library in IMPLEMENTATIONS:  # or every rank would get the Launcher's HOSTNAME
            mpirun["command"] = ["mpiexec.hydra", "-genvnone", "python", "train.py"]
        elif root:
            mpirun["command"].insert(1, "--allow-run-as-root")
        if root:
            del spec["sshAuthMountPath"], launcher["securityContext"], worker["securityContext"]
            del sshd["command"]
        if late:
            usual = " ".join(sshd.get("command", ["/usr/sbin/sshd", "-De"]))
            sshd["command"] = ["sh", "-c", f"sleep {late}; exec {usual}"]
        if change:
            change(job)

        def fitted(namespace):
            options = {"environment": mpi_environment(library), "folder": EXAMPLE}
            made, ssh = (
                fit(drawbar_cluster, namespace, job, **options),
                conda_env("openssh", ["openssh"]),
            )
            for pod in parts(made):
                pod["volumes"].append({"name": "ssh", "hostPath": {"path": str(ssh)}})
                mount = {"name": "ssh", "mountPath": str(ssh), "readOnly": True}
                pod["containers"][0]["volumeMounts"].append(mount)
            return made

        return submit(fitted)

    return example


def assert_trained_at_first_try(job):
    assert job.wait_for("Succeeded")["restarts"] == 0
    assert_trained(job.logs("launcher"))
    assert job.logs("launcher", "drawbar-dns") == ""  # it did not give up
    nodes = {pod["spec"]["nodeName"] for name, pod in job.pods().items() if name != "launcher"}
    assert nodes == {"node1", "node2"}


def test_the_example_trains_as_a_user_whose_sshd_starts_late(example):
    assert_trained_at_first_try(example("openmpi5", late=5))


@pytest.mark.long
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5", "mpich", "intelmpi"])
def test_each_library_trains_as_root_and_as_a_user_with_workers_20_s_late(example, library):
    for job in [example(library, root=True), example(library, late=20)]:
        assert_trained_at_first_try(job)


@pytest.mark.long
def test_a_v1_job_trains_beside_one_whose_root_workers_are_late(example, drawbar_cluster, submit):
    late = example("mpich", root=True, late=20)
    old = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    options = {"environment": mpi_environment("openmpi4"), "folder": EXAMPLE}
    beside = submit(lambda namespace: fit(drawbar_cluster, namespace, old, **options))
    beside.wait_for("Succeeded")
    assert_trained(beside.logs("launcher"))
    assert_trained_at_first_try(late)


@pytest.mark.long
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5", "mpich"])
def test_the_launcher_runs_ranks_too(example, library):
    def change(job):
        job["spec"] |= {"runLauncherAsWorker": True, "slotsPerWorker": 1}
        job["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"

    job = example(library, change=change)
    job.wait_for("Succeeded")
    for rank, pod in enumerate(["launcher", "worker-0", "worker-1"]):
        assert f"rank {rank} on allreduce-{pod}" in job.logs("launcher")
    assert job.logs("launcher", "drawbar-dns") == ""


@pytest.mark.long
def test_a_quick_restart_reaches_the_new_workers_though_dns_has_cached_the_old(example):
    def change(job):
        job["spec"]["runPolicy"]["backoffLimit"] = 1
        mpirun = parts(job)[0]["containers"][0]
        script = f'{" ".join(mpirun["command"])} && [ "$DRAWBAR_ATTEMPT" = 1 ]'
        mpirun["command"] = ["sh", "-c", script]

    job = example("mpich", change=change)
    assert job.wait_for("Succeeded")["restarts"] == 1
    assert_trained(job.logs("launcher"))


@pytest.mark.long
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5", "mpich"])
def test_ssh_refusals_are_explained(example, library):
    def other_port(job):
        parts(job)[1]["containers"][0]["command"][3] = "2200"

    def strict(job):
        parts(job)[1]["containers"][0]["command"] += ["-o", "AuthorizedKeysFile=none"]

    jobs = {"Connection refused": other_port, "Permission denied": strict}
    for text, job in [(text, example(library, change=each)) for text, each in jobs.items()]:
        job.wait_for("Failed")
        job.wait_for_finding("SSHFailed", text)
