"""MPIJobs for tests, and environments with real MPI libraries."""

import re

from tests.support.jobs import manifest, role
from tests.support.tools import conda_env

LIBRARIES = {"openmpi4": "openmpi 4.1.*", "openmpi5": "openmpi 5.0.*", "intelmpi": "impi_rt"}


def mpi_environment(library):
    """The prefix of an environment with `mpirun`, mpi4py and numpy."""
    package = {**LIBRARIES, "mpich": "mpich 4.*"}[library]
    return conda_env(library, [package, "mpi4py", "numpy", "nomkl", "python 3.11.*"])


def assert_trained(output):
    """The example's loss fell, and its four ranks, two in each Worker, hold the same weights."""
    losses = [float(loss) for loss in re.findall(r"step \d+ loss ([\d.]+)", output)]
    assert losses and losses[-1] < losses[0] / 3, output
    ranks = dict(re.findall(r"(rank \d on \S+) weights (\w+)", output))
    assert list(ranks) == [f"rank {n} on allreduce-worker-{n // 2}" for n in range(4)], output
    assert len(set(ranks.values())) == 1, output


def mpi(workers=2, restart=None, *, command="mpirun python train.py", **more):
    roles = {
        "Launcher": role(1, restart, command=command.split()),
        "Worker": role(workers, restart),
    }
    return manifest("MPIJob", **(roles | more))


def over_ssh(workers=2, restart=None, **more):
    return {**mpi(workers, restart, **more), "apiVersion": "kubeflow.org/v2beta1"}


def horovod(workers=3, flags="", restart=None, **more):
    command = f"horovodrun -np 2 {flags} --host-discovery-script /etc/mpi/discover_hosts.sh train"
    return mpi(workers, restart, command=command, **more)
