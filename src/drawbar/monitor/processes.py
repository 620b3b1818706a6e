"""One Python process of the pod, as its hook and /proc describe it."""

from __future__ import annotations

import json
import os
import re

from .hook.stacks import Reader, bounded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .hook.stacks import Frame

_SILENT_SECONDS = 3  # a hook writes every second, unless it cannot get the GIL
_MAX_LINE_BYTES = 1 << 18
_MAX_DUMP_LINES = 3000
_DUMPED_THREAD = re.compile(r"(?:Current t|T)hread 0x([0-9a-f]+)")
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_KEPT_AFTER_LEAVING = ("rank", "world", "count", "counts")


class Process:
    def __init__(self, pid: int, now: float) -> None:
        self.pid = pid
        self.began = self.heard = now
        self.ended: float | None = None
        self.raised = 0.0  # when its uncaught exception was first heard of
        self.seen: dict[str, Any] = {}  # the hook's latest message
        self.details: dict[str, Any] = {}  # its latest answer to a request
        self.bars: list[dict[str, Any]] = []  # that have not been passed on
        self.has_joined = False  # a process group, now or earlier
        self.is_rank = False  # it has been taken for one
        self._unread = b""
        self._dump: list[str] | None = None  # asked of `faulthandler` since the last message

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        self._unread = self._unread[:_MAX_LINE_BYTES]
        for line in lines:
            if line.startswith(b"{"):
                self._take(line, now)
            elif self._dump is not None and len(self._dump) < _MAX_DUMP_LINES:
                self._dump.append(line[:1000].decode("utf-8", "replace"))

    def _take(self, line: bytes, now: float) -> None:
        try:
            seen = json.loads(line)
            if self.has_joined and not seen["joined"]:
                seen.update({name: self.seen[name] for name in _KEPT_AFTER_LEAVING})
            self.has_joined |= seen["joined"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return
        self.seen, self.heard, self._dump = seen, now, None
        if seen.get("raised") and not self.raised:
            self.raised = now
        if seen.get("bars"):
            self.bars = seen["bars"]
        if "entries" in seen:
            self.details = seen

    @property
    def activity(self) -> str:
        return str(self.seen["activity"])

    @property
    def is_launcher(self) -> bool:
        return self.activity in ("launching", "finished") or "torchrun" in self.seen["call"]

    @property
    def is_helper(self) -> bool:
        return self.activity in ("loader-worker", "helping") and not self.has_joined

    def is_silent(self, now: float) -> bool:
        return now - self.heard > _SILENT_SECONDS

    def state(self, now: float) -> str:
        if self.ended is not None:
            return "exited"
        letter = self._proc("stat").rpartition(")")[2][1:2]
        if letter in ("T", "t"):
            return "stopped"
        if letter == "D" and (self.seen["still"] >= 2 or self.is_silent(now)):
            return "disk"
        if self.is_silent(now):
            return "blocked" if self.seen.get("goodbye") else "gil"
        return "blocked" if self.seen["still"] >= 2 and self.seen["idle"] >= 2 else "running"

    def ask_for_dump(self, now: float) -> None:
        """Have `faulthandler` write the stacks, once in each silence.

        Linux gives a signal that is sent to a thread's ID to that thread if it can. The hook's
        thread exists only while the handler does, so the signal cannot kill the process.
        """
        number, thread = self.seen["signal"], self.seen.get("thread")
        if self._dump is not None or not number or self.state(now) not in ("gil", "disk"):
            return
        caught = re.search(r"SigCgt:\s*(\w+)", self._proc(f"task/{thread}/status"))
        if thread and caught and int(caught[1], 16) >> (number - 1) & 1:
            self._dump = []
            try:
                os.kill(thread, number)
            except OSError:
                pass

    def dumped(self) -> dict[str, Any]:
        """What the dump says in place of the hook's last message, or nothing."""
        reader = Reader(*self.seen["folders"])
        stacks: dict[int, list[Frame]] = {}
        stack: list[Frame] = []
        for line in self._dump or ():
            if thread := _DUMPED_THREAD.match(line):
                stack = (
                    [] if line.startswith("Current") else stacks.setdefault(int(thread[1], 16), [])
                )
            elif frame := _DUMPED_FRAME.match(line):
                stack.append(reader.frame(frame[1], int(frame[2]), frame[3]))
        main = stacks.pop(self.seen["main"], None)
        if not main:
            return {}
        activity, call = reader.activity(main)
        others = sorted(stacks.values(), key=lambda each: not any(frame[3] for frame in each))
        threads = [bounded(each) for each in others[:4]]
        return {"stack": bounded(main), "threads": threads, "activity": activity, "call": call}

    def operations(self) -> list[dict[str, Any]] | None:
        """The entries of its flight recorder that it picked out; None if it has not answered."""
        if self.details.get("count") != self.seen["count"]:
            return None
        found = []
        for text in self.details["entries"]:
            try:
                entry = json.loads(text)
                shapes = zip(entry.get("input_dtypes", ()), entry.get("input_sizes", ()))
                is_p2p = bool(entry.get("is_p2p"))
                found.append(
                    {
                        "group": str(entry["process_group"][0])[:80],
                        "operation": entry["profiling_name"].partition(":")[2][:80],
                        "number": 0 if is_p2p else max(0, int(entry["collective_seq_id"])),
                        "inputs": ", ".join(f"{kind}{size}" for kind, size in shapes)[:120],
                        "finished": bool(entry["retired"]),
                    }
                )
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # another release's format
        return found

    def _proc(self, name: str) -> str:
        try:
            with open(f"/proc/{self.pid}/{name}", errors="replace") as file:
                return file.read()
        except OSError:
            return ""
