"""Finds the failures that are new in this pass, and puts the cause before its consequences."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from drawbar.findings.failures import KILLED, reason_of
from drawbar.findings.last_words import ECHOES
from drawbar.findings.reasons import Reason
from drawbar.jobs.model import Replica
from drawbar.jobs.pods import Pod
from drawbar.jobs.status import Failure, moment, seconds_of
from drawbar.plan.draft import Draft
from drawbar.plan.standing import latest_exit

_UPSET_SECONDS = 60  # any failure this soon after a change of members is put down to it
_ECHO_SECONDS = 1860  # a rank may notice a missing peer only at PyTorch's 30-minute time-out

Arrivals = dict[float, list[Replica]]  # by the second in which they started


class Setback(Struct, frozen=True):
    replica: Replica
    failure: Failure
    crashes: int = 0  # above 0, the pod lives on and the kubelet restarts its container

    @property
    def is_echo(self) -> bool:
        """Whether the program only said that it had lost a peer."""
        return reason_of(self.failure) in ECHOES

    @property
    def time(self) -> float:
        return self.failure.time.timestamp()


def find_setbacks(draft: Draft) -> list[Setback]:
    """Disruptions first, then by time. Echoes go last, since times are only to the second."""
    ledger, setbacks = draft.ledger, []
    for replica, name in draft.names.items():
        standing = draft.current.get(replica)
        if ledger.is_over(replica):
            continue
        if standing is None:
            if replica in ledger.started:
                gone = Failure(moment(draft.now), Reason.PodDeleted.name, pod=name, disruption=True)
                setbacks.append(Setback(replica, gone))
        elif standing.failure:
            setbacks.append(Setback(replica, standing.failure))
        elif (new := standing.crashes - ledger.crashes.get(replica, 0)) > 0:
            failure = latest_exit(standing.pod, draft.roles[replica.role].container, draft.now)
            setbacks.append(Setback(replica, failure, new))
    setbacks += _lost_nodes(draft, setbacks)
    return sorted(setbacks, key=lambda s: (not s.failure.disruption, s.is_echo, s.time))


def node_loss(draft: Draft, pod: Pod) -> Failure | None:
    lost = pod.node_lost_time
    if lost is None or lost.timestamp() > draft.now:
        return None
    return Failure(
        lost, Reason.NodeLost.name, pod=pod.name, node=pod.spec.node_name, disruption=True
    )


def excuse(draft: Draft, setbacks: Sequence[Setback]) -> Iterator[Setback]:
    """Where replicas restart singly, their peers trip over a resize or a disruption.

    Each is weighed only when asked for, against the failures that have been recorded by then.
    """
    arrivals = _arrivals(draft) if setbacks else {}
    return (_excused(draft, setback, arrivals) for setback in setbacks)


def _excused(draft: Draft, setback: Setback, arrivals: Arrivals) -> Setback:
    failure = setback.failure
    if failure.disruption:
        return setback
    if _follows_resize(draft, setback, arrivals):
        failure = structs.replace(failure, reason=Reason.Resized.name, disruption=True)
    elif setback.is_echo and any(
        earlier.disruption
        and earlier.attempt == draft.attempt
        and reason_of(earlier) not in ECHOES
        and setback.time - earlier.time.timestamp() < _ECHO_SECONDS
        for earlier in draft.status.failures
    ):
        failure = structs.replace(failure, disruption=True)
    return structs.replace(setback, failure=failure)


def earlier_cause(draft: Draft, setback: Setback) -> Failure | None:
    """The failure of a peer, already counted, that has just taken this replica down too.

    It goes by timing, as torchrun's own summary can push the real error out of the last output.
    """
    never = draft.roles[setback.replica.role].restart_policy == "Never"
    if never or setback.failure.disruption or not draft.rules.entangled:
        return None
    recent = (
        earlier
        for earlier in reversed(draft.status.failures)
        if earlier.attempt == draft.attempt
        and earlier.pod != setback.failure.pod
        and abs(setback.time - earlier.time.timestamp()) < _UPSET_SECONDS
    )
    return next(recent, None)


def _arrivals(draft: Draft) -> Arrivals:
    """A newcomer upsets its peers when it starts, which may be long after its pod was made."""
    arrivals: Arrivals = {}
    resized = draft.memory.resize_time
    for replica, standing in draft.current.items() if resized and draft.rules.entangled else ():
        made = seconds_of(standing.pod.metadata.creation_timestamp) - seconds_of(resized)
        if standing.started_time and not standing.crashes and -1 <= made < _UPSET_SECONDS:
            arrivals.setdefault(standing.started_time, []).append(replica)
    return arrivals


def _follows_resize(draft: Draft, setback: Setback, arrivals: Arrivals) -> bool:
    if setback.is_echo and draft.short_roles:
        return True
    if not draft.memory.resize_time or setback.failure.exit_code == KILLED:
        return False
    resized = draft.memory.resize_time.timestamp()
    others = (time for time, arrived in arrivals.items() if arrived != [setback.replica])
    allowed = _ECHO_SECONDS if setback.is_echo else _UPSET_SECONDS
    return any(-_UPSET_SECONDS < setback.time - time < allowed for time in (resized, *others))


def _lost_nodes(draft: Draft, others: list[Setback]) -> list[Setback]:
    """A silent node may come back, so it counts only once peers fail or its time is up."""
    timeout, failed, lost = draft.settings.lost_node_timeout, {s.replica for s in others}, []
    peers_failed = draft.restarts_as_group and any(map(draft.is_vital, failed))
    if not peers_failed and timeout is None:
        return []
    for replica, standing in draft.current.items():
        failure = node_loss(draft, standing.pod)
        if not failure or replica in failed or draft.ledger.is_over(replica):
            continue
        if peers_failed or draft.is_due(seconds_of(failure.time) + (timeout or 0)):
            lost.append(Setback(replica, failure))
    return lost
