"""The traps of kinds other than PyTorchJob, whose own are tested through `drawbar check`."""

import pytest
from msgspec import structs

from drawbar.frameworks.base import Framework
from drawbar.frameworks.registry import FRAMEWORKS, read_job
from drawbar.frameworks.traps import traps
from drawbar.jobs.fields import COUNT
from tests.jobs.samples import LAUNCHED, role


class Launched(Framework):
    kind = structs.replace(LAUNCHED, name="MPIJob", options={"slotsPerWorker": COUNT})

    def variables(self, job, replica, peers):
        return ()


def warnings(kind, spec):
    job = read_job({"kind": kind, "metadata": {"name": "job"}, "spec": spec})
    assert job.problems == ()
    return [problem.message.partition(";")[0] for problem in traps(job)]


def test_mxnet_workers_with_no_scheduler():
    (warning,) = warnings("MXJob", {"mxReplicaSpecs": {"Worker": role(2)}})
    assert "each trains on its own" in warning
    assert warnings("MXJob", {"mxReplicaSpecs": {"Worker": role(1)}}) == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mpirun -np 8 python t.py", []),
        ("mpirun --oversubscribe -np 9 python t.py", []),
        ("mpirun python t.py -n 5", []),
        ("mpirun --bind-to none -np 9 python t.py", ["-np 9 contradicts the job's 8 slots"]),
    ],
)
def test_mpirun_s_process_count(monkeypatch, command, expected):
    monkeypatch.setitem(FRAMEWORKS, "MPIJob", Launched())
    launcher = role()
    launcher["template"]["spec"]["containers"][0]["command"] = command.split()
    roles = {"Launcher": launcher, "Worker": role(2)}
    assert warnings("MPIJob", {"slotsPerWorker": 4, LAUNCHED.replica_field: roles}) == expected
