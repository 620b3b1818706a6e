"""The verbs, against the real API server."""

import asyncio
import json
import ssl

import pytest
from aiohttp import web

from drawbar.kube import errors
from drawbar.kube.client import LogOptions
from drawbar.kube.resources import CONFIG_MAPS, NAMESPACES, NODES, PODS
from tests.kube.objects import config_map, pod
from tests.support.fault_proxy import EXPIRE

pytestmark = pytest.mark.apiserver


async def test_an_objects_life(client, namespace):
    made = json.loads(await client.create(PODS, namespace, pod("a")))
    await client.patch(PODS, namespace, "a", {"metadata": {"labels": {"x": "1"}}})
    add = {"op": "add", "path": "/metadata/labels/y", "value": "2"}
    latest = json.loads(await client.patch(PODS, namespace, "a", [add]))
    with pytest.raises(errors.Conflict):
        await client.replace(PODS, namespace, "a", made)
    await client.replace(PODS, namespace, "a", latest)
    await client.patch(PODS, namespace, "a", {"status": {"phase": "Running"}}, subresource="status")
    found = json.loads(await client.get(PODS, namespace, "a"))
    assert found["metadata"]["labels"] == {"x": "1", "y": "2"}
    assert found["status"]["phase"] == "Running"

    with pytest.raises(errors.Conflict):
        await client.delete(PODS, namespace, "a", uid="a-predecessor")
    await client.delete(PODS, namespace, "a", uid=made["metadata"]["uid"])
    with pytest.raises(errors.NotFound):
        await client.get(PODS, namespace, "a")


async def test_delete_options_reach_the_server(client, namespace):
    await client.create(PODS, namespace, pod("a", nodeName="somewhere"))
    answer = await client.delete(PODS, namespace, "a", grace_seconds=77, propagation="Foreground")
    metadata = json.loads(answer)["metadata"]
    assert metadata["deletionGracePeriodSeconds"] == 77
    assert metadata["finalizers"] == ["foregroundDeletion"]


async def test_a_dry_run_changes_nothing(client, namespace):
    await client.create(CONFIG_MAPS, namespace, config_map("a"))
    before = await client.list(CONFIG_MAPS, namespace)
    await client.create(CONFIG_MAPS, namespace, config_map("b"), dry_run=True)
    assert (await client.list(CONFIG_MAPS, namespace)).items == before.items


async def test_refusals_have_their_own_types(apiserver, client, namespace):
    await client.create(PODS, namespace, pod("a"))
    with pytest.raises(errors.AlreadyExists) as taken:
        await client.create(PODS, namespace, pod("a"))
    assert not taken.value.maybe_applied
    with pytest.raises(errors.Invalid) as invalid:
        await client.create(PODS, namespace, pod("b", restartPolicy="Sometimes"))
    assert [cause.field for cause in invalid.value.causes] == ["spec.restartPolicy"]
    with pytest.raises(errors.Forbidden, match="service account"):
        await client.create(PODS, namespace, pod("b", serviceAccountName="nobody"))

    await client.delete(NAMESPACES, None, namespace)
    with pytest.raises(errors.NamespaceTerminating):
        for number in range(1000):  # admission learns of the deletion a moment later
            await client.create(CONFIG_MAPS, namespace, config_map(f"late-{number}"))


async def test_odd_names_reach_no_other_object(client, proxy, namespace):
    await client.create(CONFIG_MAPS, namespace, config_map("a"))
    for name in ("", None, "a?x", "a#", "b/../a"):
        with pytest.raises((errors.BadName, errors.NotFound)):
            await client.delete(CONFIG_MAPS, namespace, name)
    assert len((await client.list(CONFIG_MAPS, namespace)).items) == 1


@pytest.mark.parametrize("expired", [False, True])
async def test_a_paged_list_has_each_object_once(client, proxy, namespace, expired):
    for name in "abcdef":
        await client.create(CONFIG_MAPS, namespace, config_map(name, {"name": name}))
    if expired:
        proxy.inject(EXPIRE, "get", "continue=")
    listing = await client.list(CONFIG_MAPS, namespace, labels="name notin (c)", page_size=2)
    assert [each["metadata"]["name"] for each in listing.items] == list("abdef")
    assert [each.code for each in proxy.seen("get")] == [200, 410 if expired else 200, 200]


@pytest.mark.long
async def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(client, proxy, namespace):
    for number in range(40):
        await client.create(CONFIG_MAPS, namespace, config_map(f"a{number}", big="x" * 1_000_000))
    listing = await client.list(CONFIG_MAPS, namespace, decode=len, page_size=64)
    assert len(listing.items) == 40
    assert len(proxy.seen("get")) == 4  # the one that was given up, and three of 16


async def test_metadata_only_leaves_the_content_behind(client, namespace):
    made = await client.create(CONFIG_MAPS, namespace, config_map("a", big="x"), metadata_only=True)
    async with client.watch(CONFIG_MAPS, namespace, metadata_only=True) as events:
        _, watched = await anext(events)
    got = await client.get(CONFIG_MAPS, namespace, "a", metadata_only=True)
    listing = await client.list(CONFIG_MAPS, namespace, metadata_only=True, decode=bytes)
    for found in map(json.loads, [made, watched, got, *listing.items]):
        assert found["metadata"]["name"] == "a"
        assert "data" not in found


async def test_logs_are_fetched_and_followed(apiserver, client, namespace):
    """The API server hands log requests to a kubelet, whose part the test plays."""
    asked, more = [], asyncio.Event()

    async def kubelet(request):
        asked.append(dict(request.query))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"one\ntw")
        await more.wait()
        await response.write(b"o \xff\nthree")
        return response

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*apiserver.serving)
    runner = web.ServerRunner(web.Server(kubelet), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    await client.create(NODES, None, {"metadata": {"name": namespace}, "status": status})
    try:
        await client.create(PODS, namespace, pod("a", nodeName=namespace))
        lines = client.follow_logs(namespace, "a", LogOptions(since_time="2020-01-02T03:04:05Z"))
        assert await anext(lines) == b"one"
        more.set()
        assert [line async for line in lines] == [b"two \xff", b"three"]
        options = LogOptions("main", tail_lines=0, limit_bytes=99, timestamps=True, previous=True)
        assert await client.logs(namespace, "a", options) == b"one\ntwo \xff\nthree"
        with pytest.raises(errors.BadRequest, match="container other is not valid"):
            await anext(client.follow_logs(namespace, "a", LogOptions("other")))
    finally:
        await client.delete(NODES, None, namespace)
        await runner.cleanup()
    assert asked == [
        {"follow": "true", "sinceTime": "2020-01-02T03:04:05Z"},
        {"tailLines": "0", "limitBytes": "99", "timestamps": "true", "previous": "true"},
    ]
