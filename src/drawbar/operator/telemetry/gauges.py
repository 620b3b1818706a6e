"""The metrics that are read off the watches and the queue at each scrape."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily

from drawbar.findings.catalogue import Reason
from drawbar.findings.nodes import suspect_nodes
from drawbar.kube.cache import Cache, State
from drawbar.kube.queue import WorkQueue
from drawbar.model.status import CREATED, FAILED, RESTARTING, RUNNING, SUCCEEDED, SUSPENDED
from drawbar.operator.observe.job_cache import JobCache

_STATES = (CREATED, RUNNING, RESTARTING, SUSPENDED, SUCCEEDED, FAILED)
_FAILING = (State.FORBIDDEN, State.FAILING)
_OTHER = "Other"  # status can be written by others, and a label must take few values


class Gauges:
    def __init__(self, jobs: JobCache, caches: Sequence[Cache[Any]], queue: WorkQueue[Any]) -> None:
        self._jobs, self._caches, self._queue = jobs, caches, queue

    def collect(self) -> Iterator[GaugeMetricFamily]:
        states: Counter[tuple[str, ...]] = Counter()
        findings: Counter[tuple[str, ...]] = Counter()
        for job in (stored.job for stored in self._jobs.all()):
            if job.policy.managed_elsewhere:
                continue
            state = job.status.state or CREATED
            state = state if state in _STATES else _OTHER
            states[job.kind.framework, state] += 1
            reasons = (finding.reason for finding in job.status.findings)
            findings.update({(r if r in Reason.__members__ else _OTHER, state) for r in reasons})
        yield _family("drawbar_jobs", "Jobs.", ["framework", "state"], states)
        text = "Jobs with a finding."
        yield _family("drawbar_jobs_with_finding", text, ["reason", "state"], findings)
        statuses = ((stored.job.uid, stored.job.status) for stored in self._jobs.all())
        nodes = {(each.node,): len(each.jobs) for each in suspect_nodes(statuses, time.time())}
        text = "Jobs whose failures began on a node in the last day, for the worst nodes."
        yield _family("drawbar_node_failed_jobs", text, ["node"], nodes)
        failing = {(cache.resource.plural,): cache.state in _FAILING for cache in self._caches}
        text = "1 while a watch is forbidden or failing. A CRD that is not installed gives 0."
        yield _family("drawbar_watch_failing", text, ["resource"], failing)
        depth, age = {("jobs",): self._queue.depth}, {("jobs",): self._queue.oldest_busy_seconds}
        yield _family("workqueue_depth", "Jobs that wait for a pass.", ["name"], depth)
        text = "How long the oldest unfinished pass has been running."
        yield _family("workqueue_longest_running_processor_seconds", text, ["name"], age)


def _family(name: str, text: str, labels: list[str], values: dict[Any, Any]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, float(value))
    return family
