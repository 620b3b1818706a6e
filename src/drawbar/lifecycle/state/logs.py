"""Lets a plan use containers' logs, which a back end reads only when asked.

Asking returns what is known now. The back end then reads the log and plans again before it carries
anything out, so no caller waits for a log. One that cannot be read in time is simply absent.
"""

from collections.abc import Iterable, Iterator, Mapping
from heapq import nsmallest

from msgspec import structs

from drawbar.findings.failures import reason_of
from drawbar.findings.logs import SECONDARY
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.replica_state import Order
from drawbar.model.logs import LogKey, LogSource, ended_run, present_run
from drawbar.model.observed import Observed
from drawbar.model.pod import NEVER_SEEN, ContainerState, ContainerStatus, Pod, Terminated
from drawbar.model.runs import NOT_STARTED
from drawbar.model.status import Failure

MAX_READS = 16  # that one plan asks for
_SUSPECTS = 8  # of failures that come together, so many are read before one is blamed


def exit_output(
    snapshot: Snapshot, plan: PlanBuilder, pod: Pod, container: ContainerStatus, ended: Terminated
) -> str:
    """An excerpt of the log of a run that has ended, or else its termination message."""
    if ended.reason in ("StartError", NEVER_SEEN):
        return ended.message
    return _ask(snapshot, plan, ended_run(pod, container, ended)) or ended.message


def output_so_far(
    snapshot: Snapshot, plan: PlanBuilder, pod: Pod, container: ContainerStatus, as_of: float
) -> str:
    """An excerpt of a running container's log, or nothing.

    It is read once for each `as_of`, which must therefore be the time of an event and not `now`.
    """
    is_due = container.state.running and as_of <= snapshot.now + 1
    return _ask(snapshot, plan, present_run(pod, container, as_of)) if is_due else ""


def _ask(snapshot: Snapshot, plan: PlanBuilder, source: LogSource) -> str:
    observed = snapshot.observed
    if source.key in observed.logs:
        return observed.logs[source.key]
    pod = observed.pods.get(source.pod.name)
    if pod and pod.metadata.uid == source.key.uid and len(plan.wanted_logs) < MAX_READS:
        source = structs.replace(source, pod=pod)
        plan.wanted_logs |= {source.key: source} if may_read(snapshot, source) else {}
    return ""


def may_read(snapshot: Snapshot, source: LogSource) -> bool:
    """Not if its node is silent, or the template says that no part of this log may be copied."""
    return not source.pod.node_lost_time and not any(
        container.get("name") == source.key.container
        and container.get("terminationMessagePolicy") == "File"
        for role in snapshot.job.roles
        if role.name.lower() == source.pod.metadata.labels.role
        for field in ("containers", "initContainers")
        for container in role.pod_spec.get(field) or ()
    )


def ask_about_suspects(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Ask for the logs of the first failures that are not yet handled.

    Those that turn out to be secondary go to the back, so the next plan asks for further ones.
    """
    first = nsmallest(_SUSPECTS, _unhandled(plan), key=lambda each: each[:2])
    ask_about(snapshot, plan, (failure for _, _, failure in first))


def _unhandled(plan: PlanView) -> Iterator[tuple[bool, Order, Failure]]:
    for replica, state in plan.current.items():
        if (state.failure or state.crashes) and not plan.record.is_over(replica):
            counted = plan.record.crashes.get(replica, 0)
            found = [(c.order, c.failure) for c in state.crashes if c.number > counted]
            found += [(state.ended, state.failure)] if state.failure and state.ended else []
            yield from ((reason_of(f) in SECONDARY, at, f) for at, f in found if not f.disruption)


def ask_about(snapshot: Snapshot, plan: PlanBuilder, failures: Iterable[Failure]) -> None:
    """Ask for the logs of these failures. A node has only those of a container's last two runs."""
    for failure in failures:
        pod, replica = snapshot.observed.pods.get(failure.pod), snapshot.replicas.get(failure.pod)
        if replica and (held := plan.held.get(replica)):
            _ask(snapshot, plan, held)
        elif pod and not failure.disruption and (container := pod.container(failure.container)):
            for ended in (container.state.terminated, container.last_state.terminated):
                if ended and ended.exit_code == failure.exit_code:
                    exit_output(snapshot, plan, pod, container, ended)


def with_logs(observed: Observed) -> Observed:
    """Put each log that was read in the place of its run's termination message."""
    uids = {key.uid for key, text in observed.logs.items() if text and not key.as_of}
    if not uids:
        return observed
    logs, pods, histories = observed.logs, dict(observed.pods), dict(observed.histories)
    for name, pod in observed.pods.items():
        if pod.metadata.uid in uids:
            pods[name] = _pod_with_logs(pod, logs)
    for name, history in observed.histories.items():
        if history.last.metadata.uid in uids:
            versions = (
                structs.replace(v, pod=_pod_with_logs(v.pod, logs)) for v in history.versions
            )
            histories[name] = structs.replace(history, versions=tuple(versions))
    return structs.replace(observed, pods=pods, histories=histories)


def _pod_with_logs(pod: Pod, logs: Mapping[LogKey, str]) -> Pod:
    def state(container: ContainerStatus, old: ContainerState) -> ContainerState:
        ended = old.terminated
        text = logs.get(ended_run(pod, container, ended).key) if ended else None
        if ended and text and ended.message != NOT_STARTED:
            return ContainerState(terminated=structs.replace(ended, message=text))
        return old

    def each(containers: Iterable[ContainerStatus]) -> tuple[ContainerStatus, ...]:
        return tuple(
            structs.replace(c, state=state(c, c.state), last_state=state(c, c.last_state))
            for c in containers
        )

    status = structs.replace(
        pod.status,
        container_statuses=each(pod.status.container_statuses),
        init_container_statuses=each(pod.status.init_container_statuses),
    )
    return structs.replace(pod, status=status)
