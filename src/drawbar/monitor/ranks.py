"""Listens to the hooks in this pod, works out which processes are ranks, and describes them."""

from __future__ import annotations

import os
import selectors
import socket
import struct
import time
import zlib

from .probe import Prober
from .processes import Process
from .training import Training

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ASK_SECONDS = 0.7  # between `ask` and `details`
_MAX_PROCESSES = 512
_MAX_RANKS = 32
_MAX_DETAILS_BYTES = 600_000
_PROBE_AFTER_SECONDS = 8  # of waiting to join: cluster DNS remembers a miss, also for the program
# How long before the command's end a process may have raised, and still be taken for the cause.
# torchrun gives the other ranks 30 s to stop.
_RANK_RAISED_SECONDS, _OTHER_RAISED_SECONDS = 40, 2


class Ranks:
    """Its sockets are registered on `selector`, each with a function to call as its data."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        listener: socket.socket,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._selector = selector
        self._listener = listener
        self._clock = clock
        self._connected: dict[socket.socket, Process] = {}
        self._ended: list[Process] = []  # that were ranks, or raised
        self._last_began = 0.0  # of any process, even one that has ended
        self._prober = Prober()
        self.training = Training()
        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ, self._accept)

    def sample(self) -> dict[str, Any]:
        """What the lead needs to follow the job's rhythm."""
        now, ranks = self._clock(), self._ranks()
        for process in ranks:
            if process.activity == "joining" and process.seen["still"] >= _PROBE_AFTER_SECONDS:
                self._probe(process, now)
        summaries = [self._summary(process, ranks, now) for process in ranks]
        reading = self.training.reading()
        return {"ranks": summaries, **({"training": reading} if reading else {})}

    def ask(self) -> None:
        now, ranks = self._clock(), self._ranks()
        for sock, process in list(self._connected.items()):
            if process.seen and (process in ranks or process.activity == "loader-worker"):
                process.ask_for_dump(now)
                if process in ranks and not process.is_silent(now):
                    self._request(sock)
        for process in filter(_is_yet_to_join, ranks):
            self._probe(process, now)

    def details(self) -> dict[str, Any]:
        now, ranks = self._clock(), self._ranks()
        described = [self._describe(process, ranks, now) for process in ranks]
        if len(repr(described)) > _MAX_DETAILS_BYTES:
            described = [{**rank, "threads": []} for rank in described]
        return {"ranks": described}

    def uncaught(self) -> list[dict[str, Any]]:
        """The exceptions that may have ended the command, the earliest first.

        There are none where the log says more: a launcher only passes a failure on, and a rank
        that crashed or was killed makes the others raise.
        """
        self._accept()
        for sock in list(self._connected):
            self._read(sock)
        now = self._clock()
        everyone = [
            process for process in (*self._ended, *self._connected.values()) if process.seen
        ]
        launchers = {p.pid for p in everyone if (p.seen["raised"] or {}).get("launcher")}
        found = []
        for process in everyone:
            is_rank = process.has_joined or process.seen["parent"] in launchers
            age = 0 if process.ended is None else now - process.ended
            is_recent = age <= (_RANK_RAISED_SECONDS if is_rank else _OTHER_RAISED_SECONDS)
            # As in `python -c "import apex" || pip install apex`, the command went on.
            went_on = not is_rank and self._last_began > process.heard
            if process.seen["raised"] and is_recent and not went_on:
                found.append(process)
        found = sorted((p for p in found if p.pid not in launchers), key=lambda p: p.raised)
        crashes = [p.ended for p in self._ended if p.has_joined and not p.seen.get("goodbye")]
        if found and any(found[0].began < (ended or 0) <= found[0].raised for ended in crashes):
            return []
        return [_uncaught(process, _rank(process, found)) for process in found[:8]]

    def forget(self) -> None:
        """Drop all that is known of the processes, which have been stopped for a restart."""
        self._accept()
        for sock in self._connected:
            self._selector.unregister(sock)
            sock.close()
        self._connected, self._ended, self._prober = {}, [], Prober()
        self.training.clear()

    def _accept(self) -> None:
        for _ in range(_MAX_PROCESSES):
            try:
                sock, _ = self._listener.accept()
            except OSError:
                return
            credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, user, _ = struct.unpack("iII", credentials)
            # The socket has no file, and so no permissions. A root command may change its user.
            if pid <= 0 or os.getuid() not in (0, user) or len(self._connected) >= _MAX_PROCESSES:
                sock.close()
                continue
            sock.setblocking(False)
            self._last_began = self._clock()
            self._connected[sock] = Process(pid, self._last_began)
            self._selector.register(sock, selectors.EVENT_READ, lambda sock=sock: self._read(sock))
            self._read(sock)

    def _read(self, sock: socket.socket) -> None:
        process = self._connected[sock]
        for _ in range(8):
            try:
                data = sock.recv(1 << 16)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self._selector.unregister(sock)
                sock.close()
                del self._connected[sock]
                process.ended = self._clock()
                if process.is_rank or process.seen.get("raised"):
                    self._ended = [*self._ended[-2 * _MAX_RANKS :], process]
                return
            process.feed(data, self._clock())
            bars, process.bars = process.bars, []
            if bars and not process.is_helper:
                self.training.see(process.pid, bars, self._clock())

    def _request(self, sock: socket.socket) -> None:
        try:
            sock.send(b"?", socket.MSG_NOSIGNAL)
        except OSError:
            pass

    def _probe(self, process: Process, now: float) -> None:
        # XGBoost's tracker takes any connection for a worker.
        if process.seen["meets"] and process.seen["call"] != "collective.init":
            host, port = process.seen["meets"]
            self._prober.refresh(host, port, now)

    def _live(self) -> list[Process]:
        return [process for process in self._connected.values() if process.seen]

    def _ranks(self) -> list[Process]:
        """The processes that train, those that did until they ended, or else their launcher."""
        live = self._live()
        chosen = _choose(live)
        for process in chosen:
            process.is_rank = process.has_joined or bool(process.seen["frameworks"])
        latest = max((process.began for process in chosen), default=0.0)
        left = [p for p in self._ended if p.is_rank and p.ended is not None and p.ended > latest]
        joining = [p for p in live if p.is_launcher and p.activity == "joining"]
        return (joining or [*chosen, *left] or [p for p in live if p.is_launcher])[:_MAX_RANKS]

    def _children(self, parent: Process) -> list[Process]:
        return [process for process in self._live() if process.seen["parent"] == parent.pid]

    def _summary(self, process: Process, ranks: list[Process], now: float) -> dict[str, Any]:
        seen, state, activity = process.seen, process.state(now), process.activity
        children = self._children(process)
        if activity == "loading":
            if any(child.activity == "importing" for child in children):
                activity = "importing"
        elif state == "blocked" and (
            any(child.seen["idle"] < 2 for child in children)
            or any(frame[0] == "subprocess.py" for frame in seen["stack"])
        ):
            state = "running"  # another process does its work
        silence = now - process.heard if process.is_silent(now) else 0
        return {
            "id": process.pid,
            "rank": _rank(process, ranks),
            "state": state,
            "activity": activity,
            "call": seen["call"],
            "waits": _waits(seen, state),
            "behind": bool(seen["behind"]),
            "raised": bool(seen["raised"]) and state != "exited",
            "launcher": process.is_launcher,
            "joined": seen["joined"] and state != "exited",
            "by_stack": any(name != "torch" for name in seen["frameworks"]),
            "count": seen["count"],
            "begun": sum(seen["counts"].values()),
            "still": round(silence or seen["still"], 1),
            "looks": seen["looks"],
            "waited": seen["waits"],
            "work": seen["work"],
            "path": _path(seen["stack"]),
            "frame": next((frame for frame in seen["stack"] if frame[3]), None),
        }

    def _describe(self, process: Process, ranks: list[Process], now: float) -> dict[str, Any]:
        summary = self._summary(process, ranks, now)
        state, rank = summary["state"], summary["rank"]
        seen = {**process.seen, "threads": process.details.get("threads", []), **process.dumped()}
        waits, operations = summary["waits"], []
        if state in ("running", "blocked") and seen["activity"] not in ("exiting", "leaving"):
            answer = process.operations()
            operations = answer or []
            # The flight recorder's entries are exact, where its counts were only a hint.
            is_behind = any(not operation["finished"] for operation in operations)
            is_behind = bool(seen["behind"]) if answer is None else is_behind
            waits = is_behind or _waits({**seen, "behind": []}, state)
        # These cannot say where they are, and their last word is from before.
        is_stale = state in ("exited", "stopped") or (state == "gil" and not process.dumped())
        is_probed = seen["activity"] == "joining" or _is_yet_to_join(process)
        return {
            "rank": rank,
            "world": 0 if rank is None else seen["world"] or 0,
            "state": state,
            "activity": "" if is_stale else seen["activity"],
            "call": seen["call"] if waits else "",
            "waits": waits,
            "stack": [] if is_stale else seen["stack"],
            "threads": [] if is_stale else [{"stack": stack} for stack in seen["threads"]],
            "counts": seen["counts"],
            "operations": operations,
            "worker": self._stuck_worker(process, now) if seen["activity"] == "loading" else None,
            "raised": _uncaught(process, rank) if seen["raised"] else None,
            "probe": self._prober.latest if is_probed else None,
        }

    def _stuck_worker(self, rank: Process, now: float) -> dict[str, Any] | None:
        """Of its DataLoader workers, the one that is stopped or has fetched the longest."""
        found = []
        for worker in self._children(rank):
            state, stack = worker.state(now), worker.dumped().get("stack", worker.seen["stack"])
            is_fetching = any(frame[0].endswith("_utils/fetch.py") or frame[3] for frame in stack)
            if worker.activity == "loader-worker" and (is_fetching or state in ("stopped", "gil")):
                weight = (state in ("stopped", "gil"), worker.seen["still"])
                found.append(
                    (weight, {"state": state, "stack": [] if state == "stopped" else stack})
                )
        return max(found, key=lambda each: each[0])[1] if found else None


