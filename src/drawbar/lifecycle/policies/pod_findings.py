"""Reports what went wrong in a pod without failing its replica.

Only the training container's exit code decides, as on Kubeflow. So none of this changes how a job
ends, and all of it is said.
"""

import re

from msgspec import structs

from drawbar.findings.blame import raised_error
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import describe, describe_hidden, reason_of
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.clocks import server_time
from drawbar.lifecycle.state.exits import Exit, new_failure
from drawbar.lifecycle.state.logs import exit_output
from drawbar.lifecycle.state.probes import killed_by, probe_kill
from drawbar.lifecycle.state.replica_state import trainer_of
from drawbar.lifecycle.state.sidecars import sidecar_exits, sidecar_failure
from drawbar.model.job import Role
from drawbar.model.pod import Pod
from drawbar.model.status import SUCCEEDED, seconds_of

_SIDECARS = (Reason.SidecarOOMKilled, Reason.SidecarFailed)
_BEHIND_SUCCESS = (Reason.OOMKilled, Reason.ProbeFailed, Reason.TracebackBeforeSuccess)
_STABLE_SECONDS = 600  # a sidecar that has run this long again is no longer worth a finding
_LOOK_SECONDS = 60  # after the job's end. From then on its findings are only kept.
_MOST_READ = 4  # replicas whose logs and Events are read at a success
_MOST_WORDED = 3
_HIDES_EXIT_CODE = re.compile(r"[|;&\n]|\.(ba)?sh\b")  # a pipe, a list or a script
_COUNTS = "It exited with code 0, which counts as a success."


def explain_active(snapshot: Snapshot, plan: PlanBuilder) -> set[str]:
    """Returns the names of the pods that have a finding about a sidecar."""
    _explain_oom_kills(snapshot, plan)
    return _explain_sidecars(snapshot, plan)


def explain_ended(snapshot: Snapshot, plan: PlanBuilder) -> None:
    has_succeeded = plan.status.holds(SUCCEEDED)
    if snapshot.job.status.is_finished:  # the pods that showed these may be gone
        plan.findings.keep(*_SIDECARS, *(_BEHIND_SUCCESS if has_succeeded else ()))
    if snapshot.now >= seconds_of(plan.status.completion_time) + _LOOK_SECONDS:
        return
    _explain_sidecars(snapshot, plan)
    if has_succeeded:
        _explain_oom_kills(snapshot, plan)
        for pod, role in _succeeded(snapshot, plan)[:_MOST_READ]:
            _explain_success(snapshot, plan, pod, role)


def _explain_sidecars(snapshot: Snapshot, plan: PlanBuilder) -> set[str]:
    latest = plan.status.failures[-1] if plan.status.failures else None
    is_told = latest and latest.sidecar and plan.findings.has_new(reason_of(latest))
    told = (latest.pod, latest.container) if latest and is_told else None
    worded, pods = 0, set()
    for replica, state in plan.states():
        pod, role = state.pod, snapshot.roles[replica.role]
        for sidecar, ended in sidecar_exits(pod, role):
            if (pod.name, sidecar.name) == told:
                continue
            is_oom = ended.reason == "OOMKilled"
            reason = Reason.SidecarOOMKilled if is_oom else Reason.SidecarFailed
            if sidecar.state.running and not plan.status.is_finished:
                back = server_time(pod, sidecar.state.running.started_at, 0)
                if not plan.wait_until(back + _STABLE_SECONDS):
                    continue
            pods.add(pod.name)
            if worded < _MOST_WORDED or not plan.findings.has_new(reason):
                worded += 1
                message = describe(sidecar_failure(snapshot, plan, role, pod, (sidecar, ended)))
                plan.findings.add(reason, message, [pod.name])
            else:
                plan.findings.add_fallback(reason, "", [pod.name])
    return pods


def _succeeded(snapshot: Snapshot, plan: PlanView) -> list[tuple[Pod, Role]]:
    states = plan.states() if plan.record.succeeded else ()
    return [(s.pod, snapshot.roles[r.role]) for r, s in states if s.success_time is not None]


def _explain_oom_kills(snapshot: Snapshot, plan: PlanBuilder) -> None:
    for pod, role in _succeeded(snapshot, plan):
        ended = trainer_of(pod, role.container).state.terminated
        if ended and ended.reason == "OOMKilled":
            message = (
                f"A process of {pod.name} ran out of memory and was killed (OOMKilled). Its "
                "container still exited with code 0, so check that the work was done"
            )
            context = structs.replace(plan.findings.context, role=role)
            plan.findings.add(Reason.OOMKilled, message, [pod.name], context)


def _explain_success(snapshot: Snapshot, plan: PlanBuilder, pod: Pod, role: Role) -> None:
    trainer = trainer_of(pod, role.container)
    if not (ended := trainer.state.terminated):
        return
    if kill := probe_kill(snapshot, plan, role, pod, trainer.name, ended):
        failure = killed_by(new_failure(pod, Exit(trainer, ended), Reason.ProbeFailed, 0), kill)
        plan.findings.add(Reason.ProbeFailed, f"{describe(failure)} {_COUNTS}", [pod.name])
        return
    may_hide = _HIDES_EXIT_CODE.search(role.command_line)
    if may_hide and (cause := raised_error(exit_output(snapshot, plan, pod, trainer, ended))):
        message = describe_hidden(pod.name, cause)
        plan.findings.add(Reason.TracebackBeforeSuccess, message, [pod.name])
