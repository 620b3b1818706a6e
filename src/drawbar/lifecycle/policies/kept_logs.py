"""Chooses the logs to keep: the failed replica's and the lead's, when they are about to be lost."""

from collections.abc import Iterator

from drawbar.lifecycle.actions import Delete, DeleteJob, KeepLog
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.logs import may_read
from drawbar.lifecycle.state.replica_state import trainer_of
from drawbar.model.kept_logs import Tail
from drawbar.model.logs import LogSource, ended_run, present_run
from drawbar.model.pod import ContainerStatus, Pod, Terminated
from drawbar.model.status import FAILED, Failure


def logs_to_keep(snapshot: Snapshot, plan: PlanBuilder) -> tuple[KeepLog, ...]:
    """Only the pass that records a failure, or ends an attempt, keeps any."""
    before, status = snapshot.job.status, plan.status
    failure = next((f for f in status.failures[-1:] if f not in before.failures), None)
    has_restarted = plan.attempt > (before.attempt or 0)
    has_failed = status.holds(FAILED) and not before.is_finished
    if not (failure or has_restarted or has_failed):
        return ()
    if not snapshot.roles or any(isinstance(action, DeleteJob) for action in plan.prepare):
        return ()
    going = {each.uid for each in plan.prepare if isinstance(each, Delete)}
    going |= {pod.metadata.uid for pod in plan.stale}

    def is_going(source: LogSource) -> bool:
        is_reused = has_restarted and plan.is_stopping  # the next attempt's output follows
        return is_reused or source.key.uid in going or source.pod.is_terminating

    found = list(_failed_run(snapshot, failure)) if failure else []
    found = [each for each in found if is_going(each) or each.may_restart]
    if has_restarted or has_failed:
        leads = _lead_run(snapshot, after_failure=failure is not None)
        taken = {each.key[:2] for each in found}
        found += [each for each in leads if is_going(each) and each.key[:2] not in taken]
    attempt = failure.attempt if failure else plan.attempt - has_restarted
    is_last = attempt < plan.attempt or status.is_finished
    return tuple(
        KeepLog(each, _tail(each, attempt, is_last=is_last))
        for each in found
        if snapshot.settings.keep_logs and may_read(snapshot, each)
    )


def _failed_run(snapshot: Snapshot, failure: Failure) -> Iterator[LogSource]:
    pod = snapshot.observed.pods.get(failure.pod)
    replica = snapshot.replicas.get(failure.pod)
    if pod and replica:
        name = failure.container or snapshot.roles[replica.role].container
        if container := pod.container(name):
            exits = (container.state.terminated, container.last_state.terminated)
            ended = next((e for e in exits if e and e.exit_code == failure.exit_code), None)
            yield from _run(snapshot, pod, container, ended)


def _lead_run(snapshot: Snapshot, *, after_failure: bool) -> Iterator[LogSource]:
    lead = snapshot.policy.lead
    if pod := snapshot.observed.pods.get(snapshot.names.get(lead, "")):
        trainer = trainer_of(pod, snapshot.roles[lead.role].container)
        # If the failure took the lead down too, the kubelet may have started it again already.
        is_spread = after_failure and snapshot.failure_restarts_all(lead)
        yield from _run(snapshot, pod, trainer, trainer.real_exit if is_spread else None)


def _run(
    snapshot: Snapshot, pod: Pod, container: ContainerStatus, ended: Terminated | None
) -> Iterator[LogSource]:
    """The run that ended so, or else the latest, if there has been any."""
    if container.state.running and not ended:
        yield present_run(pod, container, snapshot.now)
    elif ended := ended or container.real_exit:
        yield ended_run(pod, container, ended)


def _tail(source: LogSource, attempt: int, *, is_last: bool) -> Tail:
    key = source.key
    return Tail(attempt, source.pod.name, key.container, f"{key.uid[:8]}-{key.restart}", is_last)
