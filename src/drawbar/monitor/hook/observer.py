"""Looks at the process ten times a second, and tells the agent once a second what it saw.

Messages are JSON lines. Any byte from the agent asks for details.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import faulthandler
import os
import sys
import time
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import bars, collectives, frames, stacks  # start.py provides them

_LOOK_SECONDS = 0.1
_MAX_COST = 0.003  # of one core: where looking costs more, it is done less often
_MAX_THREADS = 4
_SEND_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL
# Makes `faulthandler` write all stacks to the agent, even while a thread holds the GIL.
_DUMP_SIGNAL = _signal.SIGRTMAX - 3
_ESCAPES = {**dict.fromkeys(range(32), " "), ord('"'): '\\"', ord("\\"): "\\\\"}
_MEETING_PLACES = (
    ("MASTER_ADDR", "MASTER_PORT"),
    ("DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"),
    ("COORDINATOR_ADDRESS", "COORDINATOR_PORT"),
    ("PET_RDZV_ENDPOINT", ""),
    ("PET_MASTER_ADDR", "PET_MASTER_PORT"),
)


def encode(value: Any) -> str:
    if isinstance(value, str):
        return '"' + value.translate(_ESCAPES) + '"'
    if isinstance(value, dict):
        return "{" + ",".join(encode(key) + ":" + encode(value[key]) for key in value) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(encode, value)) + "]"
    return "null" if value is None else str(value).lower()


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 6 else None


class Observer:
    def __init__(self, address: str, main_thread: int, is_forked: bool) -> None:
        self._main = main_thread
        self._main_clock = time.pthread_getcpuclockid(main_thread)
        try:
            folder = os.getcwd()
        except OSError:
            folder = "/"
        self._folders = [os.path.dirname(os.__file__), folder]
        self._reader = stacks.Reader(*self._folders)
        # A forked child has a copy of its parent's process group, but is not that rank.
        self._asks_torch = not (is_forked and collectives.identity())
        self._identity: tuple[int, int] | None = None
        self._stack: list[stacks.Frame] = []
        self._activity = self._call = ""
        self._behind: list[str] = []
        self._position: object = None
        self._main_cpu = self._status = self._looks = self._waits = self._work = 0
        self._sent = self._cost = 0.0
        self._moved = self._busy = time.monotonic()
        self._cpu = (self._busy, time.process_time())
        self._unsent = b""
        self._signal = 0
        self._bars = None if is_forked and not self._asks_torch else bars.Bars()
        self._raised: dict[str, Any] | None = None
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._inode = os.fstat(self._socket.fileno()).st_ino
        try:
            self._socket.settimeout(0.5)
            self._socket.connect("\0" + address)
            self._socket.settimeout(None)  # `faulthandler` drops what it cannot write at once
        except BaseException:
            self._socket.close()
            raise

    def look(self, thread_id: int) -> float:
        """Take one sample, and return the seconds until the next. Raises when it cannot go on."""
        if not self._owns_socket():
            raise OSError("the program has closed the socket")
        began, now = time.thread_time(), time.monotonic()
        self._sample(now)
        self._look_at_bars()
        try:
            is_asked = bool(self._socket.recv(64, _socket.MSG_DONTWAIT))
            if not is_asked:
                raise ConnectionResetError
        except BlockingIOError:
            is_asked = False
        if is_asked or now - self._sent >= 0.9:
            self._sent = now
            self._allow_dumps()
            state = {**self._state(now), "thread": thread_id}
            self._send({**state, **self._details()} if is_asked else state)
        if not is_asked:
            self._cost += (time.thread_time() - began - self._cost) / 20
        if self._activity in ("loader-worker", "helping", "launching"):
            return 0.3
        # Uneven, so that it does not keep step with the program.
        return min(max(_LOOK_SECONDS, self._cost / _MAX_COST), 0.3) * (0.7 + now * 9973 % 0.6)

    def _sample(self, now: float) -> None:
        places = frames.places(self._main)
        self._stack = self._reader.read(places)
        was = self._activity
        self._activity, self._call = self._reader.activity(self._stack)
        # Once it has joined, a module of the user's that is being imported may be the training.
        if not (self._activity or self._identity) and stacks.is_importing(self._stack):
            self._activity = "importing"
        is_still = (
            self._is_still(places[0] if places else None) or self._activity == was == "joining"
        )
        if not is_still:
            self._moved = now
        identity = collectives.identity() if self._asks_torch else None
        self._identity = identity if self._activity != "joining" else None
        self._status, self._behind = collectives.status() if self._identity else (0, [])
        self._looks += 1
        self._waits += self._is_waiting(is_still)
        self._work += not is_still and self._activity in ("framework", "computing", "backward")

    def _look_at_bars(self) -> None:
        try:
            if self._bars:
                self._bars.look()
        except Exception:  # a tqdm that we do not know costs only the progress
            self._bars = None

    def _is_still(self, top: frames.Place | None) -> bool:
        """Whether the main thread is in the very call that it was in at the last look."""
        position = (top and top[2], self._stack)
        cpu = time.clock_gettime_ns(self._main_clock)
        has_run, is_same_place = cpu != self._main_cpu, position == self._position
        self._position, self._main_cpu = position, cpu
        # A library's wait may poll, and a fast loop may always be found in one call. To tell them
        # apart, mark the frame with a flag that matters only to a tracer.
        if top and not self._stack[0][3] and frames.mark(self._main, top[0]):
            return is_same_place and not top[3]
        return is_same_place and not has_run

    def _is_waiting(self, is_still: bool) -> bool:
        if self._activity == "framework":
            return is_still
        if self._activity == "backward" and self._behind:
            return True
        # With NCCL the program runs ahead of its operations, and then waits at any line.
        return self._activity == "communicating" or "nccl" in self._behind

    def _state(self, now: float) -> dict[str, Any]:
        then, used = self._cpu
        if now - then > 0.5:
            self._cpu = (now, time.process_time())
            if self._cpu[1] - used > 0.1 * (now - then):
                self._busy = now
        counts = collectives.counts() if self._identity else {}
        rank, world = self._identity or (_variable("RANK"), _variable("WORLD_SIZE"))
        return {
            "parent": os.getppid(),
            "joined": self._identity is not None,
            "rank": rank,
            "world": world,
            "frameworks": [name for name in ("torch", *stacks.FRAMEWORKS) if name in sys.modules],
            "activity": self._activity,
            "call": self._call,
            "stack": stacks.bounded(self._stack),
            "still": round(now - self._moved, 1),
            "idle": round(now - self._busy, 1),
            "counts": counts,
            "count": sum(counts.values()) + self._status,
            "behind": self._behind,
            "recorded": self._status > 0,
            "looks": self._looks,
            "waits": self._waits,
            "work": self._work,
            "raised": self._uncaught() if self._activity == "exiting" else None,
            "meets": None if self._identity else self._meeting_place(),
            "signal": self._signal,
            "main": self._main,
            "folders": self._folders,
            "bars": self._bars.take() if self._bars else [],
        }

    def _details(self) -> dict[str, Any]:
        others = [
            stacks.bounded(self._reader.read(frames.places(ident)))
            for ident in frames.threads()
            if ident not in (self._main, get_ident())
        ]
        others.sort(key=lambda stack: not any(frame[3] for frame in stack))
        details: dict[str, Any] = {"threads": others[:_MAX_THREADS], "entries": []}
        if self._behind:
            details["entries"] = collectives.entries(self._behind)
        return details

    def _meeting_place(self) -> tuple[str, int | None] | None:
        first = _MEETING_PLACES[3:] if self._call.startswith("torchrun") else ()
        for host, port in (*first, *_MEETING_PLACES):
            if os.environ.get(host):
                return os.environ[host][:260], _variable(port)
        return None

    def _uncaught(self) -> dict[str, Any] | None:
        """Python keeps it in `sys.last_value`, so the program's `excepthook` is left alone."""
        error = getattr(sys, "last_value", None)
        if self._raised or not isinstance(error, Exception):
            return self._raised
        stack, step = [], getattr(sys, "last_traceback", None)
        while step is not None:
            code = step.tb_frame.f_code
            stack.append(self._reader.frame(code.co_filename, step.tb_lineno, code.co_name))
            step = step.tb_next
        try:
            lines = str(error).strip().splitlines() or [""]
        except Exception:
            lines = [""]
        name = type(error).__name__
        self._raised = {
            "error": f"{name}: {lines[0]}"[:300] if lines[0] else name[:300],
            "frame": next(reversed([frame for frame in stack if frame[3]] or stack), None),
            "launcher": self._reader.activity(stack[::-1])[0] == "launching",
        }
        return self._raised

    def say_goodbye(self) -> None:
        if self._owns_socket():
            self._stack, self._activity, self._call, self._identity = [], "exiting", "", None
            self._look_at_bars()
            self._send({**self._state(time.monotonic()), "goodbye": True})
        self._socket.detach()  # it closes with the process, which tells when that has ended

    def _send(self, message: dict[str, Any]) -> None:
        """Never blocks. While the agent is behind, new messages are dropped."""
        if len(self._unsent) < 1000:
            self._unsent += ("\n" + encode(message) + "\n").encode("utf-8", "replace")
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent, _SEND_FLAGS) :]
        except BlockingIOError:
            pass

    def _allow_dumps(self) -> None:
        """Only this thread gets the signal, so no call of the program's is cut short."""
        if not self._signal and _signal.getsignal(_DUMP_SIGNAL) == _signal.SIG_DFL:
            faulthandler.register(_DUMP_SIGNAL, self._socket.fileno(), all_threads=True)
            self._signal = _DUMP_SIGNAL
        if self._signal:
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [self._signal])

    def _owns_socket(self) -> bool:
        """A program may close every descriptor, and then use the number for something else."""
        try:
            return os.fstat(self._socket.fileno()).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self._signal:
            faulthandler.unregister(self._signal)
        if self._owns_socket():
            self._socket.close()
        else:
            self._socket.detach()
