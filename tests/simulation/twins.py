"""One history played twice: with a pass after every event, and with an operator that is away.

The pods of the second world are the true ones. Whatever they do is copied to the same pods of the
first, at the same time, for as long as it has them. The two must end alike, unless evidence was
lost in one of the ways that docs/recovery.md lists under "When no operator is watching".
"""

import copy
import itertools
import math
import random
from collections import Counter
from typing import NamedTuple

import msgspec
from msgspec import structs

from drawbar.apis.registry import APIS
from drawbar.model.pod import Pod
from tests.simulation.jobs import SITE, random_job, random_runtime
from tests.support.watch import Watch
from tests.support.world import PEER_LOST, World

SKEWS = (0, 0, 0, -3, 3, -45, 45, -4000, 4000)
SETTLE_SECONDS = 3

# The documented ways to lose evidence.
DELETED = "a pod was deleted"
OVERWRITTEN = "a container exited again"
NODE_RETURNED = "a node was lost and came back"
REPORTED_AGAIN = "a pod reported again after an exit"
SAME_TIME = "two things happened at about the same time"
ENDED_BY_NODE = "a node ended a pod that had exited or was being deleted"


class Outcome(NamedTuple):
    ending: str
    retries: int
    cause: tuple[str, str] | None


def outcome(world):
    status = world.status
    has_succeeded = status.memory.decided_time or status.holds("Succeeded")
    ending = "Succeeded" if has_succeeded else "Failed" if status.is_finished else ""
    cause = status.failures[-1].counted if status.failures and not has_succeeded else None
    is_cause = cause and (ending or not cause.disruption)
    return Outcome(ending, status.retries, (cause.reason, cause.pod) if is_cause else None)


def identity(pod):
    labels = pod["metadata"]["labels"]
    return pod["metadata"]["name"], labels["drawbar/attempt"], labels.get("drawbar/replacement")


class Event(NamedTuple):
    time: float
    pod: tuple
    what: str


