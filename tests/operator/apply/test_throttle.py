"""A write is deferred only while other jobs' pods are being made, and never for long."""

import asyncio
import time

from msgspec import structs

from drawbar.apis.registry import read_job
from drawbar.operator.apply.throttle import PodCreationPermit, WriteThrottle
from tests.support.jobs import pytorch
from tests.support.waiting import soon

JOB = structs.replace(read_job(pytorch()), namespace="ml", uid="1")


def test_a_deferred_write_is_woken_once_when_pod_creation_ends():
    woken, now = [], time.time()
    throttle = WriteThrottle(woken.append)
    assert throttle.defer(JOB, now) is None
    with throttle.creating_pods():
        with throttle.creating_pods():
            assert throttle.defer(JOB, now) == throttle.defer(JOB, now) == now + 3
        assert woken == []
    assert woken == [("ml", "1")]
    assert throttle.defer(JOB, now) is None


async def test_pods_that_never_get_made_hold_nothing_back_for_long():
    throttle = WriteThrottle(print)
    with throttle.creating_pods():
        assert throttle.defer(JOB, time.time() - 3) is None
        await throttle.wait_while_deferred(time.time() - 3)
        patient = asyncio.create_task(throttle.wait_while_deferred(time.time() + 3600))
        await asyncio.sleep(0.01)
        assert not patient.done()
    await patient


async def test_jobs_past_a_namespaces_share_wait_in_order_and_leave_room_for_others():
    woken = []
    throttle = WriteThrottle(print)
    jobs = [structs.replace(JOB, uid=str(number)) for number in range(35)]
    jobs.append(structs.replace(JOB, namespace="other", uid="35"))
    permits = [PodCreationPermit(throttle, woken.append) for _ in jobs]
    answers = [await permit.try_acquire(job) for permit, job in zip(permits, jobs, strict=True)]
    assert answers == [True] * 32 + [False] * 3 + [True]
    assert woken == [], "a job that was not kept waiting would go round for ever"

    permits[32].release()
    permits[0].release()
    await soon(lambda: woken)
    assert woken == [("ml", "33")]
    assert [await permits[n].try_acquire(jobs[n]) for n in (33, 34, 0)] == [True, False, False]
    for permit in permits:
        permit.release()
