"""What a job's monitor reports: facts about its ranks, and no sentences.

A report comes from the user's pods, so every field is bounded, and its text is only text. A job
keeps its monitor for life: add fields with defaults, and never change what one means.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

MAX_RANKS = 1 << 17

_Text = Annotated[str, Meta(max_length=400)]
_Short = Annotated[str, Meta(max_length=64)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]
_Number = Annotated[int, Meta(ge=0, le=1 << 62)]
_Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Spans = Annotated[tuple[tuple[_Rank, _Rank], ...], Meta(max_length=4096)]  # first and last


class Frame(Struct, frozen=True, array_like=True):
    file: _Text
    line: _Number
    function: _Text
    is_users: bool = False  # not in the standard library or an installed package


Stack = Annotated[tuple[Frame, ...], Meta(max_length=64)]  # innermost first


class Thread(Struct, frozen=True):
    """Another thread of a rank, or the main thread of one of its DataLoader workers."""

    stack: Stack = ()
    state: _Text = ""


class Uncaught(Struct, frozen=True):
    error: _Text  # such as `KeyError: 'label'`
    rank: _Rank | None = None
    frame: Frame | None = None  # the innermost in the user's code


class Probe(Struct, frozen=True):
    """Whether a pod can reach the address at which its ranks meet."""

    host: _Text
    port: _Number
    result: _Text  # open, refused, silent or unresolved


class Member(Struct, frozen=True, array_like=True):
    replica: _Text
    rank: _Rank | None = None  # None before it joins, and in frameworks that do not tell


class Group(Struct, frozen=True):
    """Processes that do the same thing at the same place."""

    members: Annotated[tuple[Member, ...], Meta(min_length=1, max_length=16)]  # the first few
    count: Annotated[int, Meta(ge=1, le=MAX_RANKS)] = 1
    ranks: Spans = ()
    # running, blocked, disk, stopped, gil, exited, unreachable, or unseen (no Python with the hook)
    state: _Text = ""
    activity: _Text = ""  # see monitor/hook/stacks.py
    call: _Text = ""  # the framework's function that it waits in
    waits: bool = False  # for other ranks
    stack: Stack = ()
    threads: Annotated[tuple[Thread, ...], Meta(max_length=8)] = ()  # of the first member
    worker: Thread | None = None  # the DataLoader worker that it waits for
    raised: Uncaught | None = None
    probe: Probe | None = None
    world: _Number = 0  # the number of ranks that it expects, if known


class Passed(Struct, frozen=True):
    """Ranks that have finished an operation, with other inputs than those that wait in it."""

    inputs: _Text
    ranks: Spans


class Wait(Struct, frozen=True):
    """Ranks whose oldest unfinished operation in one process group is the same."""

    group: _Text
    operation: _Text
    number: _Number
    ranks: Spans
    inputs: _Text = ""  # such as `Float[3, 4]`
    absent: Spans = ()  # the ranks of the process group that have not come to it
    passed: Passed | None = None


class Slow(Struct, frozen=True):
    member: Member
    share: Annotated[float, Meta(ge=0, le=1)]  # of the others' time, spent waiting for it
    frame: Frame | None = None  # where it was seen most often


class Training(Struct, frozen=True):
    """How far the program says that it has come."""

    source: _Short = ""  # protocol or tqdm
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    left: Annotated[int, Meta(ge=0, lt=1 << 31)] | None = None  # seconds
    step: _Number | None = None
    steps: _Number | None = None
    in_epoch: bool = False  # `percent` and `left` are of one epoch, as their number is unknown
    epoch: _Number | None = None
    metrics: Annotated[dict[_Short, _Short], Meta(max_length=32)] = {}


class Report(Struct, frozen=True):
    revision: _Number = 0  # rises when anything but an age changes
    progress: _Seconds | None = None  # since the job last made any; None if none was ever seen
    stuck: _Seconds | None = None  # for how long; None unless that is too long for this job
    slow: Slow | None = None
    groups: Annotated[tuple[Group, ...], Meta(max_length=64)] = ()
    left_out: _Number = 0  # processes in groups beyond those
    waits: Annotated[tuple[Wait, ...], Meta(max_length=64)] = ()
    missing: Annotated[tuple[_Text, ...], Meta(max_length=16)] = ()  # the first few not connected
    missing_count: _Number = 0
    training: Training | None = None  # a change in it does not raise `revision`

    def __post_init__(self) -> None:
        every = [span for group in self.groups for span in group.ranks]
        for wait in self.waits:
            every += [*wait.ranks, *wait.absent, *(wait.passed.ranks if wait.passed else ())]
        sizes = [last - first + 1 for first, last in every]
        if min(sizes, default=1) < 1 or sum(sizes) > 3 * MAX_RANKS:
            raise ValueError("its ranges of ranks are empty or too wide")


def ranks_in(spans: Iterable[tuple[int, int]]) -> set[int]:
    return {rank for first, last in spans for rank in range(first, last + 1)}


def decode_report(data: bytes | Mapping[str, Any]) -> Report:
    """Raises ValueError for anything that is not a report."""
    try:
        if isinstance(data, bytes):
            return msgspec.json.decode(data, type=Report)
        return msgspec.convert(data, Report)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"not a monitor's report: {error}") from error
