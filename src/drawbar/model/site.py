"""Where a job runs: what the operator's flags, or the local runner, tell the lifecycle."""

from collections.abc import Mapping

from msgspec import Struct

from drawbar.model.job import Replica
from drawbar.model.settings import Settings


class Loopback(Struct, frozen=True):
    """Every replica is a process on this machine."""

    ports: Mapping[Replica, int]
    processes: int = 1  # how many processes fit one replica's share of the machine
    kubectl: str = ""  # a stand-in that can only `exec`, for a kind with idle roles
    star_port: int = 0  # the monitor's
    control_ports: Mapping[Replica, int] = {}


class Site(Struct, frozen=True, kw_only=True):
    defaults: Settings = Settings()
    loopback: Loopback | None = None
    cluster_domain: str = ""
    stay_in_mesh: bool = False
    monitoring_namespaces: tuple[str, ...] = ()
    gang_scheduler: str = ""
    kubectl_image: str = ""
    # The contents of the monitor's ConfigMap. Without them, as in a preview, no pod gets it.
    monitor_files: Mapping[str, Mapping[str, str]] = {}
