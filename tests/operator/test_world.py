"""The tests' `World` and the local store, against the real API server and the operator's writer."""

import asyncio
import bisect
import copy
import random
import time
from collections import defaultdict

import msgspec
import pytest

from drawbar.apis.registry import APIS
from drawbar.kube.client import Client
from drawbar.kube.config import load_cluster
from drawbar.lifecycle.actions import Create, Delete, OpenGate, StopPod, Update
from drawbar.lifecycle.objects.updates import with_record
from drawbar.local.kubelet.store import Store, admitted, patched
from drawbar.operator.apply.writes import Writer
from drawbar.operator.observe.children import Children
from drawbar.operator.observe.decoding import decode_pod
from drawbar.operator.observe.job_cache import JobCache
from drawbar.operator.options import Options
from tests.support.apiserver import NEWEST, VERSION
from tests.support.jobs import manifest, role
from tests.support.world import EPOCH, World

pytestmark = pytest.mark.apiserver

ROUNDS = 7
WATCHED = {"training.kubeflow.org/operator-name": "tfjob-controller"}
RULE = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
TARGET = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job"}
CPU = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}
SERVICE_DEFAULTS = (
    "clusterIPs",
    "internalTrafficPolicy",
    "ipFamilies",
    "ipFamilyPolicy",
    "sessionAffinity",
    "type",
)


def some(rng, **choices):
    """At least one of these, as the server drops an empty map from a built-in kind."""
    keys = rng.sample(sorted(choices), rng.randint(1, len(choices)))
    return {key: choices[key] for key in keys}


def random_child(rng, kind):
    words = some(rng, a="1", b="2", c=str(rng.random()))
    ingress = [{"ports": [{"protocol": "TCP", "port": rng.randint(1, 9)}]}]
    policy = some(rng, ingress=ingress, policyTypes=["Ingress"]) | {"policyTypes": ["Ingress"]}
    sizes = {"minReplicas": 1, "maxReplicas": rng.randint(2, 9), "scaleTargetRef": TARGET}
    service = some(rng, publishNotReadyAddresses=True, selector=words) | {"selector": words}
    version, content = {
        "ConfigMap": ("v1", some(rng, data=words, binaryData={"d": "AA=="})),
        "Service": ("v1", {"spec": {"clusterIP": "None", **service}}),
        "Role": ("rbac.authorization.k8s.io/v1", {"rules": [RULE] * rng.randint(1, 3)}),
        "NetworkPolicy": (
            "networking.k8s.io/v1",
            {"spec": {"podSelector": {"matchLabels": words}, **policy}},
        ),
        "HorizontalPodAutoscaler": (
            "autoscaling/v2",
            {"spec": {**sizes, "metrics": [{"type": "Resource", "resource": CPU}]}},
        ),
    }[kind]
    metadata = {"name": "child", "labels": {**WATCHED, **words}, "annotations": words}
    return with_record({"apiVersion": version, "kind": kind, "metadata": metadata, **content})


def content_of(child):
    if child is None:
        return None
    content = {k: v for k, v in child.items() if k not in ("metadata", "status", "spec")}
    spec = {k: v for k, v in child.get("spec", {}).items() if k not in SERVICE_DEFAULTS}
    return content, spec, child["metadata"]["labels"], child["metadata"]["annotations"]


class Pair:
    """One namespace, held both by the server and by a `World`."""

    def __init__(self, server, client):
        quick = role(20, "OnFailure", pod={"terminationGracePeriodSeconds": 5})
        job = manifest("TFJob", Worker=role(40, "Never"), PS=quick, settings={"restart": "replica"})
        self.server, self.namespace = server, server.create_namespace()
        job["metadata"]["namespace"] = self.namespace
        self.world = World(job)
        jobs = JobCache(client, [], self.namespace, wake=print, on_stored=print, on_gone=print)
        options = Options(apis=tuple(APIS.values()))
        self.children = Children(client, options, jobs, lambda _: None)
        self.writer = Writer(client, jobs, self.children)

    def path(self, kind, name=None):
        return self.children.caches[kind].resource.path(self.namespace, name)

    async def create(self, wanted):
        self.world.carry_out(Create(wanted))
        await self.writer.carry_out(self.world.job, Create(wanted))

    async def change(self, kind, name, action, *, is_stale=False):
        """`action(uid)` is sent to each side, for its own object or for an earlier one."""
        ours, theirs = self.world.objects[kind, name], self.server.get(self.path(kind, name))
        ours, theirs = ("old" if is_stale else each["metadata"]["uid"] for each in (ours, theirs))
        self.world.carry_out(action(ours))
        await self.writer.carry_out(self.world.job, action(theirs))


@pytest.fixture
async def client(server):
    async with Client(load_cluster(server.kubeconfig)) as client:
        yield client


