"""The lifecycle of every kind of job, on every back end, as one pure function.

A pass updates the job's state from its pods, and then takes the steps of the phase that results.
Whatever must outlive a crash is in the status that it returns, which is then `urgent`, and written
before any action. A pass over a settled job returns the same status and no actions.
"""

from collections import Counter
from collections.abc import Callable

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.actions import Create, Plan
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.objects import gate, monitor, sync
from drawbar.lifecycle.policies import (
    bad_nodes,
    findings,
    hangs,
    in_place,
    kueue,
    progress,
    quota,
    replay,
    resize,
    success,
    timeouts,
)
from drawbar.lifecycle.policies.blame import revise_blame
from drawbar.lifecycle.policies.cleanup import clean_up
from drawbar.lifecycle.policies.kept_logs import logs_to_keep
from drawbar.lifecycle.policies.stuck_pods import handle_stuck_pods
from drawbar.lifecycle.policies.suspension import resume, suspend
from drawbar.lifecycle.policies.validation import store_or_await_runtime, validate
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.conditions import mark_created, mark_running
from drawbar.lifecycle.state.current_pods import classify_pods
from drawbar.lifecycle.state.logs import ask_about_suspects, with_logs
from drawbar.lifecycle.state.new_failures import NewFailure
from drawbar.lifecycle.state.phase import Phase, phase_of
from drawbar.lifecycle.state.status import build_plan
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.observed import Observed
from drawbar.model.site import Site
from drawbar.model.status import MAX_FINDINGS, SUSPENDED, Status, moment


def _sync_children(snapshot: Snapshot, plan: PlanBuilder) -> None:
    if not snapshot.job.problems:
        plan.delete_pods(plan.stale)
        sync.create_missing(snapshot, plan)
        timeouts.wake_for_limits(snapshot, plan)


def _let_workers_finish(snapshot: Snapshot, plan: PlanBuilder) -> None:
    gate.open_gates(snapshot, plan)
    if not snapshot.job.problems:
        sync.create_ungated_pods(snapshot, plan)


_EXPLAIN = (findings.explain_progress, bad_nodes.explain, findings.advise, kueue.explain)
_STEPS: dict[Phase, tuple[Callable[[Snapshot, PlanBuilder], None], ...]] = {
    Phase.NO_ROLES: (kueue.explain,),
    Phase.SUSPENDED: (suspend, findings.advise, kueue.explain),
    Phase.WAITING: (_sync_children, *_EXPLAIN),
    Phase.STARTING: (_sync_children, *_EXPLAIN),
    Phase.RUNNING: (_sync_children, hangs.explain, *_EXPLAIN),
    Phase.FINISHING: (_let_workers_finish, *_EXPLAIN),
    Phase.SUCCEEDED: (findings.explain_ending, clean_up),
    Phase.FAILED: (findings.explain_ending, clean_up),
}


def plan(job: Job, observed: Observed, now: float, site: Site) -> Plan:
    if job.deleting or job.policy.managed_elsewhere:
        return Plan(status=job.status)
    observed, before = with_logs(observed), resize.before_resize(job)
    caught_up = _catch_up(Snapshot(before, observed, now, site)) if before else None
    return caught_up or _reconcile(Snapshot(job, observed, now, site))


def _reconcile(snapshot: Snapshot) -> Plan:
    plan = PlanBuilder(snapshot)
    _update_state(snapshot, plan)
    bad_nodes.remember(snapshot, plan)
    revise_blame(snapshot, plan)
    findings.explain_refusals(snapshot, plan)
    handle_stuck_pods(snapshot, plan)
    for step in _STEPS[phase_of(snapshot.job, plan.status, plan.memory)]:
        step(snapshot, plan)
    return _complete(snapshot, plan)


def _complete(snapshot: Snapshot, plan: PlanBuilder) -> Plan:
    progress.record(snapshot, plan)
    in_place.give_orders(snapshot, plan)
    built, keep_logs = build_plan(snapshot, plan), logs_to_keep(snapshot, plan)
    return structs.replace(built, keep_logs=keep_logs) if keep_logs else built


