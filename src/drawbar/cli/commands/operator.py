"""`drawbar operator`: runs the operator."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from drawbar.cli.errors import FAILED, read_flag, stop
from drawbar.cli.kubeflow_flags import IGNORED
from drawbar.cli.options import Context, flag, switch
from drawbar.common.text import printable
from drawbar.install.defaults import DEFAULT_LEASE

if TYPE_CHECKING:
    from drawbar.model.settings import Settings


def _default(name: str, metavar: str) -> Any:
    return Option(f"--{name}", metavar=metavar, help=f"Default for the drawbar/{name} annotation.")


def main(
    ctx: typer.Context,
    kubeconfig: Annotated[
        str | None,
        flag("FILE", "Default: $KUBECONFIG, the pod's own credentials, or ~/.kube/config."),
    ] = None,
    context: Context = None,
    namespace: Annotated[
        str,
        flag(
            "NAME",
            "Serve only this namespace. Default: all.",
            "--namespace",
            "-n",
            envvar="KUBEFLOW_NAMESPACE",
        ),
    ] = "",
    enable_scheme: Annotated[
        list[str] | None, flag("KIND", "Serve this kind of job. Repeatable. Default: all.")
    ] = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "Print what would be done to each job, write nothing, and end.")
    ] = False,
    leader_elect: Annotated[
        bool, switch("--leader-elect", "Serve only while holding a Lease; else stand by.")
    ] = False,
    leader_election_id: Annotated[
        str,
        flag(
            "NAME", "That Lease, in $MY_POD_NAMESPACE or else the pod's or the context's namespace."
        ),
    ] = DEFAULT_LEASE,
    leader_elect_lease_duration: Annotated[
        str, flag("DURATION", "How long a standby waits for a silent leader.")
    ] = "15s",
    metrics_bind_address: Annotated[
        str, flag("ADDRESS", "Where /metrics listens; 0 turns it off.")
    ] = ":8080",
    health_probe_bind_address: Annotated[
        str, flag("ADDRESS", "Where /healthz and /readyz listen; 0 turns them off.")
    ] = ":8081",
    kube_api_qps: Annotated[
        str | None, flag("NUMBER", "Most requests a second. Default: no limit.")
    ] = None,
    kube_api_burst: Annotated[
        str | None, flag("NUMBER", "Most requests in a burst, under --kube-api-qps.")
    ] = None,
    log_level: Annotated[str, flag("LEVEL", "debug, info, warning or error.")] = "info",
    log_format: Annotated[str, flag("FORMAT", "json or text.")] = "json",
    restart: Annotated[str | None, _default("restart", "auto|group|replica|in-place")] = None,
    start_gate: Annotated[str | None, _default("start-gate", "true|false")] = None,
    start_timeout: Annotated[str | None, _default("start-timeout", "DURATION")] = None,
    stall_timeout: Annotated[str | None, _default("stall-timeout", "DURATION")] = None,
    monitor: Annotated[str | None, _default("monitor", "true|false")] = None,
    hang_timeout: Annotated[str | None, _default("hang-timeout", "DURATION")] = None,
    finish_grace: Annotated[str | None, _default("finish-grace", "DURATION")] = None,
    stop_at_end: Annotated[str | None, _default("stop-at-end", "true|false")] = None,
    keep_logs: Annotated[str | None, _default("keep-logs", "true|false")] = None,
    log_dir: Annotated[str | None, _default("log-dir", "PATH")] = None,
    ttl: Annotated[str | None, _default("ttl", "DURATION")] = None,
    lost_node_timeout: Annotated[str | None, _default("lost-node-timeout", "DURATION")] = None,
    mesh: Annotated[str | None, _default("mesh", "auto|bypass|keep|untouched")] = None,
    fence: Annotated[str | None, _default("fence", "auto|true|false")] = None,
    open_ports: Annotated[str | None, _default("open-ports", "PORT,...")] = None,
    stay_in_mesh: Annotated[
        bool,
        switch("--stay-in-mesh", "Never take pods out of a service mesh, whatever a job asks."),
    ] = False,
    monitoring_namespace: Annotated[
        list[str] | None, flag("NAME", "Let this namespace through every job's fence. Repeatable.")
    ] = None,
    gang_scheduler_name: Annotated[
        str,
        flag(
            "NAME",
            "Schedule each job as a gang: volcano, kai-scheduler, runai-scheduler, or the "
            "name of a scheduler-plugins scheduler.",
        ),
    ] = "",
    default_runtimes: Annotated[
        bool, Option(help="At start, create the shipped TrainJob runtimes that are missing.")
    ] = True,
    mpi_kubectl_delivery_image: Annotated[
        str, flag("IMAGE", "The image that gives MPI launchers their kubectl.")
    ] = "",
) -> None:
    """Run the operator, in a cluster or against a kubeconfig.

    It also takes the flags of Kubeflow's Training Operator, and warns of those it has no use for.
    """
    import logging

    from drawbar.model.site import Site
    from drawbar.operator import options as parts
    from drawbar.operator.telemetry.logs import configure_logs

    defaults = read_defaults(ctx.params)
    monitors = [
        read_flag("monitoring-namespace", parts.parse_namespace, name)
        for name in monitoring_namespace or ()
    ]
    qps = read_flag("kube-api-qps", _rate, kube_api_qps)
    burst = read_flag("kube-api-burst", _rate, kube_api_burst)
    lease = read_flag("leader-election-id", parts.parse_lease, leader_election_id)
    options = parts.Options(
        apis=read_flag("enable-scheme", parts.choose_apis, enable_scheme or []),
        site=Site(
            defaults=defaults,
            cluster_domain=os.environ.get("CUSTOM_CLUSTER_DOMAIN", ""),
            stay_in_mesh=stay_in_mesh,
            monitoring_namespaces=tuple(monitors),
            gang_scheduler=gang_scheduler_name,
            kubectl_image=mpi_kubectl_delivery_image,
        ),
        namespace=read_flag("namespace", parts.parse_namespace, namespace) if namespace else None,
        ships_runtimes=default_runtimes,
        kubeconfig=kubeconfig,
        context=context,
        metrics_address=read_flag(
            "metrics-bind-address", parts.parse_address, metrics_bind_address
        ),
        health_address=read_flag(
            "health-probe-bind-address", parts.parse_address, health_probe_bind_address
        ),
        qps=qps,
        burst=max(1, int(burst)) if burst else None,
        lease=lease if leader_elect else None,
        lease_seconds=read_flag(
            "leader-elect-lease-duration", parts.parse_lease_duration, leader_elect_lease_duration
        ),
        own_namespace=os.environ.get("MY_POD_NAMESPACE"),
    )
    level = read_flag("log-level", _one_of("debug", "info", "warning", "error"), log_level)
    style = read_flag("log-format", _one_of("json", "text"), log_format)
    if dry_run:  # a person reads it
        level, style = "warning" if level == "info" else level, "text"
    configure_logs(level, style)
    log = logging.getLogger(__name__)
    for warning in ctx.meta.get(IGNORED, ()):
        log.warning("%s", warning)

    from drawbar.kube.lease import LeaseLost
    from drawbar.operator.main import preview, serve

    try:
        if dry_run:
            print(printable("\n".join(preview(options))))
        else:
            (ctx.obj or serve)(options)  # a caller may pass in its own `serve`
    except parts.CannotStart as error:
        stop(str(error))
    except LeaseLost as error:
        log.error("%s; stopping, to stand by when restarted", error)
        raise SystemExit(FAILED) from None


def read_defaults(params: Mapping[str, Any]) -> "Settings":
    """Read the flags that give each annotation its default."""
    from drawbar.model.settings import SETTING_NAMES, Settings, with_setting

    defaults = Settings()
    for name in SETTING_NAMES:
        if (text := params[name.replace("-", "_")]) is not None:
            defaults = read_flag(name, partial(with_setting, defaults, name), text)
    return defaults


def _rate(text: str | None) -> float | None:
    """Parse a rate. Zero and less mean no limit, as they do for Kubernetes' own controllers."""
    try:
        rate = float(text or 0)
    except ValueError:
        raise ValueError(f"got {text!r}; write a number, or 0 for no limit") from None
    return rate if 0 < rate < float("inf") else None


def _one_of(*words: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"got {text!r}; write one of {', '.join(words)}")
        return text.lower()

    return read
