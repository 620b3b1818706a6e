"""How a Launcher that uses SSH comes to start only once it can reach every host.

A Worker is not Ready until its SSH server listens, which the start gate waits for. Then one more
init container waits for DNS. Neither needs to know the port, and both give up in the end.
"""

from collections.abc import Mapping

from drawbar.frameworks.mpi import files
from drawbar.model.job import Role
from drawbar.model.kind import Manifest

ADDRESSES = "addresses"  # a file in /etc/mpi
DNS_CONTAINER = "drawbar-dns"
SSHD_MINUTES = 10  # then the Worker counts as started, since it may never have meant to run one
_DNS_SECONDS = 35  # by then cluster DNS has dropped every answer that it had cached

# An sshd with file capabilities hides its sockets even from its own user, so this asks only for
# the process and for a socket that listens. Field 20 after a process's name is when it started,
# in hundredths of a second.
_SSHD_LISTENS = (
    "grep -qsE '^(sshd|dropbear)' /proc/[0-9]*/comm && "
    "grep -qs ' 0A ' /proc/net/tcp /proc/net/tcp6 && exit 0; "
    "set -- $(sed 's/.*) //' /proc/1/stat); began=${20}; "
    "set -- $(sed 's/.*) //' /proc/self/stat); "
    f'[ "$((${{20}} - began))" -ge {SSHD_MINUTES * 6000} ] && exit 0; '
    "echo 'No SSH server listens yet.'; exit 1"
)
# A name is looked up only once its pod has an address, as DNS would cache the miss. It is asked
# three times, because each DNS server has its own cache of the last attempt's addresses.
_NAMES_RESOLVE = """\
trap 'exit 143' TERM INT
end=$(($(date +%s) + {seconds}))
pause() {{
  [ "$(date +%s)" -lt "$end" ] || {{ echo "Gave up waiting for $1."; exit 0; }}
  sleep 0.2 2>/dev/null || sleep 1
}}
resolves() {{
  for word in $(getent ahosts "$1" 2>/dev/null || nslookup "$1{domain}" 2>/dev/null); do
    [ "$word" != "$2" ] || return 0
  done
  return 1
}}
await() {{
  for try in 1 2 3; do until resolves "$1" "$2"; do pause "DNS to give $1 as $2"; done; done
}}
until [ "$(grep -c . {file})" -ge {count} ]; do pause "the addresses of the Workers"; done
while read -r host address; do await "$host" "$address"; done < {file}
"""
# The kubelet reports the pod's address only after it has started this container.
_OWN_NAME_RESOLVES = 'sleep 2\nawait {host} "$POD_IP"\n'


def sshd_probe() -> Manifest:
    """A startup probe, so that it costs nothing once it has passed. It never kills the Worker."""
    timing = {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 2**31 - 1}
    return {"exec": {"command": _shell(_SSHD_LISTENS)}, **timing}


def addresses(by_host: Mapping[str, str]) -> str:
    return "".join(f"{host} {address}\n" for host, address in by_host.items())


def dns_container(role: Role, mount: Manifest, count: int, own: str, domain: str) -> Manifest:
    """Waits for the names of `count` Workers, and for the Launcher's `own` if that is given.

    `domain` completes a name for `nslookup`, which does not always search.
    """
    place = {"file": f"{files.FOLDER}/{ADDRESSES}", "domain": domain}
    script = _NAMES_RESOLVE.format(seconds=_DNS_SECONDS, count=count, **place)
    return {
        "name": DNS_CONTAINER,
        **role.like_trainer,
        "command": _shell(script + (_OWN_NAME_RESOLVES.format(host=own) if own else "")),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "volumeMounts": [mount],
    }


def _shell(script: str) -> list[str]:
    # Kubernetes would take `$(` for a variable, and turns `$$` into `$`.
    return ["sh", "-c", script.replace("$(", "$$(")]
