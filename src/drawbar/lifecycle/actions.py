"""What a pass decides. Actions are data: a back end carries them out and decides nothing."""

from typing import Literal

from msgspec import Struct

from drawbar.model.kept_logs import Tail
from drawbar.model.kind import Manifest
from drawbar.model.logs import LogSource
from drawbar.model.monitor_link import Listening
from drawbar.model.probes import EventsKey
from drawbar.model.runs import Orders
from drawbar.model.status import Status


class Create(Struct, frozen=True):
    """Manifests share their parts with one another and with the job: never change one."""

    manifest: Manifest


class Update(Struct, frozen=True):
    """Bring a child other than a pod in line with this manifest, as a merge patch."""

    manifest: Manifest
    uid: str


class Delete(Struct, frozen=True):
    kind: str
    name: str
    uid: str
    force: bool = False  # do not wait for the kubelet


class OpenGate(Struct, frozen=True):
    """Set these annotations on a pod, which lets it start."""

    name: str
    uid: str
    annotations: dict[str, str]


class StopPod(Struct, frozen=True):
    """End a pod's processes and keep its logs, by setting `activeDeadlineSeconds` to 1."""

    name: str
    uid: str


class DeleteJob(Struct, frozen=True):
    pass


Action = Create | Update | Delete | OpenGate | StopPod | DeleteJob


class Event(Struct, frozen=True):
    reason: str
    message: str
    warning: bool = False


class Step(Struct, frozen=True):
    name: Literal["prepare", "create_pods", "create_services"]
    actions: tuple[Action, ...]


class Reads(Struct, frozen=True):
    """Facts that a plan has had to assume. A back end that sees every object reads only logs."""

    pod_list: bool = False  # a timeout waits for a later `Observed.pods_checked`
    missing_pods: tuple[str, ...] = ()  # taken as deleted; any that exists belongs in `Observed`
    config_maps: dict[str, bool] = {}  # lacking in `Job.source_keys`, with whether each is optional
    logs: tuple[LogSource, ...] = ()  # lacking in `Observed.logs`; the plan holds without them
    events: tuple[EventsKey, ...] = ()  # lacking in `Observed.probe_kills`; likewise


class KeepLog(Struct, frozen=True):
    """Copy the end of a log, as far as that is possible without delaying the plan's steps much."""

    source: LogSource
    tail: Tail


class Plan(Struct, frozen=True, kw_only=True):
    """Write `status` if it differs, send `events`, read `keep_logs`, then carry out `steps`.

    Before all that, fetch `read_first`. If it gives anything new, drop the plan and plan again.
    The actions of a step may run at once. A step runs only if the one before went through whole.
    A status that is not `urgent` may be kept in memory for a few seconds, provided that the next
    pass is given it as the job's status.
    """

    status: Status
    read_first: Reads = Reads()
    urgent: bool = False
    events: tuple[Event, ...] = ()
    keep_logs: tuple[KeepLog, ...] = ()  # a back end whose logs outlast its pods ignores these
    steps: tuple[Step, ...] = ()
    wake: float | None = None  # the time of the next pass, if nothing changes first
    ask_events: tuple[str, ...] = ()  # names of pods whose latest Event would explain a wait
    ask_output: bool = False  # whether `Observed.output` is due
    listening: Listening | None = None  # whose reports belong in `Observed.monitor`
    orders: Orders | None = None  # to send once the status is written, and until the next plan

    @property
    def actions(self) -> list[Action]:
        return [action for step in self.steps for action in step.actions]
