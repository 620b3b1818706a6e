"""The cache, against the real API server, with watches that lag, break and expire."""

import asyncio
import json
import random
from typing import NamedTuple

import msgspec
import pytest

from drawbar.kube import errors
from drawbar.kube.cache import Cache, State
from drawbar.kube.resources import CONFIG_MAPS, CRDS, PODS, ROLE_BINDINGS, SERVICES
from tests.kube.objects import config_map, custom_kind, pod
from tests.support.apiserver import ApiServer
from tests.support.fault_proxy import DROP, EXPIRE, HOLD
from tests.support.waiting import soon

pytestmark = pytest.mark.apiserver


class Item(NamedTuple):
    name: str
    uid: str
    version: int
    number: int
    terminating: bool


def decode(body):
    found = json.loads(body)
    meta, number = found["metadata"], int(found.get("data", {}).get("n", 0))
    version = int(meta["resourceVersion"])
    return Item(meta["name"], meta["uid"], version, number, "deletionTimestamp" in meta)


def numbers(cache):
    return {item.name: item.number for item in cache.values()}


@pytest.fixture
def changes():
    return []


@pytest.fixture
def start(client, namespace, spawn, changes):
    async def start(resource=CONFIG_MAPS, client=client, state=State.WATCHING, **options):
        options.setdefault("on_change", lambda *pair: changes.append(pair))
        cache = Cache(client, resource, decode, namespace=namespace, **options)
        spawn(cache.run())
        await cache.wait_settled()
        await soon(lambda: cache.state == state)
        return cache

    return start


@pytest.fixture
def maps(apiserver, namespace):
    """Someone else, who writes ConfigMaps straight to the server."""

    class Maps:
        def put(self, name, number=0, labels=None):
            body, path = config_map(name, labels, n=str(number)), CONFIG_MAPS.path(namespace, name)
            if apiserver.find(path):
                return apiserver.replace(path, body)
            return apiserver.create(CONFIG_MAPS.path(namespace), body)

        def delete(self, name):
            apiserver.delete(CONFIG_MAPS.path(namespace, name))

        async def catch_up(self, cache):
            version = int(self.put("mark", random.getrandbits(40))["metadata"]["resourceVersion"])
            await soon(lambda: (mark := cache.get(namespace, "mark")) and mark.version == version)
            self.delete("mark")
            await soon(lambda: not cache.get(namespace, "mark"))

    return Maps()


def told(changes):
    return [
        ((old or new).name, old and old.number, new and new.number)
        for old, new in changes
        if (old or new).name != "mark"
    ]


async def test_it_follows_the_selected_objects_and_their_index(start, maps, changes, namespace):
    ours = {"ours": "yes"}
    maps.put("a", 1, ours)
    cache = await start(labels="ours", index=lambda item: item.number)
    assert cache.synced and cache.get(namespace, "a").number == 1
    maps.put("stranger", 1)
    maps.put("b", 1, ours)
    maps.put("a", 2, ours)
    maps.put("c", 2, ours)
    maps.put("c", 2)
    await soon(lambda: len(changes) == 5)
    assert told(changes)[1:] == [("b", None, 1), ("a", 1, 2), ("c", None, 2), ("c", 2, None)]
    assert [[item.name for item in cache.by_index(n)] for n in (1, 2, 3)] == [["b"], ["a"], []]


async def test_a_malformed_object_or_failing_callback_affects_only_itself(start, maps, caplog):
    caplog.set_level("WARNING", "drawbar.kube")
    maps.put("listed", "not a number")
    cache = await start(on_change=lambda *_: 1 / 0)
    maps.put("watched", "nor this")
    maps.put("good", 1)
    await soon(lambda: numbers(cache) == {"good": 1})
    assert "/listed: ValueError" in caplog.text and "/watched: ValueError" in caplog.text
    maps.put("listed", 2)
    maps.delete("watched")
    await soon(lambda: numbers(cache) == {"good": 1, "listed": 2})


async def test_a_cut_watch_resumes_without_a_list(start, maps, proxy):
    cache = await start()
    proxy.inject(DROP, "watch")
    proxy.inject(429, "watch")
    proxy.cut_watches()
    maps.put("a", 1)
    await soon(lambda: numbers(cache) == {"a": 1})
    assert len(proxy.seen("get")) == 1
    assert (cache.state, cache.error) == (State.WATCHING, None)


async def test_a_half_open_watch_is_noticed(start, maps, proxy):
    cache = await start(watch_seconds=1)
    proxy.freeze_watches()
    maps.put("a", 1)
    await soon(lambda: numbers(cache) == {"a": 1})
    assert len(proxy.seen("watch")) > 1


