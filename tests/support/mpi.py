"""MPIJobs for tests, and environments with real MPI libraries."""

from tests.support.jobs import manifest, role
from tests.support.tools import conda_env

LIBRARIES = {"openmpi4": "openmpi 4.1.*", "openmpi5": "openmpi 5.0.*"}


def mpi_environment(library):
    """The prefix of an environment with `mpirun`, mpi4py and numpy."""
    return conda_env(library, [LIBRARIES[library], "mpi4py", "numpy", "nomkl", "python 3.11.*"])


def mpi(workers=2, restart=None, *, command="mpirun python train.py", **more):
    roles = {
        "Launcher": role(1, restart, command=command.split()),
        "Worker": role(workers, restart),
    }
    return manifest("MPIJob", **(roles | more))


def horovod(workers=3, flags="", restart=None, **more):
    command = f"horovodrun -np 2 {flags} --host-discovery-script /etc/mpi/discover_hosts.sh train"
    return mpi(workers, restart, command=command, **more)
