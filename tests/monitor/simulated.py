"""Simulated ranks, one in each pod, whose lead runs the real `Watch` on a made-up clock."""

import json
import zlib
from dataclasses import dataclass, field

from drawbar.findings.hangs import Replica, diagnose
from drawbar.model.monitor import decode_report
from drawbar.monitor.progress import Watch


def line(number, function="main"):
    return [["train.py", number, function, True], ["train.py", 99, "<module>", True]]


def library(file, function):
    return [[file, 500, function, False]]


@dataclass
class Rank:
    rank: int | None
    world: int = 0
    state: str = "running"
    activity: str = ""
    call: str = ""
    waits: bool = False
    stack: list = field(default_factory=lambda: line(10))
    counts: dict = field(default_factory=dict)
    operations: list = field(default_factory=list)
    joined: bool = True
    launcher: bool = False
    by_stack: bool = False
    raised: dict | None = None
    probe: dict | None = None
    worker: dict | None = None
    threads: list = field(default_factory=list)
    still: float = 0
    looks: int = 0
    waited: float = 0
    work: int = 0

    def be(self, stack=None, state="blocked", **changes):
        fields = {"activity": "", "call": "", "waits": False, "operations": [], "still": 0}
        vars(self).update({**fields, "state": state, "stack": stack or [], **changes})

    def enter(self, operation="all_reduce", group="0", inputs="Float[4]", at=20):
        number = self.counts[group] = self.counts.get(group, 0) + 1
        entry = {"group": group, "operation": operation, "number": number, "inputs": inputs}
        stack = library("torch/distributed/distributed_c10d.py", operation) + line(at)
        self.be(stack, activity="communicating", call=operation, waits=True, operations=[entry])

    def join(self, call="init_process_group", result="open", **changes):
        probe = {"host": "train-lead", "port": 23456, "result": result}
        self.be(line(5), activity="joining", call=call, waits=True, probe=probe, **changes)

    def sample(self):
        count = sum(self.counts.values())
        path = [zlib.crc32(repr(frame).encode()) for frame in self.stack[::-1]]
        facts = {"id": 1, "count": count, "begun": count, "path": path, "behind": False}
        return {**vars(self), **facts, "frame": next((f for f in self.stack if f[3]), None)}

    def details(self):
        return {**vars(self), "counts": dict(self.counts)}


class Simulated:
    def __init__(self, size=4, **of_ranks):
        self.names = [f"worker-{index}" for index in range(size)]
        self.ranks = [Rank(**{"rank": index, "world": size, **of_ranks}) for index in range(size)]
        self.replicas = {n: Replica(f"train-{n}", f"node{i}") for i, n in enumerate(self.names)}
        self.watch = Watch(self.names)
        self.now = 1000.0
        self.asks = 0
        self.raised = []  # each finding, as it appeared
        self._cut = set()
        self._found = []
        self._revision = 0
        for name in self.names:
            self.watch.arrived(name, self.now)

    def cut(self, index):
        self._cut.add(self.names[index])
        self.watch.lost(self.names[index], self.now)

    def wait(self, seconds, each_second=lambda: None):
        """Returns the findings at the end."""
        heard = [(n, r) for n, r in zip(self.names, self.ranks, strict=True) if n not in self._cut]
        for _ in range(seconds):
            self.now += 1
            each_second()
            for name, rank in heard:
                rank.looks += 10
                rank.waited += 10 * rank.waits
                rank.still += rank.state != "running"
                self.watch.sampled(name, {"ranks": [rank.sample()]}, self.now)
            if self.watch.tick(self.now):
                self.asks += 1
                for name, rank in heard:
                    self.watch.detailed(name, {"ranks": [rank.details()]}, self.now)
            if self.watch.revision != self._revision:
                self._revision = self.watch.revision
                self._found = diagnose(self.report(), self.replicas)
                self.raised += self._found
        return self._found

    def step(self, waiting=lambda rank: 0.1):
        """`waiting` gives the share of the second that a rank spent waiting."""
        for index, rank in enumerate(self.ranks):
            if rank.joined:
                rank.counts["0"] = rank.counts.get("0", 0) + 1
            rank.be(
                line(10), "running", work=rank.work + 1, waited=rank.waited + 10 * waiting(index)
            )

    def train(self, seconds=20, **options):
        return self.wait(seconds, lambda: self.step(**options))

    def hold_up(self, guilty, stack=None, **how):
        """The others enter the next all_reduce."""
        for index, rank in enumerate(self.ranks):
            if index != guilty:
                rank.enter()
        self.ranks[guilty].be(line(88, "load_batch") if stack is None else stack, **how)

    def report(self):
        return decode_report(json.dumps(self.watch.report(self.now)).encode())
