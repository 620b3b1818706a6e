"""Carries orders out along the star, and the state of each pod's program back.

    lead    {"type": "order", "order": ...}, and {"type": "failed", "attempt": N} once one has
    member  {"type": "run", "run": ...}, on joining and on each change

Either end takes orders on its control port. A member's answer is about its own pod alone.
"""

from __future__ import annotations

import time

from .runs import EXITED, Run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .loop import Loop
    from .star import Lead, Member
    from .wire import Message

_GATHER_SECONDS = 0.01  # changes that come together are sent as one
_MAX_EXITS = 4096
_MESSAGES_CHARACTERS = 80_000  # in all. Escaped, one can take six bytes of a line's megabyte.


def _answer(runs: dict[str, Message]) -> Message:
    groups: dict[tuple[int, str], list[str]] = {}
    exits, room = [], _MESSAGES_CHARACTERS
    for replica, run in runs.items():
        groups.setdefault((run["attempt"], run["state"]), []).append(replica)
    ended = sorted((-run["age"], name) for name, run in runs.items() if run["state"] == EXITED)
    # Until one has failed, the kubelets' word on successes is soon enough.
    for _, name in ended[:_MAX_EXITS] if any(runs[name]["code"] for _, name in ended) else ():
        run = runs[name]
        room -= len(run["message"])
        exits.append({**run, "replica": name, "message": run["message"] if room > 0 else ""})
    told = [{"attempt": n, "state": state, "replicas": r} for (n, state), r in groups.items()]
    return {"groups": told, "exits": exits}


class MemberOrders:
    def __init__(self, replica: str, star: Member, run: Run) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._replica, self._star, self._run = replica, star, run
        star.on_message, run.on_change = self._receive, self._changed

    def obey(self, order: Message) -> None:
        if order["lead"]:
            self._star.link.go_to(order["lead"])
        self._run.obey(order)

    def answer(self) -> Message:
        return _answer({self._replica: self._run.describe()})

    def _changed(self) -> None:
        self._star.link.send({"type": "run", "run": self._run.describe()})
        self.on_change()

    def _receive(self, message: Message) -> None:
        if message.get("type") == "welcome":
            self._changed()
        elif message.get("type") == "order":
            self.obey(message["order"])
        elif message.get("type") == "failed":
            self._run.has_failure |= message["attempt"] == self._run.attempt


class LeadOrders:
    def __init__(self, loop: Loop, replica: str, star: Lead, run: Run) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._loop, self._replica, self._star, self._run = loop, replica, star, run
        self._runs: dict[str, tuple[Message, float]] = {}  # of the members, and when each came
        self._order: Message | None = None
        self._failed = -1  # the latest attempt that has had a failure
        self._is_due = False
        star.on_message, star.on_lose = self._receive, self._lose
        run.on_change, run.on_start = self._own_changed, star.begin_attempt

    def obey(self, order: Message) -> None:
        if order != self._order or order["action"] == "stop":
            self._order = order
            self._star.broadcast({"type": "order", "order": order})
        self._run.obey({**order, "lead": ""})

    def answer(self) -> Message:
        now = time.monotonic()
        runs = {
            replica: {**run, "age": run["age"] + now - came} if run["state"] == EXITED else run
            for replica, (run, came) in self._runs.items()
        }
        return _answer({**runs, self._replica: self._run.describe()})

    def _receive(self, replica: str, message: Message) -> None:
        if message.get("type") != "run":
            return
        run, before = message["run"], self._runs.get(replica)
        _answer({replica: run})  # a malformed one must fail here, and not in every answer
        self._runs[replica] = run, time.monotonic()
        if not before or before[0]["state"] == EXITED:  # it may have missed these
            if self._order:
                self._star.send(replica, {"type": "order", "order": self._order})
            self._star.send(replica, {"type": "failed", "attempt": self._failed})
        self._changed(run)

    def _lose(self, replica: str) -> None:
        """An exit stays known, since the pod's own status may say less or say it later."""
        if replica in self._runs and self._runs[replica][0]["state"] != EXITED:
            del self._runs[replica]
            self._changed({})

    def _own_changed(self) -> None:
        if self._run.code == 0 and not self._loop.is_running:
            # With the lead gone, no exit would be heard of.
            self.obey({"action": "release", "attempt": self._run.attempt, "lead": ""})
        self._changed(self._run.describe())

    def _changed(self, run: Message) -> None:
        if run.get("code") and run["attempt"] > self._failed:
            self._failed = run["attempt"]
            self._run.has_failure |= self._failed == self._run.attempt
            self._star.broadcast({"type": "failed", "attempt": self._failed})
        if not self._is_due:
            self._is_due = True
            self._loop.later(_GATHER_SECONDS + len(self._runs) / 10_000, self._push)

    def _push(self) -> None:
        self._is_due = False
        self.on_change()
