"""Prometheus metrics.

A job is counted when a write of ours changes its stored status, so each transition counts once,
however many passes see it and however often the operator restarts.
"""

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.metrics import disable_created_metrics

from drawbar.jobs.kind import Kind
from drawbar.jobs.status import CREATED, FAILED, SUCCEEDED, Status

_JOB_COUNTERS = {
    "created": "Jobs created.",
    "deleted": "Jobs deleted.",
    "successful": "Jobs that succeeded.",
    "failed": "Jobs that failed.",
    "restarted": "Restarts of jobs, after a failure or a disruption.",
}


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