def _catch_up(snapshot: Snapshot) -> Plan | None:
    """Handle what the pods did before a resize, in a pass of its own, if they did anything."""
    plan = PlanBuilder(snapshot)
    classify_pods(snapshot, plan)
    gate.drop_broken_gates(snapshot, plan)
    monitor.drop_without_shell(snapshot, plan)
    in_place.follow_restart(snapshot, plan)
    replay.handle_endings(snapshot, plan, edit_time=snapshot.job.edited)
    if plan.status == snapshot.job.status and not plan.is_success_decided:
        return None
    return structs.replace(_complete(snapshot, plan), urgent=True, wake=snapshot.now)


def _update_state(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Bring the job's state up to date with its spec and with what its pods have done."""
    job = snapshot.job
    classify_pods(snapshot, plan)
    if not plan.status.is_finished:
        mark_created(snapshot, plan)
        validate(snapshot, plan)
    store_or_await_runtime(snapshot, plan)
    if plan.status.is_finished:
        return
    if not job.roles:
        if plan.is_success_decided:
            success.finish_without_roles(snapshot, plan)
        return
    if not job.policy.suspend:
        resume(snapshot, plan)
        if not (job.problems or plan.is_success_decided):
            resize.follow_resize(snapshot, plan)
    if plan.current and not (plan.memory.attempt_time or plan.is_stopping):
        plan.set_memory(attempt_time=moment(snapshot.now))
    gate.drop_broken_gates(snapshot, plan)
    monitor.drop_without_shell(snapshot, plan)
    in_place.follow_restart(snapshot, plan)
    was_suspended = job.status.holds(SUSPENDED) or not job.status.memory
    edit_time = (0 if was_suspended else job.edited) if job.policy.suspend else None
    ask_about_suspects(snapshot, plan)
    waiting = replay.handle_endings(snapshot, plan, edit_time=edit_time)
    if not (plan.status.is_finished or plan.is_success_decided or job.policy.suspend):
        _mark_if_running(snapshot, plan, waiting)
        quota.release_partial_job(snapshot, plan)
        timeouts.enforce_start_timeout(snapshot, plan)
        hangs.listen(snapshot, plan)
        hangs.enforce_hang_timeout(snapshot, plan)
        timeouts.enforce_stall_timeout(snapshot, plan)


def _mark_if_running(snapshot: Snapshot, plan: PlanBuilder, waiting: list[NewFailure]) -> None:
    if plan.record.restarting:
        return
    started = Counter(replica.role for replica in plan.record.started - plan.record.lost)
    is_whole = all(started[role] >= snapshot.needed(role) for role in snapshot.roles)
    if snapshot.job.problems:  # the edit that made it invalid may have taken replicas away
        is_whole &= all(snapshot.job.count(role) >= n for role, n in plan.record.sizes.items())
    if is_whole and plan.current and not (waiting and snapshot.restarts_as_group):
        mark_running(snapshot, plan)
        plan.set_memory(running_time=plan.memory.running_time or moment(snapshot.now))


def new_job_snapshot(job: Job, observed: Observed, site: Site) -> Snapshot:
    """The job as it is before its first pass."""
    site = structs.replace(site, gang_scheduler=site.gang_scheduler or job.policy.scheduling.gang)
    return Snapshot(structs.replace(job, status=Status()), observed, job.created, site)


def objects_at_start(snapshot: Snapshot) -> list[Manifest]:
    """Every object that a valid job gets when it starts, in the order of their creation."""
    plan = PlanBuilder(snapshot)
    sync.create_missing(snapshot, plan, preview=True)
    actions = (action for step in plan.steps() for action in step.actions)
    return [action.manifest for action in actions if isinstance(action, Create)]


def first_objects(job: Job, site: Site) -> list[Manifest]:
    return objects_at_start(new_job_snapshot(job, Observed(), site))


def report_fault(job: Job, description: str, now: float) -> Plan:
    """Tell the user that Drawbar itself could not handle the job, and change nothing else."""
    if job.deleting or job.policy.managed_elsewhere:
        return Plan(status=job.status)
    plan = PlanBuilder(Snapshot(job, Observed(), now, Site()))
    reason = Reason.OperatorFault
    plan.findings.add(reason, f"Drawbar could not handle this job: {description}")
    others = (finding for finding in job.status.findings if finding.reason != reason.name)
    found = (*plan.findings.findings(), *others)
    plan.set_status(findings=found[:MAX_FINDINGS], reason=reason.name)
    return Plan(status=plan.status, urgent=True)
