"""Prometheus metrics.

A job is counted when a write of ours changes its stored status, so each transition counts once,
however many passes see it and however often the operator restarts. The names are those
that Kubeflow serves, its own and controller-runtime's, so that dashboards and alerts carry over.
"""

from collections.abc import Callable
from urllib.parse import urlsplit

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.metrics import disable_created_metrics

from drawbar.jobs.kind import Kind
from drawbar.jobs.status import CREATED, FAILED, SUCCEEDED, Status
from drawbar.kube.client import Client

_JOB_COUNTERS = {
    "created": "Jobs created.",
    "deleted": "Jobs deleted.",
    "successful": "Jobs that succeeded.",
    "failed": "Jobs that failed.",
    "restarted": "Restarts of jobs, after a failure or a disruption.",
}
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._jobs = {
            name: Counter(
                f"training_operator_jobs_{name}_total",
                text,
                ["job_namespace", "framework"],
                registry=self.registry,
            )
            for name, text in _JOB_COUNTERS.items()
        }
        prefix, by_kind = "controller_runtime_reconcile", ["controller"]
        self._passes = Counter(
            f"{prefix}_total", "Passes over jobs.", [*by_kind, "result"], registry=self.registry
        )
        self._errors = Counter(
            f"{prefix}_errors_total", "Passes that failed.", by_kind, registry=self.registry
        )
        self._pass_seconds = Histogram(
            f"{prefix}_time_seconds", "How long passes take.", by_kind, registry=self.registry
        )

    def count_pass(self, kind: Kind, result: str, seconds: float) -> None:
        self._passes.labels(kind.controller, result).inc()
        self._errors.labels(kind.controller).inc(int(result == "error"))
        self._pass_seconds.labels(kind.controller).observe(seconds)

    def count_requests(self, client: Client) -> None:
        host = urlsplit(client.cluster.server).netloc.rpartition("@")[2]
        requests = Counter(
            "rest_client_requests_total",
            "Requests to the API server.",
            ["code", "host", "method"],
            registry=self.registry,
        )

        def count(verb: str, resource: str, code: int, seconds: float) -> None:
            requests.labels(code or "<error>", host, _METHODS.get(verb, "GET")).inc()

        client.after_request = count

    def show_queue(self, depth: Callable[[], int]) -> None:
        text = "Jobs that wait for a pass."
        gauge = Gauge("workqueue_depth", text, ["name"], registry=self.registry)
        gauge.labels("jobs").set_function(depth)

    def show_lead(self, lease: str, holds: Callable[[], bool]) -> None:
        text = "1 on the leader, 0 on a standby."
        gauge = Gauge("leader_election_master_status", text, ["name"], registry=self.registry)
        gauge.labels(lease).set_function(holds)

    def count_transition(self, kind: Kind, namespace: str, before: Status, after: Status) -> None:
        for name, type_ in (("created", CREATED), ("successful", SUCCEEDED), ("failed", FAILED)):
            # Adding 0 starts the series, without which `increase()` would miss the first job.
            happened = after.holds(type_) and not before.holds(type_)
            self._jobs[name].labels(namespace, kind.framework).inc(int(happened))
        restarts = max(0, (after.restarts or 0) - (before.restarts or 0))
        self._jobs["restarted"].labels(namespace, kind.framework).inc(restarts)

    def count_deletion(self, kind: Kind, namespace: str) -> None:
        self._jobs["deleted"].labels(namespace, kind.framework).inc()

    def render(self) -> bytes:
        return generate_latest(self.registry)
