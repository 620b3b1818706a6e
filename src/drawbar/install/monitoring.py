"""For clusters that run the Prometheus Operator: a ServiceMonitor, and alert rules."""

from drawbar.findings.catalogue import Reason
from drawbar.install.choices import LABELS, METRICS_SERVICE, NAME, Install, head
from drawbar.model.kind import Manifest

_API = "monitoring.coreos.com/v1"
# Findings that waiting does not fix, unlike a full cluster or a queue.
_STUCK_REASONS = (
    Reason.InvalidJob,
    Reason.RuntimeMissing,
    Reason.QueueUnavailable,
    Reason.LargerThanQueue,
    Reason.WorkloadMissing,
    Reason.NameTaken,
    Reason.ResourcesRefused,
    Reason.PodSecurityRefused,
    Reason.ServiceAccountMissing,
    Reason.WebhookRefused,
    Reason.Refused,
    Reason.NodeUnreachable,
    Reason.StuckTerminating,
    Reason.ConfigMissing,
    Reason.ImagePullFailed,
)


def monitors(install: Install) -> list[Manifest]:
    scrape = {"selector": {"matchLabels": LABELS}, "endpoints": [{"port": "metrics"}]}
    groups = [{"name": NAME, "rules": _alerts(install.namespace)}]
    return [
        {**head(_API, "ServiceMonitor", NAME, install.namespace), "spec": scrape},
        {**head(_API, "PrometheusRule", NAME, install.namespace), "spec": {"groups": groups}},
    ]


def _alerts(namespace: str) -> list[Manifest]:
    ours = f'job="{METRICS_SERVICE}",namespace="{namespace}"'
    logs = "Read the logs of the operator's pods."
    find = "`drawbar list -A` shows which, and `drawbar why` explains each."

    def requests(more: str = "") -> str:
        return f"sum by (namespace) (rate(rest_client_requests_total{{{ours}{more}}}[5m]))"

    def jobs_with(*reasons: Reason) -> str:
        chosen = f'reason=~"{"|".join(r.name for r in reasons)}",state!~"Succeeded|Failed"'
        return f"max by (namespace, reason) (drawbar_jobs_with_finding{{{ours},{chosen}}}) > 0"

    failed = requests(',code=~"<error>|429|5.."')
    return [
        _alert(
            "DrawbarHasNoLeader",
            f"absent(leader_election_master_status{{{ours}}} == 1)",
            "5m",
            "No operator is serving training jobs.",
            f"Pods run on, but no job starts, restarts or ends. {logs}",
            severity="critical",
        ),
        _alert(
            "DrawbarCannotWatch",
            f"max by (namespace, resource) (drawbar_watch_failing{{{ours}}}) == 1",
            "10m",
            "The operator cannot watch {{ $labels.resource }}.",
            f"It may lack the right to. {logs}",
        ),
        _alert(
            "DrawbarRequestsFailing",
            f"{failed} / {requests()} > 0.2",
            "15m",
            "Over a fifth of the operator's requests fail or are throttled.",
            "Look at the API server and its admission webhooks.",
        ),
        _alert(
            "DrawbarFallingBehind",
            f"min_over_time(workqueue_depth{{{ours}}}[10m]) > 100",
            "5m",
            "Over 100 jobs have been waiting for the operator.",
            "Look at its CPU limit, --kube-api-qps and the API server's latency.",
        ),
        _alert(
            "DrawbarCannotHandleJobs",
            jobs_with(Reason.OperatorFault),
            "5m",
            "The operator has met a fault of its own on {{ $value }} job(s).",
            f"{find} The operator's log has the traceback.",
        ),
        _alert(
            "DrawbarJobsStuck",
            jobs_with(*_STUCK_REASONS),
            "30m",
            "{{ $value }} job(s) cannot go on: {{ $labels.reason }}.",
            find,
        ),
        _alert(
            "DrawbarJobsHung",
            jobs_with(Reason.RankStuck, Reason.CollectiveMismatch, Reason.RendezvousStuck),
            "10m",
            "{{ $value }} job(s) hold their nodes and make no progress: {{ $labels.reason }}.",
            f"{find} With drawbar/hang-timeout, such an attempt fails by itself.",
        ),
    ]


def _alert(
    name: str, expr: str, duration: str, summary: str, remedy: str, severity: str = "warning"
) -> Manifest:
    return {
        "alert": name,
        "expr": expr,
        "for": duration,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": remedy},
    }