class Twins:
    def __init__(self, seed, kind=None):
        self.rng = rng = random.Random(seed)
        kinds = sorted(APIS)
        self.manifest = random_job(rng, kind or kinds[seed % len(kinds)])
        # It measures how soon the operator itself made the pods.
        self.manifest["metadata"].get("annotations", {}).pop("drawbar/start-timeout", None)
        self.prompt, self.late = self.worlds = [World(self.manifest, SITE) for _ in range(2)]
        runtime = random_runtime(rng) if self.late.job.runtime_ref else ""
        for world in self.worlds:
            world.runtime = runtime
            world.suspend(False).settle()
        self.late.skews = {name: rng.choice(SKEWS) for name in self.late.names()}
        self.looked = self.late.now
        self.log = []
        self.events = []  # that the late operator may not have answered yet
        self.losses = set()
        self.known = set()  # the pods that the prompt world has had
        self.seen = Counter()
        self.excuse = None
        self.was_edited = self.has_parted = self.has_happened = False

    def play(self):
        rng = self.rng
        weights = [
            weight * rng.choice([0, 1, 1, 3]) if rare else weight for _, weight, rare in MOVES
        ]
        for _ in range(rng.randint(1, 4)):
            for _ in range(rng.choice([0, 3, 3])):
                self.stretch("present", [Twins.old_pods_go, Twins.pods_start, Twins.a_moment])
            moves = rng.choices([move for move, _, _ in MOVES], weights, k=rng.randint(2, 9))
            self.stretch(rng.choice(["paused", "paused", "absent", "restarted"]), moves)
        for _ in range(2):
            last = [Twins.old_pods_go, Twins.pods_start, Twins.kubelet_restarts, Twins.all_succeed]
            self.stretch("present", [*last, Twins.a_minute])
        return self

    @property
    def is_over(self):
        return self.excuse or self.has_parted or all(outcome(world).ending for world in self.worlds)

    def stretch(self, operator, moves):
        """The late operator gets no pass until the end, unless it is present."""
        if self.is_over:
            return
        self.log.append(f"[{operator}]")
        self.was_edited = False
        if operator == "absent":
            self.late.watch.is_running = False
        for move in moves:
            self.log.append(move.__name__)
            move(self)
            if operator == "restarted":
                self.restart_operator()
            if operator == "restarted" or (operator == "present" and self.has_news):
                self.late_pass()
        if operator == "absent":
            self.restart_operator()
        if operator != "present" and self.rng.random() < 0.15:
            self.edit()
        if operator != "present":
            self.late_pass()
        self.looked = self.late.now
        self.compare(operator)

    def late_pass(self):
        self.late.settle()
        self.has_happened, self.looked = False, self.late.now

    @property
    def has_news(self):
        return self.has_happened or (self.late.plan.wake or math.inf) <= self.late.now

    def restart_operator(self):
        self.late.watch = Watch()
        self.losses |= self.lost_evidence()

    def compare(self, operator):
        prompt, late = (outcome(world) for world in self.worlds)
        are_in_step = self.prompt.status.attempt == self.late.status.attempt
        # An edit may find pods that only the prompt operator had made. The histories then differ.
        resized = {world.status.memory.resize_time for world in self.worlds}
        self.has_parted = self.was_edited and (not are_in_step or len(resized) > 1)
        are_alike = prompt == late and (are_in_step or self.has_parted)
        if are_alike and not self.losses:
            self.seen[operator] += 1
        elif not are_alike:
            assert self.losses, f"with every pass: {prompt}\nwith few: {late}"
            self.excuse = min(self.losses)
        # A difference in what was recorded may show only later.
        if self.ledgers_agree():
            self.losses.clear()
        live = {identity(self.late.pod(name)) for name in self.late.names()}
        recent = self.late.now - SETTLE_SECONDS - 1
        self.events = [e for e in self.events if e.time > recent or e.pod in live]

    def ledgers_agree(self):
        def recorded(world):
            status = world.status
            counts = {
                r: (m.replaced, m.crashes, m.lost, m.succeeded)
                for r, m in status.memory.roles.items()
            }
            failures = [structs.replace(f.counted, node="", output="") for f in status.failures]
            return failures, status.disruptions, counts

        is_settled = all(e.time <= self.late.now - SETTLE_SECONDS - 1 for e in self.events)
        return is_settled and recorded(self.prompt) == recorded(self.late)

    def lost_evidence(self):
        """What a new operator cannot read from the pods as they now are."""
        answered = self.looked - SETTLE_SECONDS - 1
        news = [event for event in self.events if event.time > answered]
        losses = set()
        for number, event in enumerate(news):
            before = [e.what for e in news[:number] if e.pod == event.pod]
            has_exited = "exit" in before
            ever = {e.what for e in self.events if e.pod == event.pod and e.time <= event.time}
            if event.what == "gone":
                losses.add(DELETED)
            elif event.what == "exit" and has_exited:
                losses.add(OVERWRITTEN)
            elif "node lost" in ever and event.what in HEARD_FROM_NODE:
                losses.add(NODE_RETURNED)
            elif event.what == "server restart" or (event.what == "back-off" and has_exited):
                losses.add(REPORTED_AGAIN)
            elif event.what == "ended by node" and {"exit", "deleted"} & ever:
                losses.add(ENDED_BY_NODE)
        endings = [event for event in news if event.what in ENDINGS]
        for first, second in itertools.pairwise(endings):
            gap = int(second.time) - int(first.time)
            if gap == 0 or (gap == 1 and first.pod == second.pod):
                losses.add(SAME_TIME)
        return losses

    # Both worlds.

    def pass_time(self, seconds):
        self.late.now += seconds
        if (self.prompt.plan.wake or math.inf) <= self.late.now:
            self.prompt.wait(seconds)
        self.prompt.now = self.late.now

    def happen(self, name, what, change):
        """`change(world, name)` happens to the true pod, and so to its twin."""
        self.known |= {identity(self.prompt.pod(each)) for each in self.prompt.names()}
        pod = self.late.pod(name)
        key = identity(pod)
        if key not in self.known and not outcome(self.prompt).ending:
            return  # back-offs are shared, so the prompt operator can be the later to make a pod
        self.log[-1] += f" {name}:{what}"
        twin = self.prompt.objects.get(("Pod", key[0]))
        twin = twin if twin and identity(twin) == key else None
        change(self.late, name)
        self.has_happened = True
        is_gone = ("Pod", key[0]) not in self.late.objects
        self.events.append(Event(self.late.now, key, what))
        # A pod of an earlier attempt matters only if its node's fault would give a retry back.
        by_node = any(
            e.pod == key and e.what in ("ended by node", "node lost") for e in self.events
        )
        if is_gone and (key[1] == str(self.late.status.attempt) or by_node):
            self.events.append(Event(self.late.now, key, "gone"))
        if twin and what in ("deleted", "removed"):
            change(self.prompt, name)
        elif twin:
            twin["status"] = copy.deepcopy(pod["status"])
            twin["spec"]["nodeName"] = pod["spec"]["nodeName"]
            self.prompt.write(twin, pod["metadata"]["managedFields"][-1]["manager"])
        self.prompt.settle()

    def edit(self):
        """An edit takes effect when the operator sees it, so both see it at once."""
        self.pass_time(1)
        self.was_edited, size = True, self.rng.randint(1, 4)
        resizes = self.late.job.count("Worker") and self.rng.random() < 0.6
        self.log.append(f"scaled to {size}" if resizes else "suspended and resumed")
        for world in self.worlds:
            if resizes:
                world.scale(size).settle()
            else:
                world.suspend().settle().suspend(False).settle()

    # The moves.

    def pods(self, *phases):
        late = self.late
        return [name for name in late.names() if late.pod(name)["status"]["phase"] in phases]

    def running(self):
        def runs(pod):
            return "running" in pod["status"]["containerStatuses"][0]["state"]

        return [name for name in self.pods("Running") if runs(self.late.pod(name))]

    def is_silent(self, name):
        return msgspec.convert(self.late.pod(name), Pod).node_lost_time

    def one_of(self, names):
        if names and self.rng.random() < 0.8:
            self.pass_time(self.rng.choice([1, 1, 2, 5]))
        return [self.rng.choice(names)] if names else []

    def a_moment(self):
        self.pass_time(self.rng.choice([0.3, 1, 4]))

    def a_minute(self):
        self.pass_time(61)

    def pods_start(self):
        self.pass_time(1)
        for name in sorted(set(self.pods("Pending")) - set(self.late.terminating())):
            if not self.late.pod(name)["spec"].get("activeDeadlineSeconds"):
                self.happen(name, "start", World.start)

    def old_pods_go(self):
        for name in self.late.terminating():
            self.happen(name, "removed", lambda world, name: world.delete(name, force=True))
        # The prompt operator's deletions end once the true pods are gone.
        true = {identity(self.late.pod(name)) for name in self.late.names()}
        for name in self.prompt.terminating():
            if identity(self.prompt.pod(name)) not in true:
                self.prompt.delete(name, force=True).settle()

    def kubelet_restarts(self):
        for name in self.pods("Running"):
            pod = self.late.pod(name)
            state, policy = (
                pod["status"]["containerStatuses"][0]["state"],
                pod["spec"]["restartPolicy"],
            )
            code = state.get("terminated", {"exitCode": 1})["exitCode"]
            is_due = policy == "Always" or (policy == "OnFailure" and code)
            if is_due and "running" not in state and name not in self.late.terminating():
                if self.rng.random() < 0.2 and "terminated" in state:
                    self.happen(name, "back-off", lambda w, n: w.restart(n, back_off=True))
                else:
                    self.happen(name, "restart" if code else "server restart", World.restart)

    def one_succeeds(self):
        for name in self.one_of(self.running()):
            self.happen(name, "exit", World.exit)

    def all_succeed(self):
        for name in self.running():
            self.pass_time(self.rng.choice([0, 1]))
            self.happen(name, "exit", World.exit)

    def one_fails(self):
        how = self.rng.choice([1, 137]), self.rng.choice(["", "", PEER_LOST])
        for name in self.one_of(self.running()):
            self.happen(name, "exit", lambda world, name: world.exit(name, *how))
            self.log[-1] += f" {how[0]}{' echo' * bool(how[1])}"

    def ended_pods_are_removed(self):
        for name in self.pods("Succeeded", "Failed"):
            self.happen(name, "removed", World.delete)

    def one_exits_and_is_removed(self):
        self.rng.choice([self.one_succeeds, self.one_fails])()
        self.ended_pods_are_removed()

    def one_is_evicted(self):
        """Its program may save a checkpoint on SIGTERM, and exit 0."""
        live = sorted(set(self.pods("Pending", "Running")) - set(self.late.terminating()))
        for name in self.one_of(live):
            how = self.rng.choice([World.evict, World.delete, lambda w, n: w.delete(n, force=True)])
            self.happen(name, "deleted", how)
            if name in self.running() and self.rng.random() < 0.6:
                self.pass_time(self.rng.choice([0, 1]))
                code = self.rng.choice([0, 143])
                self.happen(name, "stopped", lambda world, name, code=code: world.exit(name, code))

    def a_node_fails(self):
        for name in self.one_of(self.pods("Running")):
            way = self.rng.choice(["ended by node", "node lost", "exit"])
            if way == "ended by node":
                self.happen(name, way, lambda w, n: w.fail_pod(n, "Evicted", "Low on memory."))
            elif name in self.running():
                reboot = way == "exit" and (lambda w, n: w.exit(n, 255, reason="Unknown"))
                self.happen(name, way, reboot or World.lose_node)

    def nodes_come_back(self):
        for name in filter(self.is_silent, self.running()):
            self.happen(name, "report", World.report)


HEARD_FROM_NODE = ("report", "exit", "stopped", "restart", "server restart", "ended by node")
ENDINGS = ("exit", "deleted", "ended by node", "node lost")
MOVES = [
    (Twins.a_moment, 4, False),
    (Twins.a_minute, 2, True),
    (Twins.pods_start, 4, False),
    (Twins.old_pods_go, 2, False),
    (Twins.kubelet_restarts, 5, False),
    (Twins.one_succeeds, 6, True),
    (Twins.all_succeed, 2, True),
    (Twins.one_fails, 6, True),
    (Twins.ended_pods_are_removed, 1, True),
    (Twins.one_exits_and_is_removed, 2, True),
    (Twins.one_is_evicted, 3, True),
    (Twins.a_node_fails, 2, True),
    (Twins.nodes_come_back, 1, True),
]


def play(seed, kind=None):
    twins = Twins(seed, kind)
    try:
        return twins.play()
    except Exception as error:
        error.add_note(f"seed {seed}: {twins.manifest}\n{twins.log}")
        raise
