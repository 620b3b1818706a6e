"""Tells whether a probe killed a container. Its exit looks like that after any other signal."""

from msgspec import structs

from drawbar.common.text import head
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import sentence
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.job import Role
from drawbar.model.pod import Pod, Terminated
from drawbar.model.probes import ProbeKill, events_key
from drawbar.model.status import Failure, seconds_of

_MOST_PODS = 4  # in one pass, as the API server reads all of a namespace's Events for each
_RESULT_BYTES = 300


def probe_kill(
    snapshot: Snapshot, plan: PlanBuilder, role: Role, pod: Pod, container: str, ended: Terminated
) -> ProbeKill | None:
    """The kill that ended this run, as far as is known. It asks for the pod's Events."""
    spec, key = role.container_spec(container), events_key(pod)
    if ended.reason == "OOMKilled" or not (spec.get("livenessProbe") or spec.get("startupProbe")):
        return None
    if key not in snapshot.observed.probe_kills and len(plan.wanted_events) < _MOST_PODS:
        plan.wanted_events.add(key)
    began, stopped = seconds_of(ended.started_at), seconds_of(ended.finished_at)
    kills = snapshot.observed.probe_kills.get(key, ())
    own = (kill for kill in kills if kill.container == container)
    return next((kill for kill in own if kill.first <= stopped + 1 and kill.last >= began), None)


def killed_by(failure: Failure, kill: ProbeKill) -> Failure:
    result = f": {head(kill.result, _RESULT_BYTES)}" if kill.result else ""
    message = sentence(f"Container {kill.container} failed its {kill.probe} probe{result}")
    reason = Reason.SidecarFailed if failure.sidecar else Reason.ProbeFailed
    return structs.replace(failure, reason=reason.name, message=message)
