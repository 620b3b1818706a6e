"""A `World` whose pods' supervisors hold exits and obey the orders of a restart in place.

They follow monitor/runs.py, which tests/monitor/test_reruns.py checks on real processes.
"""

from dataclasses import dataclass

import msgspec

from drawbar.model import labels as keys
from drawbar.model.runs import HOLD_SECONDS, NOT_STARTED, Answer, Answers, Exit, Group, Runs
from tests.support.jobs import env_of
from tests.support.world import World


@dataclass
class Program:
    pod: dict
    attempt: int
    lead: str  # the address at which it looks for the lead
    began: float
    state: str = "running"
    code: int = 0
    message: str = ""
    ended: float = 0
    leave_time: float = float("inf")
    is_released: bool = False

    @property
    def name(self):
        return env_of(self.pod)["DRAWBAR_MONITOR_REPLICA"]

    @property
    def is_lead(self):
        return self.name == env_of(self.pod)["DRAWBAR_MONITOR_LEAD"]


class Supervised(World):
    def __init__(self, *args, **more):
        self.programs = {}  # by short pod name
        self.orders, self.orders_since = None, 0  # that the operator is sending
        self.slow = set()  # pods whose programs take their time over SIGTERM
        self.deaf = set()  # pods that neither the lead nor the operator can reach
        self.runs = []  # each start of a program: its pod and attempt
        self.programs_restarted = 0
        self._answers, self._held_by_lead = {}, {}
        super().__init__(*args, **more)

    # The operator's side.

    def observe(self):
        self.expire()
        return msgspec.structs.replace(super().observe(), answers=self.answers())

    def step(self):
        before = self.answers()
        has_changed = super().step()
        self.send_orders(self.plan.orders)
        return has_changed or self.answers() != before

    def wait(self, seconds):
        """A container that ends by itself also brings a pass."""
        end = self.settle().now + seconds
        while True:
            due = [each.leave_time for each in self._waiting() if self.now < each.leave_time <= end]
            if not due:
                return super().wait(end - self.now)
            super().wait(min(due) - self.now).settle()

    def send_orders(self, orders):
        if orders and not (self.orders and self.orders.order == orders.order):
            self.orders_since = self.now
        self.orders = orders
        uids = {pod.metadata.uid for pod in orders.pods} if orders else ()
        self._answers = {uid: said for uid, said in self._answers.items() if uid in uids}
        for program in self._addressed().values():
            for each in self._star(program):
                self._obey(each, orders.order)

    def close_tunnels(self):
        self.expire()
        self.send_orders(None)

    def answers(self):
        for uid, program in self._addressed().items():
            told = {**(self._held_by_lead.get(uid) or {}), **self._by_name(self._star(program))}
            new, old = Answer(self._told(told.values()), self.now), self._answers.get(uid)
            self._answers[uid] = old if old and old.says_the_same(new) else new
        return self.orders and Answers(self.orders.order, self.orders_since, dict(self._answers))

    # The pods' side.

    def live_programs(self):
        def is_live(name, pod):
            is_there = self.objects.get(("Pod", f"{self.job.name}-{name}")) is pod
            return is_there and "running" in pod["status"]["containerStatuses"][0]["state"]

        return {name: each for name, each in self.programs.items() if is_live(name, each.pod)}

    def start(self, *names):
        super().start(*names)
        for name in names:
            pod, known = self.pod(name), self.programs.get(name)
            is_new = not (known and known.pod is pod) and not self.is_gated(name)
            if is_new and keys.IN_PLACE in pod["metadata"].get("annotations", {}):
                lead = next((p for p in self.live_programs().values() if p.is_lead), None)
                address = lead.pod["status"]["podIP"] if lead else ""
                attempt = int(env_of(pod)["DRAWBAR_ATTEMPT"])
                self.programs[name] = Program(pod, attempt, address, self.now)
                self._note_start(name)
        return self

    def exit(self, name, code=0, output="", *, reason=None, container=None):
        """The program ends. With a `reason` or a `container`, the container does."""
        self.expire()
        live = self.live_programs()
        if reason or container or name not in live or name in self.terminating():
            return super().exit(name, code, output, reason=reason, container=container)
        program = live[name]
        if program.state != "running":
            return self
        lead = next((p for p in live.values() if p.is_lead and program in self._star(p)), None)
        held = self._held_by_lead.setdefault(lead.pod["metadata"]["uid"], {}) if lead else {}
        has_failure = any(p.code and p.attempt == program.attempt for p in held.values())
        others = self._star(program)
        program.state, program.code, program.message, program.ended = (
            "exited",
            code,
            output,
            self.now,
        )
        program.leave_time = self.now + HOLD_SECONDS + (0 if code else 5)
        held[program.name] = Program(**vars(program))
        if program.is_released or not (code or has_failure):
            self._leave(program)
            for each in others if program.is_lead and not code else ():
                self._release(each)
        return self

    def expire(self):
        """End the containers whose supervisors have waited long enough."""
        now, renewed = self.now, [e for p in self._addressed().values() for e in self._star(p)]
        for program in renewed if self.orders and self.orders.order.action == "stop" else ():
            self._obey(program, self.orders.order)
        for program in sorted(self._waiting(), key=lambda each: each.leave_time):
            if program.leave_time <= now:
                self.now = program.leave_time
                self._leave(program)
        self.now = now

    def _waiting(self):
        return [p for p in self.live_programs().values() if p.state in ("exited", "stopped")]

    def _short(self, program):
        return program.pod["metadata"]["name"].removeprefix(f"{self.job.name}-")

    def _by_name(self, programs):
        return {program.name: program for program in programs}

    def _addressed(self):
        uids = {pod.metadata.uid for pod in self.orders.pods} if self.orders else ()
        live = (p for name, p in self.live_programs().items() if name not in self.deaf)
        return {p.pod["metadata"]["uid"]: p for p in live if p.pod["metadata"]["uid"] in uids}

    def _star(self, program):
        """The program, and for a lead those that have joined it."""
        address = program.pod["status"]["podIP"] if program.is_lead else None
        live = self.live_programs()
        joined = (p for n, p in live.items() if n not in self.deaf and p.lead in (address, ""))
        return [program, *(p for p in joined if p is not program)] if address else [program]

    def _told(self, programs):
        groups = tuple(Group(p.attempt, p.state, (p.name,)) for p in programs)
        ended = [p for p in programs if p.state == "exited"]
        exits = (
            Exit(p.name, p.attempt, p.code, self.now - p.ended, p.began, p.ended, p.message)
            for p in ended
        )
        return Runs(groups, tuple(exits) if any(p.code for p in ended) else ())

    def _obey(self, program, order):
        name, is_waiting = self._short(program), program.state in ("stopping", "stopped")
        program.lead = order.lead or program.lead
        if order.action == "release":
            self._release(program)
        elif name in self.terminating():
            return
        elif order.action == "stop" and (order.attempt > program.attempt or is_waiting):
            is_slow = name in self.slow and program.state in ("running", "stopping")
            program.state, program.is_released = "stopping" if is_slow else "stopped", False
            program.attempt = max(order.attempt, program.attempt)
            program.leave_time = self.now + HOLD_SECONDS
            for held in self._held_by_lead.values():
                held.pop(program.name, None)
        elif order.action == "start" and (order.attempt, program.state) == (
            program.attempt,
            "stopped",
        ):
            program.state, program.code, program.began = "running", 0, self.now
            self.programs_restarted += 1
            self._note_start(name)

    def _release(self, program):
        program.is_released = True
        if program.state in ("exited", "stopped") and program in self.live_programs().values():
            self._leave(program)

    def _leave(self, program):
        is_stopped = program.state == "stopped"
        code, message = (
            (program.code or 143, NOT_STARTED) if is_stopped else (program.code, program.message)
        )
        World.exit(self, self._short(program), code, message)

    def _note_start(self, name):
        program = self.programs[name]
        self.runs.append((name, program.attempt))
        for other in self.live_programs().values():
            is_over = other.state in ("exited", "stopped")
            is_same = other.state == "running" and other.attempt == program.attempt
            assert is_over or is_same, f"{name} starts beside {other.name} of another attempt"
