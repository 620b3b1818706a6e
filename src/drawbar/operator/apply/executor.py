"""Sends one job's actions, a few at a time, and backs off before repeating any.

An action's last try is remembered while the plan still has the action or its refusal still applies.
So neither a refusal nor a change that something keeps undoing can cause a hot loop.
"""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from drawbar.common.backoff import backoff
from drawbar.kube import errors
from drawbar.lifecycle.actions import (
    Action,
    Create,
    Delete,
    DeleteJob,
    OpenGate,
    Step,
    StopPod,
    Update,
)
from drawbar.model.job import Job
from drawbar.model.observed import Child, Refusal
from drawbar.model.pod import Metadata
from drawbar.operator.apply.throttle import PodCreationPermit, WriteThrottle
from drawbar.operator.apply.unwatched import UNWATCHED
from drawbar.operator.apply.writes import Writer
from drawbar.operator.observe.children import Children
from drawbar.operator.observe.job_cache import Wake, key_of, log_fields

_MAX_SENDERS = 16  # one job's requests in flight
# A pass sends for this long. Slower requests finish in the background, so status and timers go on.
_SEND_SECONDS = 1.5
_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 15.0
_TRIES_BEFORE_REPORTING = 3

_Actions = Sequence[Action]

log = logging.getLogger(__name__)


class Target(NamedTuple):
    verb: str
    kind: str
    name: str


class _Try(Struct, frozen=True):
    action: Action
    number: int
    not_before: float  # the earliest time for the next try
    refusal: Refusal | None


class Executor:
    """Calls `on_done` for each action that changed something."""

    def __init__(
        self,
        writer: Writer,
        children: Children,
        throttle: WriteThrottle,
        *,
        wake: Wake,
        on_done: Callable[[Job, Action], None],
    ) -> None:
        self._writer = writer
        self._children = children
        self._throttle = throttle
        self._permit = PodCreationPermit(throttle, wake)
        self._wake = wake
        self._on_done = on_done
        self._tries: dict[Target, _Try] = {}
        self._in_flight: set[Target] = set()
        self._senders: set[asyncio.Task[None]] = set()
        self._deadline = 0.0  # monotonic; when the current pass stops waiting for responses
        self._pods_time = 0.0  # when pods were last created
        self.unwatched: dict[str, dict[str, Child]] = {}  # known to exist, by kind and name
        self.has_sent = False  # whether the latest `carry_out` sent anything
        self.retry_time: float | None = None  # when the first action that it deferred is due

    def reset(self) -> None:
        self._tries.clear()
        self.unwatched = {}

    def cancel(self) -> None:
        self._permit.release()
        for sender in self._senders:
            sender.cancel()

    def refusals(self, job: Job) -> list[Refusal]:
        """The refusals that still apply: the child is still missing, or is the same object."""
        for target, last in list(self._tries.items()):
            if last.refusal and not isinstance(last.action, DeleteJob):
                uid = self._children.uid(key_of(job), target.kind, target.name)
                if uid != getattr(last.action, "uid", None):
                    del self._tries[target]
        return [last.refusal for last in self._tries.values() if last.refusal]

    async def carry_out(self, job: Job, steps: Sequence[Step]) -> None:
        wanted = {target_of(job, action): action for step in steps for action in step.actions}
        self._tries = {
            target: last
            for target, last in self._tries.items()
            if last.refusal or _is_repeat(wanted.get(target), last.action)
        }
        self.has_sent, self.retry_time = False, None
        self._deadline = time.monotonic() + _SEND_SECONDS
        actions = {step.name: step.actions for step in steps}
        prepare = actions.get("prepare", ())
        if pods := actions.get("create_pods"):
            is_done = await self._create_pods(job, prepare, pods)
        else:
            self._permit.release()
            is_done = await self._run_step(job, prepare)
        if is_done and (services := actions.get("create_services")):
            self.retry_time = self._throttle.defer(job, self._pods_time)
            if not self.retry_time:
                await self._run_step(job, services)

    async def _create_pods(self, job: Job, prepare: _Actions, pods: _Actions) -> bool:
        """Run both steps with priority. Without a permit, send only what creates nothing."""
        if not await self._permit.try_acquire(job):
            await self._run_step(job, [each for each in prepare if not isinstance(each, Create)])
            return False
        try:
            with self._throttle.creating_pods():
                return await self._run_step(job, prepare) and await self._run_step(job, pods)
        finally:
            self._permit.release()
            self._pods_time = time.time()

    async def _run_step(self, job: Job, step: _Actions) -> bool:
        """Send the actions that are due, and return whether the whole step is done."""
        due = self._due(job, step)
        return await self._send_all(job, due) and len(due) == len(step)

    def _due(self, job: Job, step: _Actions) -> list[Action]:
        """The actions to send now. After a create fails, no other is sent until it succeeds."""
        creates = [action for action in step if isinstance(action, Create)]
        if any(target.verb == "create" for target in self._in_flight):
            creates = []
        elif tried := next((c for c in creates if target_of(job, c) in self._tries), None):
            creates = [tried]
        others = (action for action in step if not isinstance(action, Create))
        due, now = [], time.time()
        for action in (*others, *creates):
            target = target_of(job, action)
            last = self._tries.get(target)
            if target in self._in_flight:
                continue
            if last and last.not_before > now:
                self.retry_time = min(last.not_before, self.retry_time or last.not_before)
            else:
                due.append(action)
        return due

    async def _send_all(self, job: Job, actions: list[Action]) -> bool:
        """Send the actions concurrently, and return whether all of them succeeded in time."""
        if not actions:
            return True
        self.has_sent = True
        waiting, sent, has_create_failed = deque(actions), 0, False
        sending: set[int] = set()

        async def sender(number: int) -> None:
            nonlocal sent, has_create_failed
            while waiting:
                action = waiting.popleft()
                is_create = isinstance(action, Create)
                async with self._throttle.creates.slot(job) if is_create else nullcontext():
                    if is_create and has_create_failed:
                        return  # only creates are left, since they come last
                    sending.add(number)
                    if await self._send(job, action):
                        sent += 1
                    elif is_create:
                        has_create_failed = True
                    sending.discard(number)

        senders = [asyncio.create_task(sender(n)) for n in range(min(len(actions), _MAX_SENDERS))]
        self._senders.update(senders)
        await asyncio.wait(senders, timeout=max(self._deadline - time.monotonic(), 0.1))
        waiting.clear()
        done = [each for each in senders if each.done()]
        self._senders.difference_update(done)
        for number, each in enumerate(senders):
            if not each.done():
                each.add_done_callback(partial(self._finished_late, job))
                if number not in sending:
                    each.cancel()  # it still waits for a slot, and the next plan may differ
        for error in [each.exception() for each in done if not each.cancelled()]:
            if error:
                raise error
        return sent == len(actions)

    def _finished_late(self, job: Job, sender: asyncio.Task[None]) -> None:
        self._senders.discard(sender)
        if not sender.cancelled():
            if error := sender.exception():
                log.error("unexpected error in a request", exc_info=error, extra=log_fields(job))
            self._wake(key_of(job))

    async def _send(self, job: Job, action: Action) -> bool:
        target = target_of(job, action)
        last = self._tries.get(target)
        number = last.number + 1 if last else 1
        self._in_flight.add(target)
        try:
            if await self._writer.carry_out(job, action):
                log.debug("%s %s %s: done", *target, extra=log_fields(job))
                self._on_done(job, action)
        except errors.KubeError as error:
            before = last.refusal if last else None
            refusal = _refusal(target, error, number) or before
            is_first = refusal != before and not any(t.refusal for t in self._tries.values())
            level = logging.WARNING if is_first else logging.DEBUG
            log.log(level, "cannot %s %s %s: %s", *target, error, extra=log_fields(job))
            if refusal and isinstance(action, Create):
                action = Create({})  # a refusal can stand for days, and a manifest can be large
            self._tries[target] = _Try(action, number, _next_try_time(number), refusal)
            return False
        finally:
            self._in_flight.discard(target)
        if target.kind in UNWATCHED:
            self.unwatched.setdefault(target.kind, {})[target.name] = Child(Metadata(target.name))
        if last and last.refusal and target.verb == "create":
            # The other creates were held back behind this one, so their refusals are outdated.
            self._tries = {t: each for t, each in self._tries.items() if t.verb != "create"}
        self._tries[target] = _Try(action, number, _next_try_time(number), None)
        return True


