"""The agent's part in a restart in place: it holds an exit, stops the program, and starts it again.

It decides nothing. An order is `{"action": ACTION, "attempt": N, "lead": ADDRESS}`:

    stop     end every process of an attempt before N, and wait; each repeat renews the wait
    start    start attempt N, if this pod has stopped for it
    release  hold no exit any longer

With no order in time the agent ends, and then the supervisor exits with the program's code.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time

from . import termination
from .loop import attempt
from .output import COPIER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .config import Config
    from .loop import Loop
    from .ranks import Ranks
    from .wire import Message

RUNNING, EXITED, STOPPING, STOPPED = "running", "exited", "stopping", "stopped"
# A success that follows a failure is held for longer, so that the kubelets report them in order.
_SUCCESS_LATER_SECONDS = 5
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _oom_kills() -> list[str]:
    lines = (line for path in _OOM_COUNTERS for line in _read(path).splitlines())
    return [line for line in lines if line.startswith("oom_kill ")]


def _children(parent: int) -> set[int]:
    """The agent is one of them, so an empty list means that the kernel keeps none."""
    path = f"/proc/{parent}/task/{parent}/children"
    if listed := _read(path).split():
        return set(map(int, listed + _read(path).split()))  # one reading can miss a new orphan
    stats = ((pid, _read(f"/proc/{pid}/stat")) for pid in os.listdir("/proc") if pid.isdigit())
    return {
        int(pid) for pid, stat in stats if stat.rpartition(")")[2].split()[1:2] == [str(parent)]
    }


def _signal(pid: int, *numbers: int) -> None:
    with contextlib.suppress(OSError):
        for number in numbers:
            os.kill(pid, number)


class Run:
    """This pod's program. The supervisor adopts orphans, so its children lead to every process."""

    def __init__(self, loop: Loop, config: Config, ranks: Ranks, command: int, parent: int) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_start: Callable[[], None] = lambda: None
        self.attempt = int(config.attempt)
        self.state = RUNNING
        self.code: int | None = None  # of the command, once it has ended
        self.has_failure = False  # whether any pod holds a failure of this attempt
        self._loop, self._config, self._ranks = loop, config, ranks
        self._command, self._to_supervisor, self._supervisor = command, parent, os.getppid()
        self._oom_kills = _oom_kills()
        self._message, self._exit_time = "", 0.0
        self._leave_time = self._kill_time = 0.0
        self._terminated: set[int] = set()
        self._is_released = self._is_starting = self._is_leaving = False
        self._times = {"began": time.time()}  # by the node's clock, as in the pod's status
        loop.every(0.5, self._tick)

    def describe(self) -> Message:
        told: Message = {"attempt": self.attempt, "state": self.state}
        if self.state == EXITED:
            age = time.monotonic() - self._exit_time
            told.update(self._times, code=self.code, message=self._message, age=age)
        return told

    def hear(self, word: str, *numbers: str) -> None:
        """Take a line from the supervisor."""
        if word == "exit":
            self._ended(int(numbers[0]))
        elif word == "started":
            self._started(int(numbers[0]))
        elif word == "leave":  # the container was told to end
            self._is_leaving = True
            self._release()

    def obey(self, order: Message) -> None:
        action, number = order["action"], int(order["attempt"])
        if action == "release":
            self._release()
        elif self._is_starting or self._is_leaving:
            return  # a stop is repeated until it is answered
        elif action == "stop" and (number > self.attempt or self.state in (STOPPING, STOPPED)):
            self._leave_time = time.monotonic() + self._config.hold_seconds
            self._is_released = False
            self._stop(max(number, self.attempt))
        elif action == "start" and (number, self.state) == (self.attempt, STOPPED):
            self._is_starting = True
            termination.clear(self._config.own_message_path)
            self._tell(f"start {number} {''.join(order['lead'].split())}")

    def _ended(self, code: int) -> None:
        self.code, now, self._times["ended"] = code, time.monotonic(), time.time()
        if self.state == STOPPING:
            # A shell dies of SIGTERM at once, while its trainer may have a checkpoint to save.
            self._kill_time = self._kill_time if code == 128 + signal.SIGTERM else now
            return
        path = self._config.message_path
        attempt(lambda: termination.write(path, code, self._ranks.uncaught()))
        # Only the kubelet can say that it was an OOM kill, and only a new pod frees /dev/shm.
        if self._is_released or (code and _oom_kills() != self._oom_kills):
            self._loop.is_running = False
            return
        self.state, self._exit_time = EXITED, now
        self._message = termination.read(self._config.own_message_path)
        self._leave_time = now + self._config.hold_seconds + (0 if code else _SUCCESS_LATER_SECONDS)
        self._loop.is_running = bool(code) or self.has_failure
        self.on_change()
        if self._loop.is_running:
            self._tell("wait")
            self._kill_time = now  # as the container's end would
            self._sweep(0.002)

    def _started(self, command: int) -> None:
        self._command, self.state, self.code, self._is_starting = command, RUNNING, None, False
        self.has_failure, self._oom_kills = False, _oom_kills()
        self._times["began"] = time.time()
        self._terminated.clear()
        self.on_start()
        self.on_change()

    def _stop(self, number: int) -> None:
        before, self.attempt = (self.attempt, self.state), number
        if self.state in (RUNNING, EXITED):
            self._tell("stopping")
            if self.state == RUNNING:
                self._kill_time = time.monotonic() + self._config.grace_seconds
            self.state = STOPPING
            self._sweep(0.002)
        if (self.attempt, self.state) != before:
            self.on_change()

    def _sweep(self, pause: float) -> None:
        """Signal each child of the supervisor as it becomes one, until none is left."""
        if self.state not in (EXITED, STOPPING):
            return
        others = _children(self._supervisor) - {os.getpid()}
        left = {pid for pid in others if _read(f"/proc/{pid}/comm").strip() != COPIER}
        if time.monotonic() >= self._kill_time:
            for pid in left:
                _signal(pid, signal.SIGKILL)
        else:
            # Like a runtime, it signals only the command while that lives.
            due = left if self.code is not None else left & {self._command}
            for pid in due - self._terminated:
                _signal(pid, signal.SIGTERM, signal.SIGCONT)
            self._terminated |= due
        if left or self.code is None:
            self._loop.later(pause, lambda: self._sweep(min(pause * 1.5, 0.05)))
        elif self.state == STOPPING:
            self.state = STOPPED
            self._ranks.forget()
            self._loop.is_running = not self._is_released
            self.on_change()

    def _release(self) -> None:
        self._is_released = True
        if self.state in (EXITED, STOPPED) and not self._is_starting:
            self._loop.is_running = False

    def _tick(self) -> None:
        if self.state == RUNNING or self._is_starting:
            return
        if self.state != STOPPING and time.monotonic() >= self._leave_time:
            self._loop.is_running = False
        elif self.code is not None:
            self._tell("wait")

    def _tell(self, line: str) -> None:
        os.write(self._to_supervisor, f"{line}\n".encode())