def _choose(live: list[Process]) -> list[Process]:
    candidates = [p for p in live if not (p.is_launcher or p.is_helper)]
    certain = [p for p in candidates if p.has_joined or p.activity in ("joining", "serving")]
    pids = {process.pid for process in live}
    launchers = {p.pid for p in live if p.is_launcher}
    launchers.update(p.seen["parent"] for p in certain if p.seen["parent"] in pids)
    if certain or any(p.seen["parent"] in launchers for p in candidates):
        return [p for p in candidates if p in certain or p.seen["parent"] in launchers]
    likely = [p for p in candidates if p.seen["frameworks"]] or candidates
    parents = {process.pid for process in likely}
    return [process for process in likely if process.seen["parent"] not in parents]


def _is_yet_to_join(process: Process) -> bool:
    """Known only for PyTorch."""
    return process.seen["frameworks"] == ["torch"] and not (process.has_joined or process.ended)


def _rank(process: Process, others: list[Process]) -> int | None:
    """Until it joins, its variable RANK, unless `mp.spawn` gave the same to others."""
    rank: int | None = process.seen["rank"]
    is_shared = any(other is not process and other.seen["rank"] == rank for other in others)
    return rank if process.has_joined or not (is_shared or process.is_launcher) else None


def _waits(seen: dict[str, Any], state: str) -> bool:
    """Whether it waits for other ranks."""
    activity = seen["activity"]
    if state not in ("running", "blocked") or activity in ("exiting", "leaving"):
        return False
    if activity == "backward" and seen["joined"]:
        return bool(seen["behind"]) if seen["recorded"] else state == "blocked"
    if activity == "framework" and not seen["joined"]:
        return state == "blocked"
    return activity in ("joining", "communicating") or "nccl" in seen["behind"]


def _path(stack: list[Any]) -> list[int]:
    """The way to where it is, outermost first, as far as a few calls beyond the user's code."""
    innermost = next((index for index, frame in enumerate(stack) if frame[3]), 0)
    frames = stack[max(0, innermost - 4) :][::-1][:24]
    return [zlib.crc32(f"{file}:{line}".encode()) & 0xFFFFF for file, line, _, _ in frames]


def _uncaught(process: Process, rank: int | None) -> dict[str, Any]:
    raised = process.seen["raised"]
    return {"error": raised["error"], "rank": rank, "frame": raised["frame"]}
