"""Restarts a job's programs in the pods that they have, or says why it needs new ones.

    WAITING   the new attempt is stored; every program is stopped, and pods that cannot stay go
    STARTING  all of that is confirmed and stored; the programs start, and missing pods are made
    RUNNING   each supervisor has confirmed the start

Each order follows from the stored status, so any operator can take over at any step. What goes
wrong on the way costs the pods, and never a retry.
"""

from collections.abc import Collection

from drawbar.common.text import listed
from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder, PlanView, finished_work
from drawbar.lifecycle.objects import gate
from drawbar.lifecycle.objects.monitor_command import kills_others
from drawbar.lifecycle.policies import bad_nodes
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state import runs
from drawbar.lifecycle.state.replica_state import ReplicaState, trainer_of
from drawbar.lifecycle.state.templates import has_old_template, template_digest
from drawbar.model.job import Replica
from drawbar.model.monitor_link import member_name
from drawbar.model.runs import HOLD_SECONDS, NOT_STARTED, Order, Orders
from drawbar.model.status import seconds_of

AT_ONCE_SECONDS = 30  # a program that fails this soon may have tripped over what the last one left
ANSWER_SECONDS = 15
_TUNNELS_PER_SECOND = 20  # allowed for, where the lead cannot pass an order on


def restart(snapshot: Snapshot, plan: PlanBuilder, delay: float, *, from_scratch: bool) -> None:
    """Begin the attempt that follows the latest failure. `delay` is the back-off for new pods."""
    kept = _fit(snapshot, plan) if _is_on(snapshot) else []
    why = _obstacle(snapshot, plan, kept, from_scratch) if _is_on(snapshot) else ""
    if why or not kept:
        plan.begin_attempt(delay, from_scratch=from_scratch)
        _say(plan, why)
    else:
        is_loop = delay > 1 and _lasted(plan) < AT_ONCE_SECONDS
        plan.begin_attempt_in_place(kept, delay if is_loop else 0, from_scratch=from_scratch)


