"""A write stands back only while other jobs' pods are being made, and never for long."""

import asyncio
import time
from types import SimpleNamespace

from drawbar.operator.room import Room

JOB = SimpleNamespace(namespace="ml", uid="1")


def test_a_postponed_write_is_woken_once_by_the_lull():
    woken, now = [], time.time()
    room = Room(woken.append)
    assert room.postpone(JOB, now) is None
    with room.hurry():
        with room.hurry():
            assert room.postpone(JOB, now) == room.postpone(JOB, now) == now + 3
        assert woken == []
    assert woken == [("ml", "1")]
    assert room.postpone(JOB, now) is None


async def test_pods_that_never_get_made_hold_nothing_back_for_long():
    room = Room(print)
    with room.hurry():
        assert room.postpone(JOB, time.time() - 3) is None
        await room.give_way(time.time() - 3)
        patient = asyncio.create_task(room.give_way(time.time() + 3600))
        await asyncio.sleep(0.01)
        assert not patient.done()
    await patient
