"""Real programs fail under real launchers, and the report gives the true cause."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.local.project import job
from tests.support.environments import environment
from tests.support.jobs import role
from tests.support.mpi import mpi, mpi_environment

pytestmark = pytest.mark.frameworks

TORCHRUN, ALONE = "torchrun failing.py", "failing.py --alone"
OWN = "ValueError: the shard has no labels"


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long, id=case[1])


def cause_and_remedy(done):
    report = done.stdout.rpartition("\nCause:")[2]
    print(done.stdout.rpartition("\nLast lines")[2])  # for `pytest -s`
    return " ".join(report.split())


@pytest.mark.parametrize(
    ("packages", "command", "expected"),
    [
        ("torch", f"{TORCHRUN} loader", ["KeyError: 'label'", "in rank 1", "in __getitem__"]),
        long("torch", f"{TORCHRUN} killed", ["(ProcessKilled)", "in rank 1", "If memory ran out"]),
        long("torch", f"{TORCHRUN} raise", [OWN, "in rank 1", "failing.py:", "in fail."]),
        long("torch", f"{TORCHRUN} loader-killed", ["(DataLoaderKilled)", "num_workers=0"]),
        long("torch", f"{TORCHRUN} segfault", ["SIGSEGV", "in rank 1", "PYTHONFAULTHANDLER"]),
        long("torch", f"{TORCHRUN} full", ["(DiskFull)", "in rank 1", "Free space"]),
        long("torch", f"{TORCHRUN} memory", ["(OutOfMemory)", "in rank 1"]),
        long("torch", f"{TORCHRUN} raise --lr 1", ["(BadArguments)", "--lr 1"]),
        long("torch", f"python {ALONE} gpu", ["(GPUUnavailable)", "use the CPU"]),
        long("torch", "python failing.py raise --spawn", [OWN, "in local rank 1"]),
        long("huggingface", f"accelerate launch --cpu {ALONE} trainer", ["IndexError", "_trainer"]),
        long("huggingface", f"{TORCHRUN} 401", ["(AccessDenied)", "HF_TOKEN"]),
        long("huggingface", f"python {ALONE} 429", ["(RateLimited)", "download once"]),
        long("huggingface", f"python {ALONE} lightning", ["shapes cannot", "in training_step"]),
    ],
)
def test_a_pytorch_job(project, packages, command, expected):
    if command.endswith("full") and sys.platform != "linux":
        pytest.skip("needs /dev/full")
    shutil.copy(Path(__file__).with_name("failing.py"), project.root)
    manifest = job(command, nprocPerNode="1" if ALONE in command else "2")
    told = cause_and_remedy(project.run(manifest, "--python", environment(packages), status=1))
    assert [each for each in expected if each not in told] == [], told


@pytest.mark.parametrize(
    ("library", "ending", "expected"),
    [
        ("openmpi4", "{}['label']", ["KeyError: 'label'", "in rank 1", "fit.py:3"]),
        long("openmpi5", "os.kill(os.getpid(), 9)", ["(ProcessKilled)", "in rank 1"]),
    ],
)
def test_an_mpi_job(project, library, ending, expected):
    (project.root / "fit.py").write_text(
        f"import os, time\nif os.environ['OMPI_COMM_WORLD_RANK'] == '1':\n    {ending}\n"
        "time.sleep(60)\n"
    )
    command = ["mpirun", "--allow-run-as-root", "-np", "2", sys.executable, "fit.py"]
    manifest = mpi(Launcher=role(1, "Never", command=command), Worker=role(2))
    told = cause_and_remedy(project.run(manifest, "--python", mpi_environment(library), status=1))
    assert [each for each in expected if each not in told] == [], told
