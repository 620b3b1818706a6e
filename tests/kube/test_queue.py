import asyncio
import random
import time

from drawbar.kube.queue import WorkQueue
from tests.support.waiting import soon


async def test_keys_wait_once_and_in_order():
    queue = WorkQueue()
    for key in "abacb":
        queue.add(key)
    assert queue.depth == 3
    assert [await queue.get() for _ in range(3)] == ["a", "b", "c"]
    assert queue.depth == 0


async def test_a_key_added_while_busy_goes_to_the_back_when_done():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    queue.add("a")
    queue.add("b")
    queue.done("a")
    assert [await queue.get(), await queue.get()] == ["b", "a"]


async def test_no_key_is_shared_by_workers_and_no_change_is_missed():
    queue, rng = WorkQueue(), random.Random(7)
    latest, handled, busy, shared = {}, {}, set(), []

    async def handle(key):
        if key in busy:
            shared.append(key)
        busy.add(key)
        version = latest[key]
        for _ in range(rng.randint(0, 9)):
            await asyncio.sleep(0)
        handled[key] = version
        busy.discard(key)

    running = asyncio.create_task(queue.run(handle, workers=4))
    for version in range(2000):
        key = rng.randrange(6)
        latest[key] = version
        queue.add(key)
        await asyncio.sleep(0)
    await soon(lambda: handled == latest)
    queue.close()
    await running
    assert not shared


async def test_the_earliest_timer_wins_and_a_forgotten_one_never_fires():
    queue = WorkQueue()
    queue.add_after("forgotten", 0.001)
    queue.forget("forgotten")
    for seconds in (3600, 0.01, 3600):
        queue.add_after("a", seconds)
    assert queue.depth == 0
    assert await asyncio.wait_for(queue.get(), 30) == "a"


async def test_backoff_doubles_for_each_key_up_to_a_limit():
    queue = WorkQueue(first_backoff=10, longest_backoff=50)
    pauses = [queue.retry("a") for _ in range(2000)]
    for pause, full in zip([*pauses[:4], pauses[-1]], [10, 20, 40, 50, 50], strict=True):
        assert 0.8 * full <= pause <= full
    assert queue.retry("b") <= 10
    queue.reset_backoff("a")
    assert queue.retry("a") <= 10


async def test_a_failing_key_is_retried_and_harms_no_other():
    queue, calls = WorkQueue(first_backoff=0.001), []

    async def handle(key):
        calls.append(key)
        if key == "bad" and calls.count(key) < 3:
            raise RuntimeError(key)
        if key == "bad":
            queue.close()

    queue.add("bad")
    queue.add("good")
    await queue.run(handle, workers=1)
    assert sorted(calls) == ["bad", "bad", "bad", "good"]


async def test_closing_finishes_work_in_hand_and_starts_no_more():
    queue, finished, go_on = WorkQueue(), [], asyncio.Event()

    async def handle(key):
        await go_on.wait()
        finished.append(key)

    for key in "abc":
        queue.add(key)
    running = asyncio.create_task(queue.run(handle, workers=2))
    await soon(lambda: queue.depth == 1 and queue.oldest_busy_seconds > 0.02)
    queue.close()
    go_on.set()
    await running
    assert finished == ["a", "b"]
    assert queue.oldest_busy_seconds == 0


async def test_busy_workers_let_other_tasks_run_between_them():
    """Or a Lease's renewal, which takes several turns of the loop, would come too late."""
    queue, handled, turns = WorkQueue(), [], 0

    async def compute(key):
        time.sleep(0.06)
        handled.append(turns)

    for key in range(8):
        queue.add(key)
    running = asyncio.create_task(queue.run(compute, 8))
    while len(handled) < 8:
        turns += 1
        await asyncio.sleep(0)
    queue.close()
    await running
    assert len(set(handled)) == 8
