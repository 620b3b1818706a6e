"""The files in an MPIJob's /etc/mpi: the list of hosts, and how to run a command on one."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

FOLDER = "/etc/mpi"
AGENT = "kubexec.sh"
HOSTFILE = "hostfile"
HYDRA_HOSTFILE = "hostfile.hydra"
DISCOVERY = "discover_hosts.sh"
ONE_HOSTFILE = "hostfile.local"
RANK_AGENT = "rank.sh"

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
{guard}[ "$pod" != {launcher} ] || exec /bin/sh -c "$*"
exec {kubectl} exec {flags} "$pod" -- /bin/sh -c "$*"
"""
# Open MPI 5's daemons take one another's ranks for their own if they share a host name, and hang.
# So on one machine mpirun starts every rank itself, and this moves each into its pod.
_RANK_AGENT = """\
#!/bin/sh
pod=$(printf '%s\\n' {hosts} | sed -n "$((PMIX_RANK / {slots} % {count} + 1))p")
export OMPI_COMM_WORLD_LOCAL_RANK=$((PMIX_RANK % {slots})) OMPI_COMM_WORLD_LOCAL_SIZE={slots}
[ "$pod" != {launcher} ] || exec "$@"
exec {kubectl} enter {flags} "$pod" -- /bin/sh -c 'cd "$0" && exec "$@"' "$PWD" "$@"
"""
_NO_DAEMONS = """\
case "$*" in *prted\\ *)
  echo "On one machine, Open MPI 5 cannot be given hosts. Remove --hostfile and -H." >&2
  exit 255
esac
"""


class Route(Struct, frozen=True):
    """How the Launcher reaches a Worker."""

    kubectl: str
    namespace: str
    container: str
    launcher: str  # its own name, since it may be one of the hosts

    @property
    def quoted(self) -> dict[str, str]:
        return {
            "kubectl": shlex.quote(self.kubectl),
            "flags": shlex.join([f"--namespace={self.namespace}", f"--container={self.container}"]),
            "launcher": shlex.quote(self.launcher),
        }


def agent(route: Route, *, is_local: bool = False) -> str:
    return _AGENT.format(**route.quoted, guard=_NO_DAEMONS if is_local else "")


def one_machine(route: Route, hosts: Sequence[str], slots: int) -> dict[str, str]:
    """The additional files of a local run."""
    sizes = {"hosts": shlex.join(hosts), "count": len(hosts), "slots": slots}
    return {
        ONE_HOSTFILE: hostfile(["localhost"], slots * len(hosts)),
        RANK_AGENT: _RANK_AGENT.format(**route.quoted, **sizes),
    }


def hostfile(hosts: Sequence[str], slots: int) -> str:
    return "".join(f"{host} slots={slots}\n" for host in hosts)


def hydra_hostfile(hosts: Sequence[str], slots: int) -> str:
    """The host file for Intel MPI and MPICH, which cannot read `slots=`."""
    return "".join(f"{host}:{slots}\n" for host in hosts)


def discovery(hosts: Sequence[str]) -> str:
    return "#!/bin/sh\n" + "".join(f"echo {shlex.quote(host)}\n" for host in hosts)
