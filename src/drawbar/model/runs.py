"""The orders of a restart in place, and what the pods' monitors say of their programs.

An answer comes from the user's pods, so every field is bounded, and its text is only text.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from drawbar.model.job import MAX_REPLICAS
from drawbar.model.pod import Pod

T = TypeVar("T")

HOLD_SECONDS = 30  # for which a supervisor waits for an order; longer than a change of leader
# The termination message of a container that was told to stop its program, and never to start it.
NOT_STARTED = "drawbar: stopped for a restart in place"
_MARK = re.compile(r"--- drawbar: attempt ([0-9]{1,9}) ---\r?$", re.MULTILINE)

_Name = Annotated[str, Meta(max_length=100)]
_NodeTime = Annotated[float, Meta(ge=0, le=1e10)]
_Attempt = Annotated[int, Meta(ge=0, lt=10**9)]


class Order(Struct, frozen=True):
    """See monitor/runs.py. Each can be repeated, and one that is out of date does nothing."""

    action: Literal["stop", "start", "release"]
    attempt: int
    lead: str = ""  # its IP, if its pod was replaced


class Orders(Struct, frozen=True):
    """An order, and the pods that get it. The lead passes it on to those that it has reached."""

    order: Order
    pods: tuple[Pod, ...]


class Group(Struct, frozen=True):
    attempt: _Attempt  # that they run, or have stopped for
    state: Literal["running", "exited", "stopping", "stopped"]
    replicas: Annotated[tuple[_Name, ...], Meta(max_length=MAX_REPLICAS)]


class Exit(Struct, frozen=True):
    """Of a program whose container may still run."""

    replica: _Name
    attempt: _Attempt
    code: Annotated[int, Meta(ge=0, le=255)]
    age: Annotated[float, Meta(ge=0, le=1e9)]
    began: _NodeTime = 0
    ended: _NodeTime = 0
    message: Annotated[str, Meta(max_length=4096)] = ""  # its termination message


class Runs(Struct, frozen=True):
    groups: Annotated[tuple[Group, ...], Meta(max_length=64)] = ()
    exits: Annotated[tuple[Exit, ...], Meta(max_length=4096)] = ()


class Answer(Struct, frozen=True):
    runs: Runs
    time: float  # when it came. Ages count back from this.

    def says_the_same(self, other: "Answer") -> bool:
        mine, theirs = ([(e.replica, e.attempt) for e in a.runs.exits] for a in (self, other))
        return self.runs.groups == other.runs.groups and mine == theirs


class Answers(Struct, frozen=True):
    """What a back end has heard from `Orders.pods`."""

    order: Order
    since: float  # when this back end began to send it
    by_pod: Mapping[str, Answer] = {}  # by UID


def marked_attempt(line: str) -> int | None:
    """The attempt that begins here, if this is the line that a supervisor prints before one."""
    found = _MARK.search(line)
    return int(found[1]) if found else None


def of_attempt(lines: Sequence[T], attempt: int, text_of: Callable[[T], str]) -> Sequence[T]:
    """The lines of one attempt, from the end of a log that may span several."""
    first = 0
    for number, line in enumerate(lines):
        if (marked := marked_attempt(text_of(line))) is not None:
            if marked > attempt:
                return lines[first:number]
            first = number + 1
    return lines[first:]


def latest_run(log: str) -> str:
    """The part of a container's log that its program has printed since it was last started."""
    return _MARK.split(log)[-1].removeprefix("\n") if "--- drawbar:" in log else log
