"""How a Launcher that uses SSH comes to start only once it can reach every host.

A Worker is not Ready until its SSH server listens, which the start gate waits for. Then one more
init container waits for DNS. Neither needs to know the port, and both give up in the end.
"""

from collections.abc import Mapping

from drawbar.frameworks.mpi import files
from drawbar.frameworks.mpi.pods import CONFIG_MOUNT
from drawbar.model.job import Job, Role
from drawbar.model.kind import Manifest
from drawbar.model.settings import read_settings
from drawbar.model.site import Site

ADDRESSES = "addresses"  # a file in /etc/mpi
DNS_CONTAINER = "drawbar-dns"
USUAL_DOMAIN = "cluster.local"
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
_FUNCTIONS = """\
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
"""
_WORKERS_RESOLVE = """\
until [ "$(grep -c . {file})" -ge {count} ]; do pause "the addresses of the Workers"; done
while read -r host address; do await "$host" "$address"; done < {file}
"""
# The kubelet reports the pod's address only after it has started this container.
_OWN_NAME_RESOLVES = 'sleep 2\nawait {host} "$POD_IP"\n'


def are_wanted(job: Job, site: Site) -> bool:
    return not site.loopback and read_settings(job.annotations, site.defaults)[0].start_gate


def sshd_probe() -> Manifest:
    """A startup probe, so that it costs nothing once it has passed. It never kills the Worker."""
    timing = {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 2**31 - 1}
    return {"exec": {"command": _shell(_SSHD_LISTENS)}, **timing}


def addresses(by_host: Mapping[str, str]) -> str:
    return "".join(f"{host} {address}\n" for host, address in by_host.items())


def awaiting_dns(
    spec: Manifest, job: Job, role: Role, *, own: str, domain: str, workers: int = 0
) -> Manifest:
    """A launcher's spec with a last init container, which waits for names to resolve.

    They are those of so many `workers`, and its `own` if that is given. `domain` completes a name
    for `nslookup`, which does not always search.
    """
    if job.status.memory and role.name in job.status.memory.ungated:  # the image has no shell
        return spec
    script = _FUNCTIONS.format(seconds=_DNS_SECONDS, domain=domain)
    if workers:
        script += _WORKERS_RESOLVE.format(file=f"{files.FOLDER}/{ADDRESSES}", count=workers)
    if own:
        script += _OWN_NAME_RESOLVES.format(host=own)
    last = {
        "name": DNS_CONTAINER,
        **role.like_trainer,
        "command": _shell(script),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        **({"volumeMounts": [CONFIG_MOUNT]} if workers else {}),
    }
    return {**spec, "initContainers": [*spec.get("initContainers", ()), last]}


def _shell(script: str) -> list[str]:
    # Kubernetes would take `$(` for a variable, and turns `$$` into `$`.
    return ["sh", "-c", script.replace("$(", "$$(")]
