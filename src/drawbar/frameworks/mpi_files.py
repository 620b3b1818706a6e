"""The files in an MPIJob's /etc/mpi: who the hosts are, and how to run a command on one."""

import shlex
from collections.abc import Sequence

FOLDER = "/etc/mpi"
AGENT = "kubexec.sh"
HOSTFILE = "hostfile"
HYDRA_HOSTFILE = "hostfile.hydra"
DISCOVERY = "discover_hosts.sh"

# As ssh does, it takes options on either side of the host, and joins the rest for a shell.
# The letters are those of ssh's and rsh's options that have a value.
_AGENT = """\
#!/bin/sh
valued=:B:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:
while getopts "$valued" option; do :; done
shift $((OPTIND - 1))
[ $# -gt 1 ] || {{ echo "usage: kubexec.sh [OPTIONS] POD COMMAND" >&2; exit 255; }}
pod=${{1##*@}}
shift
OPTIND=1
while getopts "$valued" option; do :; done
shift $((OPTIND - 1))
[ "$pod" != {launcher} ] || exec /bin/sh -c "$*"
exec {kubectl} exec {flags} "$pod" -- /bin/sh -c "$*"
"""


def agent(kubectl: str, namespace: str, container: str, launcher: str) -> str:
    flags = shlex.join([f"--namespace={namespace}", f"--container={container}"])
    return _AGENT.format(kubectl=shlex.quote(kubectl), flags=flags, launcher=shlex.quote(launcher))


def hostfile(hosts: Sequence[str], slots: int) -> str:
    return "".join(f"{host} slots={slots}\n" for host in hosts)


def hydra_hostfile(hosts: Sequence[str], slots: int) -> str:
    """For Intel MPI and MPICH, which cannot read `slots=`."""
    return "".join(f"{host}:{slots}\n" for host in hosts)


def discovery(hosts: Sequence[str], slots: int) -> str:
    return "#!/bin/sh\n" + "".join(f"echo {shlex.quote(f'{host}:{slots}')}\n" for host in hosts)
