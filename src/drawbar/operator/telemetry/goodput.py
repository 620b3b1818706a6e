"""Counters of where all jobs' time and GPU time go, brought up to date at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import CounterMetricFamily

from drawbar.model.goodput import ACTIVITIES, spent_until
from drawbar.model.job import Job

_SECONDS, _GPU_SECONDS = "drawbar_job_seconds", "drawbar_job_gpu_seconds"
_HELP = {
    _SECONDS: "Time that jobs have spent, by activity.",
    _GPU_SECONDS: "Time for which jobs have held a GPU, by activity.",
}

_Totals = Counter[tuple[str, str, str]]  # by metric, framework and activity


class GoodputCounters:
    def __init__(self, jobs: Callable[[], Iterable[Job]], now: Callable[[], float]) -> None:
        self._jobs, self._now = jobs, now
        self._began: float | None = None
        self._counted: dict[str, _Totals] = {}  # by UID
        self._totals: _Totals = Counter()
        self._shown: _Totals = Counter()

    def start(self) -> None:
        """Count from now. What came before is in the counters of the operator before."""
        self._began = int(self._now())
        for job in self._jobs():
            self._count(job)

    def forget(self, job: Job) -> None:
        self._count(job)
        self._counted.pop(job.uid, None)

    def collect(self) -> Iterator[CounterMetricFamily]:
        for job in self._jobs():
            self._count(job)
        # A hang is found late, and takes time back from `running`. A counter may only rise, so it
        # stands still until that is made up.
        for key, value in self._totals.items():
            self._shown[key] = max(self._shown[key], value)
        for name, text in _HELP.items():
            family = CounterMetricFamily(name, text, labels=["framework", "activity"])
            for (metric, *labels), value in sorted(self._shown.items()):
                if metric == name:
                    family.add_metric(labels, value)
            yield family

    def _count(self, job: Job) -> None:
        if self._began is None or job.policy.managed_elsewhere:
            return
        spent, totals = spent_until(job, self._now()), _Totals()
        for name, amounts in ((_SECONDS, spent.seconds), (_GPU_SECONDS, spent.gpu_seconds)):
            for activity in ACTIVITIES:
                totals[name, job.kind.framework, activity] = amounts.get(activity, 0)
        self._totals.update(totals)
        is_older = job.created < self._began
        self._totals.subtract(self._counted.get(job.uid, totals if is_older else {}))
        self._counted[job.uid] = totals
