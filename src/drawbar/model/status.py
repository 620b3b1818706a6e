"""A job's `status`: Kubeflow's fields, Drawbar's reports, and what the lifecycle must remember.

This is a stored format. Add fields with defaults; never rename one or change its meaning.
"""

from datetime import UTC, datetime

from msgspec import Struct

CREATED = "Created"
RUNNING = "Running"
RESTARTING = "Restarting"
SUSPENDED = "Suspended"
SUCCEEDED = "Succeeded"
FAILED = "Failed"

MAX_FINDINGS = 12
MAX_FINDING_PODS = 5
MAX_FAILURES = 10
MAX_PAST_ATTEMPTS = 10
MAX_OUTPUT_BYTES = 2048
MAX_MESSAGE_BYTES = 1500


class _Stored(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class Condition(_Stored, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_update_time: datetime | None = None
    last_transition_time: datetime | None = None


class ReplicaCounts(_Stored, frozen=True):
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    selector: str = ""


class Finding(_Stored, frozen=True):
    reason: str
    message: str
    remedy: str
    since: datetime | None = None
    count: int = 0  # how many pods it concerns; `pods` names the first few
    pods: tuple[str, ...] = ()


class Symptom(_Stored, frozen=True):
    """The exit of a training container, where the failure's record names what caused it."""

    reason: str
    pod: str
    container: str = ""
    exit_code: int | None = None
    error: str = ""  # one line


class Failure(_Stored, frozen=True):
    time: datetime
    reason: str
    attempt: int = 0
    pod: str = ""
    node: str = ""
    container: str = ""
    exit_code: int | None = None
    message: str = ""  # what Kubernetes or Drawbar said
    output: str = ""  # the lines of the container's log that show why
    disruption: bool = False
    init_container: bool = False  # whether `container` is one
    sidecar: bool = False  # whether `container` is one
    symptom: Symptom | None = None
    error: str = ""  # that ended the program, if `output` shows it for certain
    rank: int | None = None  # that had the error
    location: str = ""  # of the error in the user's own code, as `FILE:LINE in FUNCTION`

    @property
    def counted(self) -> "Failure":
        """The exit that restarted or failed the job. Decisions read this, and not its cause."""
        if not (seen := self.symptom):
            return self
        code, container = seen.exit_code, seen.container
        return Failure(self.time, seen.reason, self.attempt, seen.pod, "", container, code)

    @property
    def identity(self) -> tuple[object, ...]:
        """What stays the same when the record is revised to name another cause."""
        seen = self.counted
        return self.time, self.attempt, seen.pod, seen.reason, seen.exit_code


class PastAttempt(_Stored, frozen=True):
    attempt: int
    start_time: datetime  # when it began to create pods
    end_time: datetime
    running_time: datetime | None = None
    replicas: dict[str, int] = {}  # by role, at its end
    generation: int | None = None  # as in `Memory`


class RoleMemory(_Stored, frozen=True):
    """The replicas of one role in this attempt, as index ranges (`0-3,7`) or counts (`0-3=2`)."""

    size: int
    started: str = ""
    succeeded: str = ""
    lost: str = ""  # failed for good in a job that goes on without them
    replaced: str = ""  # how often the pod was replaced in this generation
    crashes: str = ""  # the kubelet's restarts in the present pod that are already counted
    restarting: str = ""  # it keeps its pod, and its program is not known to have started again
    unready: str = ""  # counted as active, though the pod is not Ready


class QuotaWait(_Stored, frozen=True):
    quota: str
    needs: dict[str, str]
    tries: int = 1  # that were refused; 0 for a job that has only waited for older ones
    measured: dict[str, dict[str, str]] = {}  # by role: what a refused pod asked, if unexpected
    digest: str = ""  # of the pods' sizes and scopes when they were refused


class BadNode(_Stored, frozen=True):
    """A node that the job avoids, and the failure that decided it."""

    node: str
    time: datetime
    reason: str
    pod: str
    cleared: bool = False  # the failure followed the pod to another node


class TimeSpent(_Stored, frozen=True):
    """Where the job's time went until `since`, and what it has been doing from then on."""

    activity: str  # empty once the job has ended
    since: datetime
    gpus: int = 0  # that its pods hold
    seconds: dict[str, int] = {}  # by activity
    gpu_seconds: dict[str, int] = {}


class ProgressHistory(_Stored, frozen=True):
    """Each text has one word for each point, and `-` where a point has no value."""

    attempts: str = ""
    seconds: str = ""  # since the job was created
    steps: str = ""
    metrics: dict[str, str] = {}


class Progress(_Stored, frozen=True):
    """What the program last said of its training."""

    time: datetime
    attempt: int = 0
    source: str = ""  # protocol or tqdm
    summary: str = ""
    percent: int | None = None
    remaining_seconds: int | None = None  # at `time`; None unless the job runs and is not stuck
    step: int | None = None
    total_steps: int | None = None
    in_epoch: bool = False  # `percent` and `remaining_seconds` are of one epoch
    epoch: int | None = None
    metrics: dict[str, str] = {}
    nan_step: int | None = None  # at which the loss was first seen to be NaN, while it is
    history: ProgressHistory | None = None


class Memory(_Stored, frozen=True):
    roles: dict[str, RoleMemory] = {}
    # After a restart in place, the earlier attempt with which the present pods began. A pod that is
    # replaced alone joins their generation.
    generation: int | None = None
    attempt_time: datetime | None = None  # when this attempt began to create pods or start programs
    running_time: datetime | None = None  # when this attempt was first Running
    gate_time: datetime | None = None  # when gates were opened late; start-timeout begins anew
    retry_time: datetime | None = None  # no pod is created before this
    resize_time: datetime | None = None
    follows_failure: bool = False  # the attempt before did not end by a resize or a suspension
    decided_time: datetime | None = None  # when the deciding replicas were seen to succeed
    ungated: tuple[str, ...] = ()  # roles whose image cannot run the start gate
    unmonitored: tuple[str, ...] = ()  # roles whose image has no shell to start the monitor
    quota_wait: QuotaWait | None = None
    runtime: str = ""  # a copy, as `Job.runtime`
    final_spec: str = ""  # a digest of the spec with which the job ended
    bad_nodes: tuple[BadNode, ...] = ()
    role_retries: dict[str, int] = {}  # where each role has a limit of its own


class Status(_Stored, frozen=True):
    conditions: tuple[Condition, ...] = ()
    replica_statuses: dict[str, ReplicaCounts] | None = None
    start_time: datetime | None = None
    completion_time: datetime | None = None
    attempt: int | None = None  # None until Drawbar has seen the job
    ready: str = ""
    restarts: int | None = None  # retries and disruptions together
    retries: int = 0  # what `backoffLimit` limits
    disruptions: int = 0
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    failures: tuple[Failure, ...] = ()
    past_attempts: tuple[PastAttempt, ...] = ()
    time_spent: TimeSpent | None = None
    progress: Progress | None = None
    adopted_pod: str = ""  # taken over from a Job, in the first attempt that Drawbar saw
    memory: Memory | None = None

    def condition(self, type_: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == type_), None)

    def generation_of(self, attempt: int) -> int:
        """The attempt that is in the label of this one's pods."""
        present = self.memory.generation if self.memory else None
        if present is not None and attempt >= present:
            return present
        past = (each.generation for each in self.past_attempts if each.attempt == attempt)
        return next((each for each in past if each is not None), attempt)

    def holds(self, type_: str) -> bool:
        return any(c.type == type_ and c.status == "True" for c in self.conditions)

    @property
    def is_finished(self) -> bool:
        return self.holds(SUCCEEDED) or self.holds(FAILED)

    @property
    def state(self) -> str:
        """The latest condition that holds; empty if no operator has seen the job."""
        return next((c.type for c in reversed(self.conditions) if c.status == "True"), "")


def moment(seconds: float) -> datetime:
    """A time for Drawbar's own timers, to the millisecond."""
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def seconds_of(time: datetime | None, default: float = 0.0) -> float:
    return time.timestamp() if time else default


def stamp(seconds: float) -> datetime:
    """A time as Kubernetes writes it, to the second."""
    return datetime.fromtimestamp(int(seconds), UTC)
