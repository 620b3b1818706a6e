"""What a back end has seen of one job. With the job and the time, this is all that a plan knows."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from drawbar.model.kueue import Queueing
from drawbar.model.logs import LogKey
from drawbar.model.monitor_link import Heard, Reading
from drawbar.model.pod import Metadata, Pod
from drawbar.model.pod_history import PodHistory
from drawbar.model.probes import EventsKey, ProbeKill
from drawbar.model.quotas import Claims, PodDefaults, Quota
from drawbar.model.runs import Answers

NAME_TAKEN = "AlreadyExists"


class ChildStatus(Struct, frozen=True, gc=False):
    phase: str = ""  # of a PodGroup


class Child(Struct, frozen=True, gc=False):
    """Any object of the job's other than a pod."""

    metadata: Metadata
    status: ChildStatus = ChildStatus()


class Refusal(Struct, frozen=True):
    """The API server's answer to the latest try at making, changing or deleting a child.

    A name held by an object that the job does not control has the reason `NAME_TAKEN`.
    """

    kind: str
    name: str
    code: int
    reason: str
    message: str
    verb: str = "create"


class Namespace(Struct, frozen=True):
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


class PodEvent(Struct, frozen=True):
    """The latest Event about a pod, the only place that says why a volume does not mount."""

    reason: str
    message: str


class Output(Struct, frozen=True):
    """When any replica last printed (0 for never), as of the time that reading began."""

    last: float
    checked: float


class Observed(Struct, frozen=True, kw_only=True):
    """Pods and children are only those that the job's UID controls."""

    pods: Mapping[str, Pod] = {}  # by name
    histories: Mapping[str, PodHistory] = {}  # by name, also of pods that are gone
    pods_checked: float = math.inf  # no change before this is missing, see `Reads.pod_list`
    children: Mapping[str, Mapping[str, Child]] = {}  # by kind, then name
    refusals: Sequence[Refusal] = ()
    namespace: Namespace = Namespace()
    quotas: Mapping[str, Quota] = {}  # of the namespace, by name
    quota_claims: Claims = {}  # of the older jobs that wait for those
    pod_defaults: PodDefaults = PodDefaults()
    queueing: Queueing | None = None  # None if it is not known what Kueue has
    priorities: Mapping[str, int] = {}  # of PriorityClasses, needed only for gang scheduling
    pod_events: Mapping[str, PodEvent] = {}  # by pod UID, as asked for by `Plan.ask_events`
    output: Output | None = None  # as asked for by `Plan.ask_output`
    logs: Mapping[LogKey, str] = {}  # excerpts, as asked for by `Reads.logs`; empty if unreadable
    monitor: Heard | None = None  # as asked for by `Plan.listening`
    readings: Sequence[Reading] = ()  # of progress, in those reports; the oldest first
    probe_kills: Mapping[EventsKey, Sequence[ProbeKill]] = {}  # as asked for by `Reads.events`
    answers: Answers | None = None  # to `Plan.orders`
    runtime_fault: str = ""  # why the job's runtime is missing, as the end of a sentence about it

    def child(self, kind: str, name: str) -> Child | None:
        return self.children.get(kind, {}).get(name)
