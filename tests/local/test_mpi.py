"""MPIJobs on this machine, where the runner stands in for `kubectl exec`."""

import signal

import pytest
import yaml

from tests.local.project import EXAMPLES, holder, said
from tests.support.environments import environment
from tests.support.jobs import manifest, role
from tests.support.mpi import assert_trained, mpi, mpi_environment, over_ssh

EXAMPLE = EXAMPLES / "mpi/job.yaml"
KUBEXEC = '"$OMPI_MCA_plm_rsh_agent"'
HANGS = """\
import os, time, torch, torch.distributed as dist
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
for step in range(10):
    dist.all_reduce(torch.ones(1))
    if (rank, step) == (1, 5):
        time.sleep(600)
"""
WAITS = """\
import time
from mpi4py.MPI import COMM_WORLD as world
time.sleep(30 * world.rank)
print(f"sum {world.allreduce(1)}")
"""


def scripted(script, worker=None):
    return mpi(Launcher=role(command=["sh", "-c", script]), Worker=worker or role(2))


@pytest.mark.frameworks
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5"])
def test_the_example_trains_with_its_ranks_in_the_workers(project, library):
    assert_trained(project.run(EXAMPLE, "--python", mpi_environment(library)).stdout)


@pytest.mark.frameworks
@pytest.mark.long
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5", "mpich"])
def test_the_ssh_example_trains_with_no_sshd(project, library):
    job = yaml.safe_load(EXAMPLE.with_name("ssh.yaml").read_text())
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none"]
    if library == "mpich":
        job["spec"]["mpiImplementation"], mpirun = "MPICH", ["mpirun", "-genvnone"]
    command = [*mpirun, "python", EXAMPLE.with_name("train.py")]
    assert_trained(project.run(job, "--python", mpi_environment(library), "--", *command).stdout)


def test_a_v2beta1_workers_sshd_is_not_started(project):
    launcher = role(command=["sh", "-c", f"{KUBEXEC} job-worker-1 'echo $K_MPI_JOB_ROLE'"])
    done = project.run(over_ssh(Launcher=launcher, Worker=role(2, command=["/no/sshd"])))
    assert said(done.stdout, "launcher") == ["worker"]


@pytest.mark.frameworks
def test_open_mpi_5_with_a_hostfile_of_its_own_fails_and_does_not_hang(project):
    command = ["mpirun", "--allow-run-as-root", "--hostfile", "/etc/mpi/hostfile", "true"]
    done = project.run(EXAMPLE, "--python", mpi_environment("openmpi5"), "--", *command, status=1)
    assert "Remove --hostfile" in done.stdout


def test_a_command_runs_with_the_workers_variables_and_only_in_the_jobs_pods(project):
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}
    script = (
        f"export OWN=1; {KUBEXEC} -x job-worker-1 'echo $HOSTNAME [$OWN] \"$TOKEN\"; exit 7'; "
        f"echo exit $?; {KUBEXEC} elsewhere true; echo exit $?"
    )
    keys = holder("Secret", "keys", stringData={"token": "it's $(id) `id`"})
    done = project.run(project.write(scripted(script, role(2, env=[secret])), keys))
    assert said(done.stdout, "launcher") == [
        "job-worker-1 [] it's $(id) `id`",
        "exit 7",
        "Error: elsewhere is not a running pod of this job",
        "exit 1",
    ]


def test_a_command_on_the_command_line_replaces_the_launchers_alone(project):
    done = project.run(mpi(), "--workers", "3", "--", "cat", "/etc/mpi/hostfile")
    assert said(done.stdout, "launcher") == [f"job-worker-{n} slots=1" for n in range(3)]
    assert said(done.stdout, "worker-0") == []


def test_daemons_that_the_launcher_started_in_workers_are_stopped_with_it(project):
    daemon = "(sleep 300 >/dev/null 2>&1 &); touch started"
    process = project.start(scripted(f"{KUBEXEC} job-worker-0 '{daemon}'; sleep 301"))
    project.wait_for("started")
    assert any("sleep 300" in line for line in project.processes())
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)  # which checks that no process is left


def launcher_alone(project, program):
    (project.root / "ranks.py").write_text(program)
    mpirun = mpi_environment("openmpi5") / "bin/mpirun"
    command = [str(mpirun), "--allow-run-as-root", "--bind-to", "none", "python", "ranks.py"]
    return manifest(
        "MPIJob",
        Launcher=role(command=command),
        spec={"slotsPerWorker": 2, "runLauncherAsWorker": True},
        policy={"backoffLimit": 0},
        settings={"monitor": "true", "hang-timeout": "1s"},
    ) | {"apiVersion": "kubeflow.org/v2beta1"}


@pytest.mark.frameworks
@pytest.mark.long
def test_a_rank_that_hangs_in_the_launcher_is_named(project):
    done = project.run(launcher_alone(project, HANGS), "--python", environment("torch"), status=1)
    cause = " ".join(done.stdout.partition("Cause:")[2].split())
    assert "for rank 1 (job-launcher on localhost), which is at ranks.py:7" in cause


@pytest.mark.frameworks
@pytest.mark.long
def test_a_long_wait_in_mpi4py_is_not_taken_for_a_hang(project):
    done = project.run(launcher_alone(project, WAITS), "--python", mpi_environment("openmpi5"))
    assert said(done.stdout, "launcher").count("sum 2") == 2
