"""What the monitors say of the programs in a job's pods, where a pod can outlast its program.

A supervisor holds a failed program's exit while it waits for an order, so the pod's status shows
nothing. Here such an exit becomes the replica's ending, and is then handled like any other.
"""

from collections.abc import Iterator

from msgspec import structs

from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.clocks import ROUNDING_SECONDS
from drawbar.lifecycle.state.exits import failure_at
from drawbar.lifecycle.state.replica_state import Order, ReplicaState, trainer_of
from drawbar.model import runs
from drawbar.model.job import Replica
from drawbar.model.logs import held_run
from drawbar.model.monitor_link import member_name
from drawbar.model.pod import Terminated
from drawbar.model.status import moment, seconds_of

Progress = tuple[int, int]  # an attempt, and how far a pod has come in it
STOPPING, STOPPED, RUNNING = range(3)
_STEPS = {"stopping": STOPPING, "stopped": STOPPED, "running": RUNNING, "exited": RUNNING}
_UNHEARD = (-1, RUNNING)


def progress_of(snapshot: Snapshot, plan: PlanView) -> dict[Replica, Progress]:
    """Of each replica that is yet to start again. It only rises, so an old answer does no harm."""
    known: dict[str, Progress] = {}
    for answer in _answers(snapshot, plan) if plan.record.restarting else ():
        for group in answer.runs.groups:
            said = group.attempt, _STEPS[group.state]
            known.update({name: max(said, known.get(name, said)) for name in group.replicas})
    return {r: known.get(member_name(r), _UNHEARD) for r in plan.record.restarting}


def have_all_stopped(snapshot: Snapshot, plan: PlanView) -> bool:
    return all(each == (plan.attempt, STOPPED) for each in progress_of(snapshot, plan).values())


def was_never_started(snapshot: Snapshot, replica: Replica, state: ReplicaState) -> bool:
    """Whether the container ended while it waited for the order to start its program again."""
    ended = trainer_of(state.pod, snapshot.roles[replica.role].container).state.terminated
    return bool(ended and ended.message == runs.NOT_STARTED)


def follow_programs(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Make each replica's state that of this attempt's program, and not of its container."""
    began = seconds_of(plan.memory.attempt_time)
    if plan.generation < plan.attempt:
        for replica, state in plan.current.items():
            plan.current[replica] = _since(state, began or snapshot.now)
    if not began or snapshot.job.status.is_finished:
        return
    for replica, progress in progress_of(snapshot, plan).items():
        seen = plan.state_of(replica)
        has_run = seen and seen.ended and not was_never_started(snapshot, replica, seen)
        if has_run or progress == (plan.attempt, RUNNING):
            plan.record.restarting.discard(replica)
    for replica, exit_, time in _exits(snapshot, plan):
        _take_exit(snapshot, plan, replica, exit_, max(time, began))


def _answers(snapshot: Snapshot, plan: PlanView) -> list[runs.Answer]:
    by_pod = snapshot.observed.answers.by_pod if snapshot.observed.answers else {}
    uids = (state.pod.metadata.uid for state in plan.current.values()) if by_pod else ()
    return [by_pod[uid] for uid in uids if uid in by_pod]


def _since(state: ReplicaState, began: float) -> ReplicaState:
    if state.started_time is None or state.started_time >= began:
        return state
    outages = tuple(outage for outage in state.outages if outage.end.time >= began)
    return structs.replace(state, started_time=began, first_started_time=began, outages=outages)


def _exits(snapshot: Snapshot, plan: PlanView) -> Iterator[tuple[Replica, runs.Exit, float]]:
    told = [(e, a.time - e.age) for a in _answers(snapshot, plan) for e in a.runs.exits]
    replicas = {member_name(replica): replica for replica in plan.current} if told else {}
    for exit_, time in told:
        if exit_.attempt == plan.attempt and exit_.replica in replicas:
            yield replicas[exit_.replica], exit_, time


def _take_exit(
    snapshot: Snapshot, plan: PlanBuilder, replica: Replica, exit_: runs.Exit, time: float
) -> None:
    state, order = plan.current[replica], Order(time)
    pod = state.pod
    is_its_own = time >= seconds_of(pod.metadata.creation_timestamp) - ROUNDING_SECONDS
    if not (is_its_own and state.started_time) or (state.ended and state.ended <= order):
        return
    trainer = trainer_of(pod, snapshot.roles[replica.role].container)
    ended = Terminated(exit_.code, "", exit_.message, moment(exit_.began), moment(exit_.ended))
    plan.held[replica] = held_run(pod, trainer, ended, seconds_of(plan.memory.attempt_time))
    source = plan.held[replica]
    ended = structs.replace(ended, message=snapshot.observed.logs.get(source.key) or ended.message)
    failure = failure_at(pod, trainer, ended, time) if exit_.code else None
    plan.current[replica] = structs.replace(state, is_running=False, ended=order, failure=failure)