def follow_restart(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Deal with pods that are lost or do not obey before their programs have started again."""
    if not plan.record.restarting or plan.is_success_decided:
        return
    why = _gave_up(snapshot, plan, plan.record.restarting)
    if plan.is_stopping and not why:
        fit = _fit(snapshot, plan)
        for replica in sorted(plan.record.restarting.difference(fit)):
            plan.replace(replica)
        why = _edited(snapshot, plan, plan.record.restarting)
    if not (why := why or _unanswered(snapshot, plan)):
        return
    if plan.is_stopping:
        plan.begin_generation()
    else:  # some may have started
        plan.begin_attempt()
    _say(plan, why)


def give_orders(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Also while all is well, since the answer to an order is what brings word of an exit."""
    if not snapshot.roles:
        return
    if plan.generation == plan.attempt and _is_on(snapshot) and not plan.status.is_finished:
        plan.findings.keep(Reason.RestartedInNewPods)
    lead = plan.current.get(snapshot.policy.lead)
    leads = [lead.pod] if lead and _is_listening(snapshot, snapshot.policy.lead, lead) else []
    pods = [*leads, *(plan.current[r].pod for r in _out_of_reach(snapshot, plan))]
    end = seconds_of(plan.status.completion_time) + HOLD_SECONDS
    if pods and (not plan.status.is_finished or plan.wait_until(end)):
        plan.orders = Orders(_order(snapshot, plan), tuple(pods))
        if plan.record.restarting and not _is_sent(snapshot, plan.orders.order):
            plan.wait_until(snapshot.now + ANSWER_SECONDS)


def _is_on(snapshot: Snapshot) -> bool:
    return snapshot.restart == "in-place"


def _order(snapshot: Snapshot, plan: PlanView) -> Order:
    if plan.status.is_finished or plan.is_success_decided:
        return Order("release", plan.attempt)
    lead = snapshot.policy.lead
    state = plan.current.get(lead) if lead in plan.record.replaced else None
    address = state.pod.status.pod_ip if state else ""
    return Order("stop" if _must_wait(snapshot, plan) else "start", plan.attempt, address)


def _must_wait(snapshot: Snapshot, plan: PlanView) -> bool:
    """Programs that start again wait for a new lead, as new pods do at their gate."""
    if plan.is_stopping or not plan.record.restarting:
        return plan.is_stopping
    lead, old = snapshot.policy.lead, plan.record.restarting
    state = plan.current.get(lead)
    is_placed = plan.record.is_over(lead) or bool(
        state and (state.started_time or state.pod.is_gated)
    )
    is_new = (r for r in gate.awaited(snapshot, plan) if r in plan.record.replaced and r not in old)
    return not is_placed or any(_is_made_for_this_attempt(plan, replica) for replica in is_new)


def _is_made_for_this_attempt(plan: PlanView, replica: Replica) -> bool:
    """A pod that stayed may need its peers to become Ready, so none waits for it."""
    state = plan.current.get(replica)
    made = state.pod.metadata.creation_timestamp if state else None
    return made is None or made.timestamp() >= int(seconds_of(plan.memory.attempt_time))


def _out_of_reach(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """The replicas that are yet to start again, and to which the lead cannot pass an order on."""
    lead, answers = snapshot.policy.lead, snapshot.observed.answers
    state = plan.current.get(lead)
    answer = answers.by_pod.get(state.pod.metadata.uid) if answers and state else None
    if not plan.record.restarting or (lead in plan.record.restarting and not answer):
        return []
    reached = {name for group in answer.runs.groups for name in group.replicas} if answer else ()
    others = (r for r in plan.current if r in plan.record.restarting and r != lead)
    return [replica for replica in others if member_name(replica) not in reached]


def _is_sent(snapshot: Snapshot, order: Order) -> bool:
    return bool(snapshot.observed.answers and snapshot.observed.answers.order == order)


def _is_listening(snapshot: Snapshot, replica: Replica, state: ReplicaState) -> bool:
    pod = state.pod
    trainer = trainer_of(pod, snapshot.roles[replica.role].container)
    return bool(pod.metadata.annotations.in_place and trainer.state.running)


def _fit(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """The replicas that can keep their pods."""
    pods = {r: state.pod for r, state in plan.current.items() if _can_stay(snapshot, r, state)}
    leaving = {pod.name for pod in bad_nodes.must_leave(snapshot, plan, pods.values())}
    return [replica for replica, pod in pods.items() if pod.name not in leaving]


def _can_stay(snapshot: Snapshot, replica: Replica, state: ReplicaState) -> bool:
    """Whether the pod is fit for another run. Nothing would restart a sidecar that has failed."""
    pod = state.pod
    trainer = trainer_of(pod, snapshot.roles[replica.role].container)
    exits = (container.state.terminated for container in pod.status.container_statuses)
    is_whole = trainer.state.running and not any(each and each.exit_code for each in exits)
    is_going = pod.is_terminating or pod.has_ended or pod.node_lost_time
    was_lost = state.failure and state.failure.disruption
    return bool(is_whole and not (is_going or was_lost)) and snapshot.failure_restarts_all(replica)


def _obstacle(
    snapshot: Snapshot, plan: PlanView, kept: Collection[Replica], from_scratch: bool
) -> str:
    """Why the programs cannot be restarted in place, as the end of a sentence."""
    started = (r for r, s in plan.current.items() if s.started_time)
    members = dict.fromkeys(
        replica for replica in started if snapshot.failure_restarts_all(replica)
    )
    bare = [r for r in members if not plan.current[r].pod.metadata.annotations.in_place]
    if bare:
        lacking = [r for r in bare if not plan.current[r].pod.metadata.annotations.monitor_port]
        what = "has no monitor" if lacking else "was made before the job asked for it"
        return f"{snapshot.names[(lacking or bare)[0]]} {what}"
    for role in (snapshot.roles[name] for name in dict.fromkeys(r.role for r in members)):
        if (role.trainer.get("lifecycle") or {}).get("postStart"):
            return f"the postStart hook of {role.name} would not run again"
        if kills_others(role.command_line) and not snapshot.site.loopback:
            return f"the command of {role.name} kills other processes, and so has no supervisor"
    if why := _edited(snapshot, plan, kept) or _gave_up(snapshot, plan, members):
        return why
    has_tripped = _lasted(plan) < AT_ONCE_SECONDS and not plan.status.failures[-1].disruption
    if has_tripped and plan.generation < plan.attempt:
        return f"the last restart in place failed within {AT_ONCE_SECONDS}s"
    done = set() if from_scratch else {r.role for r in finished_work(snapshot, plan)}
    earlier = {first for r in kept for first in snapshot.policy.of(r.role).starts_after} - done
    return f"{listed(sorted(earlier))} must start before the other roles" if earlier else ""


def _lasted(plan: PlanView) -> float:
    began = plan.memory.running_time or plan.memory.attempt_time
    return plan.status.failures[-1].time.timestamp() - seconds_of(began)


def _edited(snapshot: Snapshot, plan: PlanView, replicas: Collection[Replica]) -> str:
    digests = {name: template_digest(snapshot, role) for name, role in snapshot.roles.items()}
    old = {r.role for r in replicas if has_old_template(plan.current[r].pod, digests[r.role])}
    return f"the template of {listed(sorted(old))} was edited" if old else ""


def _gave_up(snapshot: Snapshot, plan: PlanView, replicas: Collection[Replica]) -> str:
    """Of a container that has failed, unless it is known to have been killed from outside."""
    answers = snapshot.observed.answers.by_pod.values() if snapshot.observed.answers else ()
    held = {each.replica for answer in answers for each in answer.runs.exits}
    for replica, state in plan.current.items():
        if not state.failure or state.failure.disruption or replica not in replicas:
            continue
        ended = trainer_of(state.pod, snapshot.roles[replica.role].container).state.terminated
        if not ended or ended.reason == "OOMKilled" or state.pod.is_terminating:
            continue
        if not answers or member_name(replica) in held or ended.message == NOT_STARTED:
            return f"{state.pod.name} had ended before an order of the operator reached it"
    return ""


def _unanswered(snapshot: Snapshot, plan: PlanBuilder) -> str:
    order, answers = _order(snapshot, plan), snapshot.observed.answers
    is_stop = order.action == "stop"
    if not (answers and answers.order == order) or is_stop != plan.is_stopping:
        return ""
    due = answers.since + ANSWER_SECONDS + len(_out_of_reach(snapshot, plan)) / _TUNNELS_PER_SECOND
    for replica, progress in sorted(runs.progress_of(snapshot, plan).items()):
        if is_stop and progress == (plan.attempt, runs.STOPPING):
            if not plan.wait_until(due + snapshot.roles[replica.role].grace_seconds):
                return f"a process in {snapshot.names[replica]} could not be killed"
        elif not ((is_stop and progress == (plan.attempt, runs.STOPPED)) or plan.wait_until(due)):
            is_lead_silent = snapshot.policy.lead in plan.record.restarting and not answers.by_pod
            silent = snapshot.policy.lead if is_lead_silent else replica
            return f"the monitor in {snapshot.names[silent]} did not answer"
    return ""


def _say(plan: PlanBuilder, why: str) -> None:
    if why:
        message = f"Attempt {plan.attempt} gets new pods, and is not restarted in place, as {why}"
        plan.findings.add(Reason.RestartedInNewPods, message)
