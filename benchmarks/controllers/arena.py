"""The API server that contestants take turns on, one at a time, each finding it empty."""

import asyncio
import base64
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.controllers import usage, workloads
from benchmarks.controllers.api import Api
from benchmarks.controllers.contestants import contestant
from benchmarks.controllers.turn import Batch, Turn, Unfinished
from tests.support.apiserver import ApiServer
from tests.support.operator import install_crds

_NAMESPACES = MAIN, ASIDE, PROBES = "main", "aside", "probes"
_WARM_UP_CUTOFF = 120
_STORED = {  # where etcd keeps what a turn leaves behind
    "kubeflow.org/pytorchjobs": workloads.PYTORCH_JOBS,
    "jobs": workloads.BATCH_JOBS,
    "pods": workloads.PODS,
    "services/specs": workloads.SERVICES,
    "events": "/api/v1/namespaces/{}/events",
}


class Requests:
    """One client's requests from now on, as the API server's audit log has them."""

    def __init__(self, log: Path, user_agent: str, *, ignoring: str | None = None) -> None:
        self.writes: Counter[str] = Counter()  # by verb and resource
        self.reads: Counter[str] = Counter()  # GET and LIST
        self._log, self._offset = log, log.stat().st_size
        self._user_agent, self._ignoring = user_agent, ignoring

    async def until_silent(self, seconds: float, limit: float = 60) -> None:
        """Count until none has come for `seconds`: a controller may hold some writes back."""
        began = last = time.monotonic()
        while (now := time.monotonic()) - last < seconds and now - began < limit:
            await asyncio.sleep(0.2)
            if self._count():
                last = time.monotonic()

    def _count(self) -> bool:
        before = self.writes.total() + self.reads.total()
        with self._log.open("rb") as log:
            log.seek(self._offset)
            *lines, rest = log.read().split(b"\n")
            self._offset = log.tell() - len(rest)
        for event in map(json.loads, lines):
            about, verb = event.get("objectRef", {}), event["verb"]
            is_ignored = self._ignoring and about.get("namespace") == self._ignoring
            is_ours = event.get("userAgent", "").lower().startswith(self._user_agent)
            # No pod here runs a monitor, so its tunnel is tried again and again.
            is_stream = verb == "watch" or about.get("subresource") == "portforward"
            if is_ours and not (is_stream or is_ignored):
                what = "/".join(about[key] for key in ("resource", "subresource") if key in about)
                tally = self.reads if verb in ("get", "list") else self.writes
                tally[f"{verb} {what or event['requestURI']}"] += 1
        return self.writes.total() + self.reads.total() > before


class Arena(ApiServer):
    """Auditing slows the server, so races are run on one that has `audit` off."""

    api: Api

    def __init__(self, *, audit: bool, profiles: Path | None = None) -> None:
        # Left to itself, the server starts a new audit log every 100 MB.
        super().__init__(audit=audit, flags=["--audit-log-maxsize=100000"] if audit else [])
        self._profiles = profiles

    @contextlib.asynccontextmanager
    async def serving_turns(self) -> AsyncIterator["Arena"]:
        with self:
            install_crds(self)
            for namespace in _NAMESPACES:
                self.create_namespace(namespace)
            self.api = Api(self)
            try:
                yield self
            finally:
                await self.api.close()

    @contextlib.asynccontextmanager
    async def turn(self, name: str, label: str = "") -> AsyncIterator[Turn]:
        """A new process of this contestant, warmed by one job. `label` names its profile."""
        profile = self._profiles / f"{label}.prof" if self._profiles and label else None
        player = contestant(name, self, profile)
        await self.empty()
        try:
            await asyncio.to_thread(player.start)
            async with Turn(self.api, player, MAIN).watching() as turn:
                await turn.must_play(Batch(1, 4), _WARM_UP_CUTOFF)
                await self.rest()
                player.note_warm()
                yield turn
        finally:
            player.stop()

    def requests(self, turn: Turn, *, ignoring: str | None = None) -> Requests:
        """`ignoring` is a namespace."""
        return Requests(self.audit_log, turn.contestant.user_agent, ignoring=ignoring)

    async def rest(self) -> None:
        await usage.at_rest(self.processes["etcd"].pid, self.processes["kube-apiserver"].pid)

    async def empty(self) -> None:
        """Through etcd, since deleting through the API takes longer than a turn does."""
        places = [(key, namespace) for key in _STORED for namespace in _NAMESPACES]
        for _ in range(100):
            for key, namespace in places:
                self._erase(f"/registry/{key}/{namespace}")
            await self.rest()  # requests of the last contestant may still be landing
            # Version 0 asks the server's cache, which is what the next contestant will read.
            paths = [_STORED[key].format(namespace) for key, namespace in places]
            left = [path for path in paths if self.get(f"{path}?resourceVersion=0")["items"]]
            if not left:
                return
        raise Unfinished(f"the server still holds objects under {', '.join(left)}")

    def _erase(self, folder: str) -> None:
        ends = {"key": f"{folder}/", "range_end": f"{folder}0"}  # "0" follows "/"
        body = {name: base64.b64encode(key.encode()).decode() for name, key in ends.items()}
        code, text = self.etcd("deleterange", body)
        if code != 200:
            raise Unfinished(f"etcd would not erase {folder}: {text}")
