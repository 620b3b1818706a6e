"""Leader election, against the real API server."""

import asyncio
import signal
import sys
from pathlib import Path

import pytest

from drawbar.kube.errors import WriteRefused
from drawbar.kube.lease import Elector, LeaseLost
from drawbar.kube.resources import CONFIG_MAPS, LEASES
from tests.support.fault_proxy import BLACK_HOLE, LOSE_RESPONSE
from tests.support.waiting import soon

pytestmark = pytest.mark.apiserver

SHORT = {"lease_seconds": 3, "term_seconds": 2, "renew_seconds": 0.1}
PATIENT = {"lease_seconds": 3600, "term_seconds": 600, "renew_seconds": 0.05}
ASLEEP = {"lease_seconds": 3600, "term_seconds": 600, "renew_seconds": 300}


@pytest.fixture
def path(namespace):
    return LEASES.path(namespace, "lead")


@pytest.fixture
def compete(apiserver, connect, namespace, spawn):
    def start(identity, times, kubeconfig=apiserver.kubeconfig, work=None):
        client = connect(kubeconfig)
        elector = Elector(client, namespace, "lead", identity=identity, **times)
        return elector, spawn(elector.run(work or asyncio.Event().wait))

    return start


async def test_one_leads_and_a_clean_stop_hands_over_without_polling(apiserver, compete, path):
    rivals = dict(compete(name, ASLEEP) for name in "abc")
    for transitions in range(3):
        await soon(lambda: any(each.holds() for each in rivals))
        [leader] = [each for each in rivals if each.holds()]
        await soon(lambda name=leader.identity: all(each.leader == name for each in rivals))
        spec = apiserver.get(path)["spec"]
        assert (spec["holderIdentity"], spec["leaseTransitions"]) == (leader.identity, transitions)
        rivals[leader].cancel()
        await asyncio.wait([rivals.pop(leader)])
        with pytest.raises(WriteRefused):
            leader.check()
    assert apiserver.get(path)["spec"]["holderIdentity"] == ""


async def test_the_lease_is_kept_until_the_work_has_wound_down(apiserver, compete, path):
    holders, began = [], asyncio.Event()

    async def work():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)
            holders.append(apiserver.get(path)["spec"]["holderIdentity"])

    _, task = compete("a", PATIENT, work=work)
    await soon(began.is_set)
    task.cancel()
    await asyncio.wait([task])
    assert holders == ["a"]


async def test_failing_work_gives_the_lease_up(apiserver, compete, path):
    async def work():
        raise RuntimeError("broken")

    with pytest.raises(RuntimeError, match="broken"):
        await compete("a", PATIENT, work=work)[1]
    assert apiserver.get(path)["spec"]["holderIdentity"] == ""


async def test_a_holder_whose_clock_is_wrong_is_respected(apiserver, compete, namespace):
    long_ago = "2001-01-01T00:00:00.000000Z"
    spec = {"holderIdentity": "go", "leaseDurationSeconds": 3600, "renewTime": long_ago}
    apiserver.create(LEASES.path(namespace), {"metadata": {"name": "lead"}, "spec": spec})
    elector, _ = compete("a", PATIENT)
    await soon(lambda: elector.leader)
    await asyncio.sleep(0.2)
    assert (elector.leader, elector.holds()) == ("go", False)


async def test_a_leader_outlives_faults_edits_and_deletion(apiserver, compete, proxy, path):
    leader, task = compete("a", PATIENT, proxy.kubeconfig)
    await soon(leader.holds)
    standby, _ = compete("b", PATIENT)
    await soon(lambda: standby.leader == "a")
    rules = [proxy.inject(fault, "put") for fault in (LOSE_RESPONSE, 500, 429)]
    await soon(lambda: all(rule.hits for rule in rules))
    edited = apiserver.patch(path, {"metadata": {"labels": {"team": "x"}}})
    await soon(lambda: apiserver.get(path)["spec"] != edited["spec"])
    assert apiserver.get(path)["metadata"]["labels"] == {"team": "x"}
    apiserver.delete(path)
    assert (await soon(lambda: apiserver.find(path)))["spec"]["holderIdentity"] == "a"
    assert (leader.holds(), standby.holds(), task.done()) == (True, False, False)


async def test_a_leader_stops_as_soon_as_it_sees_another(apiserver, compete, path):
    elector, task = compete("a", PATIENT)
    await soon(elector.holds)
    apiserver.patch(path, {"spec": {"holderIdentity": "b"}})
    with pytest.raises(LeaseLost, match="now held by b"):
        await task
    assert apiserver.get(path)["spec"]["holderIdentity"] == "b"


async def test_a_leader_that_is_cut_off_stops_before_another_starts(compete, proxy):
    leader, task = compete("a", SHORT, proxy.kubeconfig)
    await soon(leader.holds)
    proxy.inject(BLACK_HOLE, times=None)

    async def take_over():
        return leader.holds()

    assert await compete("b", PATIENT, work=take_over)[1] is False
    with pytest.raises(LeaseLost, match="could not be renewed for 2 s"):
        await task


@pytest.mark.slow
async def test_a_frozen_leader_is_replaced_and_writes_nothing_when_thawed(
    apiserver, compete, namespace, path
):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    command = [sys.executable, "-m", "tests.kube.leader", apiserver.kubeconfig, namespace]
    process = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2], **pipes)
    try:
        assert await process.stdout.readline() == b"leading\n"
        process.send_signal(signal.SIGSTOP)
        standby, _ = compete("standby", PATIENT)
        await soon(standby.holds)
        process.send_signal(signal.SIGCONT)
        said, _ = await process.communicate(b"write now\n")
    finally:
        if process.returncode is None:
            process.kill()
    assert said.startswith(b"lost the Lease")
    assert apiserver.get(CONFIG_MAPS.path(namespace))["items"] == []
    assert apiserver.get(path)["spec"]["holderIdentity"] == "standby"
