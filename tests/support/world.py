"""The inputs of the pure `plan`, held in memory, with a clock that the test moves.

Pods are JSON as a kubelet reports it, times to the second included. Nothing happens by itself:
the test says what each pod does, and `settle` lets the lifecycle answer.
"""

import copy
import itertools
from datetime import UTC, datetime

import msgspec
from msgspec import structs

from drawbar.apis.registry import api_of, read_job, resolve_runtime
from drawbar.common.merge import merged
from drawbar.findings.evidence import best_output
from drawbar.lifecycle.actions import Create, Delete, DeleteJob, OpenGate, StopPod, Update
from drawbar.lifecycle.objects.updates import update_patch
from drawbar.lifecycle.reconcile import plan
from drawbar.local.kubelet.store import patched
from drawbar.manifests.editing import suspension
from drawbar.model.observed import Child, Observed, Refusal
from drawbar.model.pod import Pod
from drawbar.model.site import Site
from tests.support.jobs import env_of
from tests.support.watch import Watch

EPOCH = 1_800_000_000.0
GATE = "drawbar-gate"
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.7]:41"


def written(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def json_of(value):
    return msgspec.json.decode(msgspec.json.encode(value))


class World:
    """Pods are named without the job's name: `worker-0`. `facts` are other fields of `Observed`."""

    def __init__(self, manifest, site=None, runtime="", **facts):
        self.manifest = copy.deepcopy(manifest)
        self.job = read_job(self.manifest)
        self.status = self.job.status
        self.site = site or Site()
        self.facts = facts
        self.runtime = runtime  # as the cluster has it now
        self.now = EPOCH
        self.objects = {}  # by kind and name
        self.refuse = lambda manifest: None  # may answer a create with a code, reason and message
        self.refusals = []
        self.events = []
        self.actions = []
        self.plan = None
        self.written = None  # the status as the API server holds it
        self.is_deleted = False
        self.watch = Watch()
        self.skews = {}  # by pod: how far its node's clock is ahead, in seconds
        self.logs = {}  # by pod UID, container and restart; any other log is unreadable
        self.excerpts = {}  # of the logs that plans have asked for
        self._numbers = itertools.count(1)
        self._versions = itertools.count(1)
        self._contents = {}  # of each pod as last written, by UID

    # The lifecycle.

    def observe(self):
        pods, children = {}, {}
        for (kind, name), stored in self.objects.items():
            if kind == "Pod":
                pods[name] = stored
            else:
                children.setdefault(kind, {})[name] = msgspec.convert(stored, Child)
        self.watch.list(pods)
        return Observed(
            pods=dict(self.watch.pods),
            histories=dict(self.watch.histories),
            children=children,
            refusals=tuple(self.refusals),
            **self.facts,
        )

    def think(self, observed=None):
        job = resolve_runtime(structs.replace(self.job, status=self.status), self.runtime)
        observed = observed or self.observe()
        while True:
            planned = plan(job, structs.replace(observed, logs=self.excerpts), self.now, self.site)
            if not planned.read_first.logs:
                return planned
            for source in planned.read_first.logs:
                log, ended = self.logs.get(source.key[:3]), source.ended
                text = best_output(log, ended.message if ended else "") if log else ""
                self.excerpts[source.key] = text

    def store(self, status):
        if status.attempt != self.status.attempt:
            self.refusals.clear()
        api = api_of(self.job.kind)
        self.written = json_of(api.written_status(self.job, status))
        self.status = api.read_status(self.written)
        self._take_snapshot()

    def _take_snapshot(self):
        if self.job.lacks_runtime and self.status.memory and self.status.memory.runtime:
            self.job = api_of(self.job.kind).with_runtime(self.job, self.status.memory.runtime)

    def step(self):
        """One pass. Returns whether it changed anything."""
        before = self.status, len(self.actions), list(self.refusals)
        self.plan = self.think()
        self.store(self.plan.status)
        self.events += self.plan.events
        for step in self.plan.steps:
            if not all([self.carry_out(action) for action in step.actions]):  # noqa: C419
                break
        return before != (self.status, len(self.actions), self.refusals)

    def settle(self):
        for _ in range(80):
            if self.is_deleted or not self.step():
                return self
        raise AssertionError(f"the job does not settle: {self.plan}")

    def wait(self, seconds):
        """Let time pass. The job gets a pass only when it has asked for one."""
        self.settle()
        end = self.now + seconds
        while not self.is_deleted and self.plan.wake is not None and self.plan.wake <= end:
            assert self.plan.wake > self.now
            self.now = self.plan.wake
            self.settle()
        self.now = end
        return self

    def carry_out(self, action):
        match action:
            case Create(manifest):
                if not self._create(manifest):
                    return False
            case DeleteJob():
                self.is_deleted = True
            case Update(manifest, uid):
                key = manifest["kind"], manifest["metadata"]["name"]
                if stored := self._find(*key, uid):
                    self.objects[key] = patched(stored, update_patch(stored, json_of(manifest)))
            case Delete(kind, name, uid, force):
                if self._find(kind, name, uid):
                    self._delete(kind, name, force)
            case OpenGate(name, uid, annotations):
                if pod := self._find("Pod", name, uid):
                    pod["metadata"].setdefault("annotations", {}).update(annotations)
                    self.write(pod)
            case StopPod(name, uid):
                if pod := self._find("Pod", name, uid):
                    pod["spec"]["activeDeadlineSeconds"] = 1
                    self.write(pod)
        self.actions.append(action)
        return True

    def _find(self, kind, name, uid):
        stored = self.objects.get((kind, name))
        return stored if stored and stored["metadata"]["uid"] == uid else None

    def _create(self, manifest):
        key = manifest["kind"], manifest["metadata"]["name"]
        if key in self.objects:
            return False
        if answer := self.refuse(manifest):
            if (refusal := Refusal(*key, *answer)) not in self.refusals:
                self.refusals.append(refusal)
            return False
        self.refusals = [each for each in self.refusals if (each.kind, each.name) != key]
        self.objects[key] = stored = json_of(manifest)
        stored["metadata"] |= {"uid": f"uid-{next(self._numbers)}"}
        stored["metadata"]["creationTimestamp"] = written(self.now)
        stored["status"] = {"phase": "Pending", "conditions": []} if key[0] == "Pod" else {}
        if key[0] == "Pod":
            self.write(stored)
        return True

    def write(self, pod, status_by=None):
        """Store a changed pod. `status_by` is who changed its status, if anyone did."""
        metadata = pod["metadata"]
        if self._contents.get(metadata["uid"]) == msgspec.json.encode(pod):
            return  # the server stores no new version
        metadata["resourceVersion"] = str(next(self._versions))
        if status_by:
            has_containers = status_by == "kubelet" and "containerStatuses" in pod["status"]
            owned = {"f:containerStatuses" if has_containers else "f:conditions": {}}
            entry = {"manager": status_by, "time": written(self.now), "subresource": "status"}
            others = [e for e in metadata.get("managedFields", ()) if e["manager"] != status_by]
            metadata["managedFields"] = [*others, {**entry, "fieldsV1": {"f:status": owned}}]
        self._contents[metadata["uid"]] = msgspec.json.encode(pod)
        self.watch.event(metadata["name"], pod)

    def _delete(self, kind, name, force=False):
        stored = self.objects[kind, name]
        if kind != "Pod":
            del self.objects[kind, name]
            return
        metadata, pod = stored["metadata"], msgspec.convert(stored, Pod)
        if pod.is_terminating and not force:
            return
        is_prompt = force or pod.has_ended or not pod.spec.node_name
        grace = 0 if is_prompt else stored["spec"].get("terminationGracePeriodSeconds", 30)
        metadata["deletionTimestamp"] = written(self.now + grace)
        metadata["deletionGracePeriodSeconds"] = grace
        self.write(stored)
        if not grace:
            del self.objects[kind, name]
            self.watch.event(name, None)

    # What users see and do.

    @property
    def state(self):
        return self.status.conditions[-1].type

    @property
    def conditions(self):
        return [(condition.type, condition.status) for condition in self.status.conditions]

    @property
    def reasons(self):
        return [finding.reason for finding in self.status.findings]

    def finding(self, reason):
        return next(finding for finding in self.status.findings if finding.reason == reason)

    def names(self, kind="Pod"):
        prefix = f"{self.job.name}-"
        return [name.removeprefix(prefix) for each, name in self.objects if each == kind]

    def pod(self, name):
        return self.objects["Pod", f"{self.job.name}-{name}"]

    def env(self, name, container=0):
        return env_of(self.pod(name), container)

    def is_gated(self, name):
        return msgspec.convert(self.pod(name), Pod).is_gated

    def terminating(self):
        return [name for name in self.names() if "deletionTimestamp" in self.pod(name)["metadata"]]

    def edit(self, change):
        change(self.manifest["spec"])
        self.manifest["metadata"]["managedFields"] = [{"time": written(self.now)}]
        self.job = read_job(self.manifest)
        self.refusals.clear()
        self._take_snapshot()
        return self

    def suspend(self, value=True):
        patch = suspension(self.job.kind, is_suspended=value)["spec"]
        return self.edit(lambda spec: spec.update(merged(spec, patch)))

    def scale(self, replicas, role="Worker"):
        field = self.job.kind.replica_field
        return self.edit(lambda spec: spec[field][role].update(replicas=replicas))

    # What the scheduler, the kubelet and others do.

    def run(self):
        """Start every pod that can start, as the gate lets it, until none is left."""
        while True:
            self.settle()
            pending = [n for n in self.names() if self.pod(n)["status"]["phase"] == "Pending"]
            free = [n for n in pending if not self.is_gated(n) and n not in self.terminating()]
            if not free:
                return self
            self.start(*free)

    def start(self, *names):
        for name in names:
            pod = self._place(name)
            running = {"running": {"startedAt": self._node_time(pod)}}
            gated = self.is_gated(name)
            for c in pod["status"]["initContainerStatuses"]:
                spec = next(s for s in pod["spec"]["initContainers"] if s["name"] == c["name"])
                lasts = spec.get("restartPolicy") == "Always" or (gated and c["name"] == GATE)
                c["state"] = running if lasts else self._ended(pod, 0)
            if not gated:
                for container in pod["status"]["containerStatuses"]:
                    container["state"] = running
            self._sum_up(pod)
        return self

    def hold(self, name, reason, message=""):
        """The pod is on a node, and its first container cannot start."""
        status = (pod := self._place(name))["status"]
        first = (status["initContainerStatuses"] or status["containerStatuses"])[0]
        first["state"] = {"waiting": {"reason": reason, "message": message}}
        self.write(pod, "kubelet")
        return self

    def leave_unscheduled(self, name, message):
        self.set_condition(name, "PodScheduled", "False", reason="Unschedulable", message=message)
        return self

    def exit(self, name, code=0, output="", *, reason=None, container=None):
        """A container, by default the first, ends. A restart in place waits for `restart`."""
        pod = self._place(name)
        containers = pod["status"]["containerStatuses"] + pod["status"]["initContainerStatuses"]
        target = next(c for c in containers if container in (None, c["name"]))
        began = target["state"].get("running", {}).get("startedAt")
        target["state"] = self._ended(pod, code, output, reason, began)
        self._sum_up(pod)
        return self

    def log(self, name, text, container=None):
        """The present run of a container, by default the first, prints this."""
        pod = self._place(name)
        containers = pod["status"]["containerStatuses"] + pod["status"]["initContainerStatuses"]
        target = next(c for c in containers if container in (None, c["name"]))
        key = pod["metadata"]["uid"], target["name"], target["restartCount"]
        self.logs[key] = self.logs.get(key, "") + text
        return self

    def restart(self, name, *, back_off=False):
        """The kubelet restarts the pod's ended containers in place, or says that it will."""
        pod = self.pod(name)
        for container in pod["status"]["containerStatuses"]:
            if "terminated" in container["state"]:
                container["lastState"] = container["state"]
                container["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
            if "lastState" in container and "waiting" in container["state"] and not back_off:
                container["state"] = {"running": {"startedAt": self._node_time(pod)}}
                container["restartCount"] += 1
        self._sum_up(pod)
        return self

    def delete(self, name, force=False):
        self._delete("Pod", f"{self.job.name}-{name}", force)
        return self

    def evict(self, name, reason="EvictionByEvictionAPI"):
        self.set_condition(name, "DisruptionTarget", "True", reason=reason, message="Evicting")
        return self.delete(name)

    def fail_pod(self, name, reason, message=""):
        """The kubelet ends or turns away the whole pod."""
        pod = self._place(name)
        for container in pod["status"]["containerStatuses"]:
            if running := container["state"].get("running"):
                container["state"] = self._ended(pod, 137, began=running["startedAt"])
        pod["status"] |= {"phase": "Failed", "reason": reason, "message": message}
        self.write(pod, "kubelet")
        return self

    def lose_node(self, name):
        return self.set_condition(name, "Ready", "False")

    def report(self, name):
        """The pod's node is heard from again."""
        if msgspec.convert(self.pod(name), Pod).node_lost_time:
            self._sum_up(self.pod(name))
        return self

    def finish_deletions(self):
        for name in self.terminating():
            self.delete(name, force=True)
        return self

    def recover(self):
        """Let old pods go, sit out the longest back-off, and start the new pods."""
        self.settle().finish_deletions().settle()
        if retry := self.status.memory.retry_time:
            self.wait(retry.timestamp() - self.now)
        return self.run()

    def set_condition(self, name, type_, status, **more):
        self._set_condition(self.pod(name), type_, status, written(self.now), **more)
        self.write(self.pod(name), "controller")
        return self

    def _set_condition(self, pod, type_, status, time, **more):
        conditions = pod["status"]["conditions"]
        if not any((c["type"], c["status"]) == (type_, status) for c in conditions) or more:
            conditions[:] = [c for c in conditions if c["type"] != type_]
            conditions.append({"type": type_, "status": status, "lastTransitionTime": time, **more})

    def _place(self, name):
        pod = self.pod(name)
        spec, status = pod["spec"], pod["status"]
        if "containerStatuses" not in status:
            spec["nodeName"] = f"node-of-{name}"
            status["podIP"] = f"10.0.0.{next(self._numbers)}"
            self._set_condition(pod, "PodScheduled", "True", written(self.now))
            reason = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
            for field in ("container", "initContainer"):
                status[f"{field}Statuses"] = [
                    {"name": c["name"], "restartCount": 0, "state": {"waiting": {"reason": reason}}}
                    for c in spec.get(f"{field}s", [])
                ]
        return pod

    def _node_time(self, pod):
        name = pod["metadata"]["name"].removeprefix(f"{self.job.name}-")
        return written(self.now + self.skews.get(name, 0))

    def _ended(self, pod, code, output="", reason=None, began=None):
        reason = reason or ("Error" if code else "Completed")
        times = {"startedAt": began or self._node_time(pod), "finishedAt": self._node_time(pod)}
        return {"terminated": {"exitCode": code, "reason": reason, "message": output, **times}}

    def _sum_up(self, pod):
        status, policy = pod["status"], pod["spec"]["restartPolicy"]
        mains = status["containerStatuses"]
        codes = [c["state"].get("terminated", {}).get("exitCode") for c in mains]
        inits = [c.state.terminated for c in msgspec.convert(pod, Pod).init_steps]
        if policy == "Never" and any(ended and ended.exit_code for ended in inits):
            status["phase"] = "Failed"
        elif any("waiting" in c["state"] and "lastState" not in c for c in mains):
            status["phase"] = "Pending"
        elif None in codes or policy == "Always" or (policy == "OnFailure" and any(codes)):
            status["phase"] = "Running"
        else:
            status["phase"] = "Failed" if any(codes) else "Succeeded"
        ready = str(all("running" in c["state"] for c in mains))
        self._set_condition(pod, "ContainersReady", ready, self._node_time(pod))
        self._set_condition(pod, "Ready", ready, self._node_time(pod))
        self.write(pod, "kubelet")
