"""Gives a finding to every job that is not making progress."""

from collections.abc import Mapping

from msgspec import structs

from drawbar.apis.misspellings import mistaken_fields
from drawbar.common.text import counted, listed
from drawbar.findings import api_errors, failures
from drawbar.findings.catalogue import Reason
from drawbar.findings.pending_pods import SETTING_UP, Wait, diagnose, from_event
from drawbar.findings.remedies import OUTSIDE_MESH
from drawbar.frameworks.base import Peers
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects import gate
from drawbar.lifecycle.objects.children import lacks_service
from drawbar.lifecycle.objects.log_dir import log_dir_faults
from drawbar.lifecycle.objects.pods import overridden
from drawbar.lifecycle.policies import edits, pod_findings, retry_budget, start_order
from drawbar.lifecycle.policies.restarts import ROUNDS_APART_SECONDS, recent_rounds
from drawbar.lifecycle.policies.timeouts import held_up_by
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.job import Replica
from drawbar.model.observed import PodEvent
from drawbar.model.pod import Pod
from drawbar.model.resources import gpu_count, pod_amounts
from drawbar.model.status import FAILED, RUNNING, Failure, seconds_of

ALLOWANCE_SECONDS = 15  # how long an ordinary start-up goes without a finding
_EVENTS_AFTER_SECONDS = 5
_EVENT_SAMPLES = 2  # pods of each role; reading Events costs a request each
_CRASH_LOOP_ROUNDS = 3
_TIMEOUTS = (Reason.StartTimeout, Reason.DeadlineExceeded)
_STABLE_SECONDS = 120  # a crash loop is over once the job has run this long


def explain_ending(snapshot: Snapshot, plan: PlanBuilder) -> None:
    plan.findings.keep(Reason.LeadEndedEarly, Reason.FailedAfterSuccess)
    if plan.status.holds(FAILED) and plan.status.failures:
        explain_failure(snapshot, plan)
        plan.findings.keep(Reason.ProxyInjected)
    pod_findings.explain_ended(snapshot, plan)
    edits.explain_late_edit(snapshot, plan)


def explain_failure(snapshot: Snapshot, plan: PlanBuilder) -> None:
    failure = plan.status.failures[-1]
    reason, message = failures.reason_of(failure), failures.describe(failure)
    context = plan.findings.context
    if reason in _TIMEOUTS and not failure.pod:
        _explain_timeout(snapshot, plan, failure)
        return
    context = structs.replace(context, failures=plan.status.failures, container=failure.container)
    replica = snapshot.replicas.get(failure.pod)
    if replica and (role := snapshot.roles[replica.role]).container == failure.container:
        context = structs.replace(context, role=role)
    is_own_exit = failure.exit_code and not failure.disruption
    if is_own_exit and any(mesh.bypasses for mesh in snapshot.meshes.values()):
        if reason is Reason.InitContainerFailed:  # commands word this remedy again
            message = f"{message} {OUTSIDE_MESH}"
        else:
            context = structs.replace(context, bypasses_mesh=True)
    plan.findings.add(reason, message, filter(None, [failure.pod]), context)


def _explain_timeout(snapshot: Snapshot, plan: PlanBuilder, failure: Failure) -> None:
    """Only the pass that times out sees what held the job up, so later passes keep its finding."""
    reason, context = failures.reason_of(failure), plan.findings.context
    if failure in snapshot.job.status.failures:
        plan.findings.keep(reason)
    elif finding := held_up_by(snapshot, reason):
        context = structs.replace(context, held_up_by=finding)
    if not plan.findings.has(reason):
        plan.findings.add(reason, failures.describe(failure), context=context)


def explain_refusals(snapshot: Snapshot, plan: PlanBuilder) -> None:
    is_inactive = plan.status.is_finished or snapshot.job.policy.suspend
    for refusal in plan.refusals:
        if is_inactive and refusal.verb == "create":
            continue
        pods = [refusal.name] if refusal.kind == "Pod" else []
        plan.findings.add(api_errors.classify(refusal), api_errors.describe(refusal), pods)


