"""The kubelet, played as cheaply as it can be and in the same way for every contestant.

A pod gets two statuses: Running, and Succeeded once all of its job's pods run, as training's do.
The pod that started first ends last, so that no job is done before its workers are.

The start gate is Drawbar's own cost. A gated pod gets a third status, which says that the gate is
running, and starts only when the operator has opened it. The time that a real kubelet takes to
start a container, or to notice an annotation, is left out for everyone.
"""

import asyncio
import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.controllers.api import Api, Container, Seen
from benchmarks.controllers.workloads import OWNER, Manifest

_WRITERS = 16
_GATE_CONTAINER, _GATE_ANNOTATION = "drawbar-gate", "drawbar/gate"


@dataclass
class Run:
    """One submitted job."""

    size: int
    ends: bool = True
    spread: float = 0  # seconds over which its pods start, and again over which they end
    pods: dict[str, Seen] = field(default_factory=dict)
    running: list[str] = field(default_factory=list)
    ended: int = 0


class Kubelet:
    def __init__(self, api: Api, path: str) -> None:
        self.runs: dict[str, Run] = {}
        self.written: Counter[str] = Counter()  # statuses, by phase
        self._api, self._path = api, path
        self._at_gate: set[str] = set()
        self._due: asyncio.Queue[tuple[Run, str, bool]] = asyncio.Queue()
        self._hosts = itertools.count(1)

    def note(self, pod: Seen) -> bool:
        """Whether the pod is new."""
        if not (run := self.runs.get(pod.metadata.labels.get(OWNER, ""))):
            return False
        name = pod.metadata.name
        is_new = name not in run.pods
        run.pods[name] = pod
        if name in self._at_gate and not _is_gated(pod):
            self._at_gate.remove(name)
            self._due.put_nowait((run, name, False))
        return is_new

    def start(self, job: str) -> None:
        """Start the pods of this job, which all exist."""
        run = self.runs[job]
        self._enqueue(run, sorted(run.pods), ending=False)  # a Master sorts first

    async def work(self, progress: asyncio.Event) -> None:
        async def write() -> None:
            while True:
                run, name, ending = await self._due.get()
                await (self._end(run, name) if ending else self._begin(run, name))
                progress.set()

        async with asyncio.TaskGroup() as writers:
            for _ in range(_WRITERS):
                writers.create_task(write())

    def _enqueue(self, run: Run, names: list[str], *, ending: bool) -> None:
        for n, name in enumerate(names):
            if delay := run.spread * n / len(names):
                turn = (run, name, ending)
                asyncio.get_running_loop().call_later(delay, self._due.put_nowait, turn)
            else:
                self._due.put_nowait((run, name, ending))

    async def _begin(self, run: Run, name: str) -> None:
        if _is_gated(run.pods[name]):
            await self._report(run.pods[name], "Pending")
        if _is_gated(run.pods[name]):  # it may have been opened during that write
            self._at_gate.add(name)
            return
        await self._report(run.pods[name], "Running")
        run.running.append(name)
        if run.ends and len(run.running) == run.size:
            self._enqueue(run, sorted(run.running)[1:], ending=True)

    async def _end(self, run: Run, name: str) -> None:
        await self._report(run.pods[name], "Succeeded")
        run.ended += 1
        if run.ended == run.size - 1:
            self._due.put_nowait((run, min(run.running), True))

    async def _report(self, pod: Seen, phase: str) -> None:
        status = _status(pod, phase)
        if phase == "Running":
            host = next(self._hosts)
            address = f"10.244.{host // 250 % 250}.{host % 250 + 1}"
            status |= {"podIP": address, "podIPs": [{"ip": address}], "hostIP": "10.0.0.1"}
        await self._api.patch(f"{self._path}/{pod.metadata.name}/status", {"status": status})
        self.written[phase] += 1


def _is_gated(pod: Seen) -> bool:
    has_gate = any(each.name == _GATE_CONTAINER for each in pod.spec.init_containers)
    return has_gate and _GATE_ANNOTATION not in pod.metadata.annotations


def _status(pod: Seen, phase: str) -> Manifest:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    waiting, running = {"waiting": {"reason": "PodInitializing"}}, {"running": {"startedAt": now}}
    times = {"startedAt": now, "finishedAt": now}
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", **times}}
    states = {"Pending": (running, waiting), "Running": (ended, running)}
    init, main = states.get(phase, (ended, ended))
    holds = {"PodScheduled": True, "Initialized": phase != "Pending"}
    holds |= dict.fromkeys(["ContainersReady", "Ready"], phase == "Running")
    return {
        "phase": phase,
        **({} if phase == "Succeeded" else {"startTime": now}),
        "conditions": [
            {"type": type_, "status": str(value), "lastTransitionTime": now}
            for type_, value in holds.items()
        ],
        "initContainerStatuses": [_container(each, init) for each in pod.spec.init_containers],
        "containerStatuses": [_container(each, main) for each in pod.spec.containers],
    }


def _container(spec: Container, state: Manifest) -> Manifest:
    is_up = "running" in state
    names = {"name": spec.name, "image": spec.image, "imageID": f"sha256:{'5e' * 32}"}
    return {**names, "state": state, "ready": is_up, "started": is_up, "restartCount": 0}