def _is_repeat(action: Action | None, before: Action) -> bool:
    """Whether it is the same action. A gate's annotation holds the time, so it is ignored."""
    if isinstance(action, OpenGate) and isinstance(before, OpenGate):
        return action.uid == before.uid
    return action == before


def target_of(job: Job, action: Action) -> Target:
    match action:
        case Create(manifest):
            return Target("create", manifest["kind"], manifest["metadata"]["name"])
        case Update(manifest):
            return Target("patch", manifest["kind"], manifest["metadata"]["name"])
        case OpenGate(name) | StopPod(name):
            return Target("patch", "Pod", name)
        case Delete(kind, name):
            return Target("delete", kind, name)
        case DeleteJob():
            return Target("delete", job.kind.name, job.name)


def _next_try_time(tries: int) -> float:
    pause = backoff(tries, _FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)
    return time.time() + pause * random.uniform(0.8, 1)


def _refusal(target: Target, error: errors.KubeError, tries: int) -> Refusal | None:
    """The error to show on the job, or None if it is the operator's own or may be transient."""
    if isinstance(error, errors.NamespaceTerminating | errors.Unauthorized | errors.CannotConnect):
        return None
    message = str(error)
    if isinstance(error, errors.ApiError):
        code, reason, message = error.code, error.reason, error.message
        # A create meets a Conflict when many pods are charged to one quota at once.
        is_transient = code >= 500 or isinstance(error, errors.TooManyRequests | errors.Conflict)
    elif isinstance(error, errors.Unreachable):
        code, reason, is_transient = 504, "Timeout", True
    elif isinstance(error, errors.BadName):
        code, reason, is_transient = 422, "Invalid", False
    else:
        return None
    if is_transient and tries < _TRIES_BEFORE_REPORTING:
        return None
    return Refusal(target.kind, target.name, code, reason, message, target.verb)