def explain_progress(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Say why an active job is not running, or is restarting."""
    _explain_proxies(snapshot, plan)
    if plan.status.failures and not plan.is_success_decided:
        _explain_restarts(snapshot, plan)
    dead_sidecars = pod_findings.explain_active(snapshot, plan)
    outdated = edits.outdated_replicas(snapshot, plan)
    edits.explain_old_pods(snapshot, plan, outdated)
    early = _explain_pods(snapshot, plan, dead_sidecars, set(outdated))
    if lost := sorted(plan.record.lost) if not plan.is_success_decided else []:
        message = f"{counted(len(lost), 'replica')} failed and will not be replaced"
        plan.findings.add(Reason.ReplicasLost, message, (snapshot.names.get(r, "") for r in lost))
    for role in snapshot.short_roles if not plan.is_success_decided else ():
        has = counted(role.replicas, role.name)
        message = f"The job has {has}, and waits for {snapshot.policy.of(role.name).min_replicas}"
        plan.findings.add(Reason.TooFewReplicas, message)
    if plan.status.holds(RUNNING):
        start_order.explain_running_roles(snapshot, plan, ALLOWANCE_SECONDS)
        return
    due = waiting_since(snapshot, plan) + ALLOWANCE_SECONDS
    if plan.findings.is_blocked or plan.wait_until(due):
        return
    if plan.stale:
        message = f"Waiting for {counted(len(plan.stale), 'earlier pod')} to stop"
        plan.findings.add(Reason.WaitingForOldPods, message, (pod.name for pod in plan.stale))
    elif early:
        _add_waits(plan, early)
    elif not start_order.explain(snapshot, plan):
        waiting = [name for r, name in snapshot.names.items() if r not in plan.record.started]
        plan.findings.add(Reason.Starting, SETTING_UP.message, waiting)


def waiting_since(snapshot: Snapshot, plan: PlanView) -> float:
    """When the job last changed its state."""
    times = (seconds_of(condition.last_update_time) for condition in plan.status.conditions)
    return min(max(times, default=snapshot.now), snapshot.now)


def advise(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Add the findings that are only warnings."""
    job, framework, site = snapshot.job, snapshot.framework, snapshot.site
    for problem in (*snapshot.bad_settings, *log_dir_faults(job, framework, snapshot.settings)):
        plan.findings.add(Reason.BadSetting, str(problem))
    for problem in (*framework.ignored_fields(job), *mistaken_fields(job)):
        plan.findings.add(Reason.FieldIgnored, str(problem))
    if any(mesh.was_overruled for mesh in snapshot.meshes.values()):
        message = "The pods stay in the mesh, though they ask to leave"
        plan.findings.add(Reason.MeshRequired, message)
    peers = Peers(job, site)
    for role in () if job.problems else job.roles:
        theirs, last = role.trainer.get("env"), Replica(role.name, role.replicas - 1)
        if theirs and (names := overridden(framework.variables(job, last, peers), theirs)):
            message = f"{role.name} sets {listed(names, 6)}, and Drawbar's value is used instead"
            plan.findings.add(Reason.VariableOverridden, message)


def _explain_restarts(snapshot: Snapshot, plan: PlanBuilder) -> None:
    status, is_running = plan.status, plan.status.holds(RUNNING)
    latest = status.failures[-1]
    is_looping = recent_rounds(status.failures) >= _CRASH_LOOP_ROUNDS and not latest.disruption
    is_looping = is_looping and plan.wait_until(_loop_end(snapshot, plan, latest))
    is_down = any(state.is_down for state in plan.current.values())
    # A resumed job waits for other reasons than its last failure.
    is_recent = latest.time.timestamp() >= seconds_of(status.start_time) - 1
    if is_recent and (is_looping or is_down or not is_running or plan.memory.retry_time):
        explain_failure(snapshot, plan)
        if is_looping or (is_down and status.retries >= _CRASH_LOOP_ROUNDS):
            used, limit = retry_budget.used_and_limit(snapshot, plan, latest.counted)
            left = "no backoffLimit is set" if limit is None else f"backoffLimit is {limit}"
            retries = counted(used, "retry", "retries")
            plan.findings.add(Reason.CrashLoop, f"The job has used {retries}, and {left}")


def _loop_end(snapshot: Snapshot, plan: PlanView, latest: Failure) -> float:
    """When a crash loop counts as over. Time in a back-off or a slow start proves nothing."""
    since = latest.time.timestamp()
    if any(finding.reason == Reason.CrashLoop.name for finding in snapshot.job.status.findings):
        replica = snapshot.replicas.get(latest.pod)
        state = plan.current.get(replica) if replica else None
        is_awaited = replica is not None and not plan.record.is_over(replica)
        if not plan.status.holds(RUNNING) or (is_awaited and not (state and state.is_running)):
            return since + ROUNDS_APART_SECONDS
        restarted = state.started_time if state else None
        since = max(since, restarted or 0, seconds_of(plan.memory.running_time))
    return since + _STABLE_SECONDS


def _explain_pods(
    snapshot: Snapshot, plan: PlanBuilder, dead_sidecars: set[str], outdated: set[Replica]
) -> dict[str, Wait]:
    """Returns the waits that are not yet worth a finding, by pod."""
    due: dict[str, Wait] = {}
    early: dict[str, Wait] = {}
    sampled: dict[str, list[PodEvent | None]] = {role: [] for role in snapshot.roles}
    at_gate, is_gate_overdue = [], False
    for replica, state in plan.current.items():
        pod = state.pod
        if state.is_running or state.failure or plan.record.is_over(replica):
            continue
        if state.is_down:
            if not plan.status.failures:  # it was crashing before Drawbar took the job over
                plan.findings.add(Reason.CrashLoop, "A container keeps failing", [pod.name])
            continue
        created = min(seconds_of(pod.metadata.creation_timestamp, snapshot.now), snapshot.now)
        wait = diagnose(pod, snapshot.roles[replica.role], has_old_template=replica in outdated)
        if wait is None:
            at_gate.append(pod.name)
            is_gate_overdue |= not plan.wait_until(created + ALLOWANCE_SECONDS)
            continue
        if pod.name in dead_sidecars and wait.is_usual:
            continue  # the finding about its sidecar says more
        if wait.reason is Reason.Starting and not plan.wait_until(created + _EVENTS_AFTER_SECONDS):
            wait = _from_events(snapshot, plan, pod, sampled[replica.role], created) or wait
        is_due = not wait.is_usual or not plan.wait_until(created + ALLOWANCE_SECONDS)
        (due if is_due else early)[pod.name] = wait
    _add_waits(plan, due)
    if plan.findings.has(Reason.Unschedulable) and (idle := _idle_gpus(snapshot, plan)):
        message = f"Meanwhile the pods that were placed hold {counted(idle, 'GPU')} idle"
        plan.findings.add(Reason.Unschedulable, message)
    awaited = gate.awaited(snapshot, plan) if at_gate else []
    is_held_up = plan.refusals or any(snapshot.names[replica] in due for replica in awaited)
    if at_gate and (is_gate_overdue or is_held_up):
        _explain_gate(snapshot, plan, at_gate)
    return early


def _add_waits(plan: PlanBuilder, waits: Mapping[str, Wait]) -> None:
    """Add a finding for each wait. Pods that are only slow are left out beside a real cause."""
    has_cause = any(wait != SETTING_UP for wait in waits.values())
    for pod, wait in waits.items():
        context = structs.replace(
            plan.findings.context, container=wait.container, fits_no_node=wait.fits_no_node
        )
        if wait.is_vague:
            plan.findings.add_fallback(wait.reason, wait.message, [pod], context)
        elif wait != SETTING_UP or not has_cause:
            plan.findings.add(wait.reason, wait.message, [pod], context)


def _from_events(
    snapshot: Snapshot, plan: PlanBuilder, pod: Pod, sampled: list[PodEvent | None], created: float
) -> Wait | None:
    if len(sampled) < _EVENT_SAMPLES:
        sampled.append(snapshot.observed.pod_events.get(pod.metadata.uid))
        plan.ask_events.append(pod.name)
        age = snapshot.now - created
        plan.wait_until(snapshot.now + min(60, max(_EVENTS_AFTER_SECONDS, age / 4)))
        return from_event(sampled[-1]) if sampled[-1] else None
    # The role's pods share a template, so what all of the sample says holds for the rest.
    said = {from_event(event) if event else None for event in sampled}
    return said.pop() if len(said) == 1 else None


def _idle_gpus(snapshot: Snapshot, plan: PlanView) -> int:
    if plan.status.holds(RUNNING):
        return 0
    each = {name: gpu_count(pod_amounts(role.pod_spec)) for name, role in snapshot.roles.items()}
    placed = (r for r, s in plan.current.items() if s.pod.spec.node_name and not s.pod.has_stopped)
    return sum(each[replica.role] for replica in placed)


def _explain_gate(snapshot: Snapshot, plan: PlanBuilder, pods: list[str]) -> None:
    if awaited := gate.awaited(snapshot, plan):
        unstarted = [r for r in awaited if not (r in plan.current and plan.current[r].is_running)]
        names = listed([snapshot.names[replica] for replica in unstarted or awaited])
        hint = snapshot.policy.of(awaited[0].role).ready_hint
        each = "which" if len(awaited) == 1 else "each of which"
        why = " to start" if unstarted else f", {each} runs but is not Ready; {hint}"
        plan.findings.add(Reason.WaitingAtGate, f"Waiting for {names}{why}", pods)
    elif any(lacks_service(snapshot, replica) for replica in plan.current):
        plan.findings.add(Reason.WaitingAtGate, "Waiting for the job's Services", pods)


def _explain_proxies(snapshot: Snapshot, plan: PlanBuilder) -> None:
    if snapshot.job.size == 1:
        return
    for replica, state in plan.current.items():
        pod = state.pod
        proxy = len(pod.spec.containers) + len(pod.spec.init_containers) > 1 and pod.proxy
        if proxy and not snapshot.meshes[replica.role].expects_proxy:
            message = f"A mesh added {proxy}, which may reset or stall connections between ranks"
            plan.findings.add(Reason.ProxyInjected, message, [pod.name])
