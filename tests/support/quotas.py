"""Several jobs in one namespace, each a `World`, under quotas that count their pods.

Admission uses the product's model of a pod, which tests/model/test_quotas.py compares with
the real one. `webhook` changes pods in ways that the operator cannot foresee.
"""

import copy
from collections import Counter

from msgspec import structs

from drawbar.common.quantities import format_quantity
from drawbar.lifecycle.policies.quota_line import Line, waiter_of
from drawbar.model.quotas import (
    PodDefaults,
    exceeding,
    object_usage,
    pod_usage,
    read_quota,
    with_defaults,
)
from drawbar.model.resources import total
from tests.support.world import EPOCH, World, written

GPU = "requests.nvidia.com/gpu"
NO_ACCOUNT = 403, "Forbidden", 'serviceaccount "trainer" not found'


def quota(hard, *, classes=None, operator="In", **spec):
    if classes:
        term = {"scopeName": "PriorityClass", "operator": operator, "values": classes}
        spec["scopeSelector"] = {"matchExpressions": [term]}
    return {"spec": {"hard": {name: str(amount) for name, amount in hard.items()}, **spec}}


class Team:
    """As in the operator, a job gets a pass only when it changed, asked for one, or was woken."""

    def __init__(self, defaults=None, **quotas):
        self.specs, self.defaults = quotas, defaults or PodDefaults()
        self.jobs, self.now = {}, EPOCH
        self.webhook = lambda spec: spec
        self.broken = set()  # the jobs whose ServiceAccount is missing
        self.others = {}  # used of every quota, by pods of no job
        self.passes, self.writes = Counter(), Counter()
        self._usages = {}
        self.restart_operator()

    def __getitem__(self, name):
        return self.jobs[name]

    def restart_operator(self):
        self.line, self._seen, self._woken, self._told = Line(), {}, set(), {}
        for world in self.jobs.values():
            world.refusals.clear()

    def submit(self, name, manifest):
        manifest = copy.deepcopy(manifest)
        created = written(EPOCH - 10_000 + len(self.jobs))
        manifest["metadata"] |= {"name": name, "uid": name, "creationTimestamp": created}
        world = self.jobs[name] = World(manifest)
        world.now, world.refuse = self.now, lambda made: self._refuse(name, made)
        return self

    def quotas(self):
        found = {}
        held = [self._usage(each) for w in self.jobs.values() for each in w.objects.values()]
        for name, manifest in self.specs.items():
            limit = read_quota(manifest)
            used = total([self.others, *(limit.charge(usage) for usage in held if usage)])
            found[name] = structs.replace(limit, used={n: str(v) for n, v in used.items()})
        return found

    def _usage(self, made):
        if made["kind"] != "Pod":
            return object_usage("services") if made["kind"] == "Service" else None
        if made.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            return None
        key = made["metadata"]["name"], made["metadata"].get("uid")
        if key not in self._usages or not key[1]:
            self._usages[key] = pod_usage(with_defaults(self.webhook(made["spec"]), self.defaults))
        return self._usages[key]

    def _refuse(self, job, made):
        if job in self.broken and made["kind"] == "Pod":
            return NO_ACCOUNT
        usage = self._usage(made)
        for name, limit in self.quotas().items() if usage else ():
            charge = limit.charge(usage)
            if over := exceeding(charge, limit.free()):
                asked = ",".join(f"{each}={format_quantity(charge[each])}" for each in over)
                return 403, "Forbidden", f"exceeded quota: {name}, requested: {asked}, used: some"
        return None

    def _is_due(self, name, world):
        if name in self._woken or self._seen.get(name) != self._sight(world):
            return True
        return bool(world.refusals) or (world.plan.wake or self.now + 1) <= self.now

    def _sight(self, world):
        versions = [(key, o["metadata"].get("resourceVersion")) for key, o in world.objects.items()]
        return world.job, world.status, versions

    def _tell_line(self, *worlds):
        quotas = self.quotas()
        self.line.set_quotas(quotas, self.defaults)
        for world in worlds:
            job = structs.replace(world.job, status=world.status)
            if job != self._told.get(job.name):
                waiter = waiter_of(job)
                self.line.put(waiter) if waiter else self.line.remove(job)
                self._told[job.name] = job
        self._woken |= self.line.take_changed()
        return quotas

    def settle(self, shuffle=None):
        for _ in range(200):
            quotas, has_changed = self._tell_line(*self.jobs.values()), False
            names = list(self.jobs)
            for name in shuffle(names) if shuffle else names:
                world = self.jobs[name]
                if not self._is_due(name, world):
                    continue
                self._woken.discard(name)
                claims = self.line.claims_before(world.job)
                world.facts |= {"quotas": quotas, "quota_claims": claims}
                world.facts["pod_defaults"] = self.defaults
                before, self._seen[name] = world.status, self._sight(world)
                if world.step():
                    has_changed, quotas = True, self._tell_line(world)
                    self._woken.add(name)
                self.passes[name] += 1
                self.writes[name] += world.status != before
            if not has_changed:
                return self
        raise AssertionError("the jobs do not settle")

    def set_time(self, now):
        self.now = now
        for world in self.jobs.values():
            world.now = now

    def wait(self, seconds, shuffle=None):
        """Pods start and stop promptly meanwhile."""
        end = self.now + seconds
        while True:
            self.settle(shuffle)
            if self.play_kubelet():
                continue
            wakes = [w.plan.wake for w in self.jobs.values() if w.plan.wake]
            self.set_time(min([end, *wakes]))
            if self.now == end and end not in wakes:
                return self

    def play_kubelet(self):
        has_acted = False
        for world in self.jobs.values():
            has_acted |= bool(world.terminating())
            for name in world.finish_deletions().names():
                if world.pod(name)["status"]["phase"] == "Pending" and not world.is_gated(name):
                    has_acted = bool(world.start(name))
        return has_acted

    def finish(self, name):
        for pod in self[name].names():
            self[name].exit(pod)
        return self

    @property
    def running(self):
        return [name for name, world in self.jobs.items() if world.state == "Running"]