@pytest.mark.parametrize("metadata_only", [False, True])
async def test_a_410_relists_and_tells_only_the_differences(
    start, maps, proxy, changes, metadata_only
):
    for name in ("same", "changed", "deleted"):
        maps.put(name)
    views = []

    def note(*pair):
        changes.append(pair)
        views.append(set(numbers(cache)) if len(changes) > 3 else None)

    cache = await start(on_change=note, metadata_only=metadata_only)
    proxy.freeze_watches()
    maps.put("changed", 1)
    maps.put("added")
    maps.delete("deleted")
    proxy.inject(EXPIRE, "watch")
    proxy.cut_watches()
    await soon(lambda: len(proxy.seen("get")) == 2 and len(changes) >= 6)
    kinds = sorted(((old or new).name, bool(old), bool(new)) for old, new in changes[3:])
    assert kinds == [("added", False, True), ("changed", True, True), ("deleted", True, False)]
    assert views[3:] == [{"same", "changed", "added"}] * 3


async def test_own_writes_show_at_once_and_never_go_back(
    start, client, maps, proxy, changes, namespace
):
    cache = await start()
    proxy.freeze_watches()
    maps.put("a", 0)  # an earlier holder of the name, which the watch has yet to report
    maps.delete("a")
    cache.remember(await client.create(CONFIG_MAPS, namespace, config_map("a", n="1")))
    maps.put("a", 2)
    cache.remember(await client.patch(CONFIG_MAPS, namespace, "a", {"data": {"n": "3"}}))
    assert numbers(cache) == {"a": 3}
    uid = cache.get(namespace, "a").uid
    answer = await client.delete(CONFIG_MAPS, namespace, "a", uid=uid)
    cache.remember_deleted(namespace, "a", uid, answer)
    assert numbers(cache) == {}
    proxy.thaw_watches()
    await maps.catch_up(cache)
    assert told(changes) == [("a", None, 1), ("a", 1, 3), ("a", 3, None)]


async def test_a_late_answer_or_a_dry_run_leaves_no_ghost(start, client, maps, namespace):
    cache = await start()
    answer = await client.create(CONFIG_MAPS, namespace, config_map("a"))
    maps.delete("a")
    await maps.catch_up(cache)
    cache.remember(answer)
    cache.remember(await client.create(CONFIG_MAPS, namespace, config_map("b"), dry_run=True))
    assert numbers(cache) == {}


async def test_a_bookmark_drops_what_is_outside_the_selector(start, client, maps, namespace):
    cache = await start(labels="ours", watch_seconds=3)  # one is sent shortly before the end
    cache.remember(await client.create(CONFIG_MAPS, namespace, config_map("stranger")))
    cache.remember(await client.create(CONFIG_MAPS, namespace, config_map("a", {"ours": ""})))
    await soon(lambda: numbers(cache) == {"a": 0})


@pytest.mark.parametrize(
    ("resource", "body", "stays"),
    [
        (PODS, pod("a"), False),
        (PODS, pod("a", nodeName="somewhere"), True),
        (SERVICES, {"metadata": {"name": "a"}, "spec": {"clusterIP": "None"}}, False),
        (CONFIG_MAPS, {"metadata": {"name": "a", "finalizers": ["a/a"]}}, True),
    ],
    ids=["unscheduled pod", "scheduled pod", "service", "finalizer"],
)
async def test_a_delete_leaves_it_gone_or_terminating(
    start, client, proxy, namespace, resource, body, stays
):
    uid = decode(await client.create(resource, namespace, body)).uid
    cache = await start(resource)
    proxy.freeze_watches()
    cache.remember_deleted(namespace, "a", uid, await client.delete(resource, namespace, "a"))
    assert [item.terminating for item in cache.values()] == [True] * stays
    assert cache.values() == (await client.list(resource, namespace, decode=decode)).items


async def test_writes_made_during_a_list_outlive_it(client, spawn, maps, proxy, namespace):
    """The list's later pages still show the moment at which its first was read."""
    for name in ("changed", "deleted"):
        maps.put(name)
    read_list = client.list
    client.list = lambda *args, **options: read_list(*args, **options, page_size=1)
    second_page = proxy.inject(HOLD, "get", "continue=")
    proxy.inject(HOLD, "watch")
    cache = Cache(client, CONFIG_MAPS, decode, namespace=namespace)
    spawn(cache.run())
    await soon(lambda: second_page.hits)
    cache.remember(await client.create(CONFIG_MAPS, namespace, config_map("added")))
    cache.remember(await client.patch(CONFIG_MAPS, namespace, "changed", {"data": {"n": "1"}}))
    answer = await client.delete(CONFIG_MAPS, namespace, "deleted")
    cache.remember_deleted(namespace, "deleted", json.loads(answer)["details"]["uid"], answer)
    second_page.release()
    await cache.wait_synced()
    assert numbers(cache) == {"added": 0, "changed": 1}


