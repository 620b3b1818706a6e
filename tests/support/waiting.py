"""Waiting for something to become true, instead of sleeping and hoping."""

import asyncio
import inspect
import time


def eventually(fn, timeout=30.0, *, interval=0.05):
    """Call `fn` until it returns something true, and return that.

    A failed assertion, or a key that is not there yet, counts as "not yet". The last one is
    the cause of the error raised at the time-out.
    """
    deadline = time.monotonic() + timeout
    while True:
        value = cause = None
        try:
            if value := fn():
                return value
        except (AssertionError, LookupError) as error:
            cause = error
        if time.monotonic() > deadline:
            raise _timed_out(fn, timeout, cause or value) from cause
        # Polling takes CPU from what is awaited, so a long wait looks less often.
        waited = time.monotonic() - (deadline - timeout)
        time.sleep(max(interval, min(waited / 8, 1)))


async def soon(fn, timeout=30.0, *, interval=0.01):
    """`eventually` for async tests: the event loop keeps running, and `fn` may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = cause = None
        try:
            value = fn()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
        except (AssertionError, LookupError) as error:
            cause = error
        if time.monotonic() > deadline:
            raise _timed_out(fn, timeout, cause or value) from cause
        await asyncio.sleep(interval)


def _timed_out(fn, timeout, last):
    name = getattr(fn, "__name__", repr(fn))
    return AssertionError(f"{name} was not true within {timeout:g} s; last result: {last!r}")