async def test_children_change_alike(server, client):
    rng, pair, store = random.Random(1), Pair(server, client), Store([])
    kinds = ("ConfigMap", "Service", "Role", "NetworkPolicy", "HorizontalPodAutoscaler")
    for kind in rng.choices(kinds, k=120):
        key, wanted, roll = (kind, "child"), random_child(rng, kind), rng.random()
        if key not in pair.world.objects:
            await pair.create(wanted)
            store.put(admitted(wanted, pair.namespace, 0))
        elif roll < 0.1:
            await pair.change(*key, lambda uid: Delete(*key, uid))  # noqa: B023
            store.delete(*key)
        elif roll < 0.25:
            theirs = {"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}}}
            server.patch(pair.path(*key), theirs)
            pair.world.objects[key] = patched(pair.world.objects[key], theirs)
            store.put(patched(store.get(*key), theirs))
        elif roll < 0.35:
            await pair.change(*key, lambda uid: Update(wanted, uid), is_stale=True)  # noqa: B023
        else:
            others = {
                k: v for k, v in store.get(*key)["metadata"]["labels"].items() if k == "theirs"
            }
            await pair.change(*key, lambda uid: Update(wanted, uid))  # noqa: B023
            store.update(wanted)
            exact = patched(wanted, {"metadata": {"labels": others, "annotations": others}})
            assert content_of(server.get(pair.path(*key))) == content_of(exact)
        real = content_of(server.find(pair.path(*key)))
        assert content_of(pair.world.objects.get(key)) == real
        assert content_of(store.get(*key)) == real


def view(stored, round_of):
    """All that the lifecycle reads of a pod, with each time of the server's as its round."""
    pod = decode_pod(msgspec.json.encode(stored))
    metadata = pod.metadata
    times = {
        "created": metadata.creation_timestamp,
        "status": metadata.status_write_time,
        "kubelet": metadata.kubelet_write_time,
    }
    deleted = metadata.deletion_request_time
    return {
        **{name: each and round_of(each.timestamp()) for name, each in times.items()},
        "deleted": deleted and round_of(deleted),
        "grace": metadata.deletion_grace_period_seconds,
        "marks": (metadata.labels, metadata.annotations),
        "spec": pod.spec,
        "state": pod.status,
    }


async def move_pod(rng, pair, name, bindings):
    world, server, short = pair.world, pair.server, name.removeprefix("job-")
    stored, path = world.pod(short), pair.path("Pod", name)
    phase, is_placed = stored["status"]["phase"], "nodeName" in stored["spec"]
    actions = [
        lambda uid: Delete("Pod", name, uid),
        lambda uid: Delete("Pod", name, uid, force=True),
        lambda uid: OpenGate(name, uid, {"drawbar/gate": "open"}),
        lambda uid: StopPod(name, uid),
    ]
    reports = {
        "Pending": [("kubelet", lambda: world.start(short))] * 4,
        "Running": [
            ("kubelet", lambda: world.exit(short, rng.randint(0, 1))),
            ("kubelet", lambda: world.fail_pod(short, "Evicted")),
            ("kubelet", lambda: world.report(short)),
            ("controller", lambda: world.lose_node(short)),
            ("controller", lambda: world.set_condition(short, "DisruptionTarget", "True")),
        ],
    }.get(phase, [])
    if not is_placed:
        reports.append(("controller", lambda: world.leave_unscheduled(short, "No room")))
    if not reports or rng.random() < (0.5 if is_placed else 0.2):
        [action] = rng.choices(actions, [4, 1, 2, 2])
        await pair.change("Pod", name, action, is_stale=rng.random() < 0.1)
        return
    manager, report = rng.choice(reports)
    report()
    if not is_placed and (node := stored["spec"].get("nodeName")):
        server.create(f"{path}/binding", {"metadata": {"name": name}, "target": {"name": node}})
        bindings.add(server.get(path)["metadata"]["resourceVersion"])
    real = {**server.get(path), "status": stored["status"]}
    server.replace(f"{path}/status?fieldManager={manager}", real)


@pytest.mark.skipif(VERSION != NEWEST, reason="1.30 dates a forced deletion from the first one")
async def test_a_watch_shows_the_same_of_pods(server, client):
    rng, pair = random.Random(1), Pair(server, client)
    world, starts, expected = pair.world, [], defaultdict(list)
    bindings = set()  # the `World` places a pod in the same write as the kubelet's first report

    def note(name, stored):
        seen = stored and view(copy.deepcopy(stored), lambda time: (time - EPOCH) // 60 + 1)
        expected[name].append(seen)

    pods = [a.manifest for a in world.think().actions if a.manifest["kind"] == "Pod"]
    version = server.get(pair.path("Pod"))["metadata"]["resourceVersion"]
    world.watch.event = note
    for number in range(ROUNDS):
        await asyncio.sleep(1.02 - time.time() % 1)  # the server's times are whole seconds
        starts.append(int(time.time()))
        world.now = EPOCH + 60 * number
        for pod in pods:
            if ("Pod", name := pod["metadata"]["name"]) in world.objects:
                await move_pod(rng, pair, name, bindings)
            else:
                await pair.create(pod)
    await pair.create(patched(pods[0], {"metadata": {"name": "last"}}))
    del expected["last"]

    shown, resource = defaultdict(list), pair.children.caches["Pod"].resource
    async with client.watch(resource, pair.namespace, resource_version=version) as events:
        async for change, body in events:
            pod = msgspec.json.decode(body)
            if change == "BOOKMARK" or pod["metadata"]["resourceVersion"] in bindings:
                continue
            if (name := pod["metadata"]["name"]) == "last":
                break
            seen = view(pod, lambda time: bisect.bisect(starts, time))
            if change == "DELETED":
                assert seen == shown[name][-1]
            shown[name].append(None if change == "DELETED" else seen)

    for name, versions in shown.items():
        assert expected[name] == versions, name
    assert shown.keys() == expected.keys()
    states = {
        (bool(each["spec"].node_name), each["state"].phase, each["grace"])
        for versions in shown.values()
        for each in versions
        if each and each["deleted"]
    }
    deleted = {(False, "Pending", 0), (True, "Running", 0), (True, "Failed", 0)}
    assert states >= deleted | {(True, "Running", 30), (True, "Running", 5), (True, "Failed", 5)}