@pytest.mark.parametrize("seed", range(3))
async def test_any_history_ends_at_the_servers_state(start, client, maps, proxy, namespace, seed):
    rng, newest, regressions = random.Random(seed), {}, []

    def check(_, new):
        if new and new.version <= newest.get(new.name, 0):
            regressions.append(new)
        if new:
            newest[new.name] = new.version

    cache = await start(on_change=check, index=lambda item: item.number % 2)
    upsets = [proxy.freeze_watches, proxy.thaw_watches, proxy.cut_watches]
    upsets.append(lambda: proxy.inject(EXPIRE, "watch"))
    for step in range(80):
        name, ours = rng.choice("abc"), rng.random() < 0.6
        body, known = config_map(name, n=str(step)), cache.get(namespace, name)
        if rng.random() < 0.2:
            rng.choice(upsets)()
        try:
            if known and rng.random() < 0.4:
                answer = await client.delete(CONFIG_MAPS, namespace, name, uid=known.uid)
                if ours:
                    cache.remember_deleted(namespace, name, known.uid, answer)
                continue
            if rng.random() < 0.5:
                answer = await client.create(CONFIG_MAPS, namespace, body)
            else:
                answer = await client.replace(CONFIG_MAPS, namespace, name, body)
        except (errors.NotFound, errors.Conflict, errors.AlreadyExists):
            continue
        if ours:
            cache.remember(answer)
            assert cache.get(namespace, name) == decode(answer)
    proxy.heal()
    await maps.catch_up(cache)
    truth = (await client.list(CONFIG_MAPS, namespace, decode=decode)).items
    assert sorted(cache.values()) == truth == sorted(cache.by_index(0) + cache.by_index(1))
    assert not regressions


async def test_a_kind_may_come_and_go(start, client, namespace):
    widgets, crd = custom_kind()
    cache = await start(widgets, state=State.MISSING)
    assert not cache.synced
    await client.create(CRDS, None, crd)
    await cache.wait_synced()

    head = {"apiVersion": widgets.api_version, "kind": "Widget"}
    deep = msgspec.Raw(b"[" * 3000 + b"]" * 3000)
    await client.create(widgets, namespace, {**head, "metadata": {"name": "deep"}, "spec": deep})
    await client.create(widgets, namespace, {**head, "metadata": {"name": "plain"}})
    await soon(lambda: set(numbers(cache)) == {"deep", "plain"})

    await client.delete(CRDS, None, crd["metadata"]["name"])
    await soon(lambda: cache.state == State.MISSING)
    assert (cache.synced, cache.values()) == (False, [])


async def test_it_waits_for_permission(apiserver, start, connect, maps, namespace, tmp_path):
    maps.put("a")
    user = {"token": apiserver.token_for(namespace)}
    newcomer = connect(apiserver.write_kubeconfig(tmp_path / "config", user=user))
    cache = await start(client=newcomer, state=State.FORBIDDEN)
    assert 'cannot list resource "configmaps"' in str(cache.error)
    binding = {
        "metadata": {"name": "admin"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    apiserver.create(ROLE_BINDINGS.path(namespace), binding)
    await soon(lambda: numbers(cache) == {"a": 0} and cache.state == State.WATCHING)


@pytest.mark.slow
async def test_it_outlives_a_crash_of_the_api_server(connect):
    with ApiServer() as server:
        path = CONFIG_MAPS.path("default")
        server.create(path, config_map("before"))
        answered = []
        client = connect(server.kubeconfig)
        client.after_request = lambda *facts: answered.append(facts[::2])
        cache = Cache(client, CONFIG_MAPS, decode, namespace="default")
        running = asyncio.create_task(cache.run())
        await soon(lambda: cache.state == State.WATCHING)
        server.create_namespace()  # so that the restarted server's history begins after ours
        server.stop_apiserver()
        await soon(lambda: cache.state == State.FAILING)
        assert numbers(cache) == {"before": 0}
        server.start_apiserver()
        server.delete(f"{path}/before")
        server.create(path, config_map("after"))
        await soon(lambda: numbers(cache) == {"after": 0})
        assert answered.count(("list", 200)) == 2
        running.cancel()
