"""The monitor's ports: the lead's, for the other pods, and a control port in each pod.

They lie above Linux's ephemeral ports, where neither a connection nor a framework that picks a
free port can land. Pods on the host's network share ports, so there each job and replica differs.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from drawbar.model.job import Replica
from drawbar.model.monitor_link import digest_of

if TYPE_CHECKING:
    from drawbar.lifecycle.snapshot import Snapshot

_PORTS = range(61_000, 65_536)
_USUAL = 730  # the star's position among them, so 61730, with control on 61731


def star_port(snapshot: "Snapshot") -> int:
    loopback = snapshot.site.loopback
    return loopback.star_port if loopback else _own_ports(snapshot)[0]


def control_ports(snapshot: "Snapshot") -> Callable[[Replica], int]:
    if loopback := snapshot.site.loopback:
        return loopback.control_ports.__getitem__
    ports, names = _own_ports(snapshot)[1:], list(snapshot.roles)

    def port(replica: Replica) -> int:
        # It does not depend on any role's size, which may change while pods run.
        place = replica.number * len(names) + names.index(replica.role)
        return ports[place % len(ports)]

    return port


def _own_ports(snapshot: "Snapshot") -> list[int]:
    """The ports in this job's order, without those that its templates declare."""
    roles = snapshot.job.roles
    containers = (c for role in roles for c in role.pod_spec.get("containers") or ())
    taken = {port.get("containerPort") for c in containers for port in c.get("ports") or ()}
    taken.update(role.port for role in roles)
    is_shared = any(role.pod_spec.get("hostNetwork") for role in roles)
    start = int(digest_of(snapshot.job), 16) % len(_PORTS) if is_shared else _USUAL
    free = (port for port in itertools.chain(_PORTS[start:], _PORTS[:start]) if port not in taken)
    return list(free if is_shared else itertools.islice(free, 2))
