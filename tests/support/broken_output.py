"""Runs `drawbar` with a standard stream that cannot be written."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.operator import DRAWBAR

FULL, PIPE, CLOSED = "full disk", "closed pipe", "closed descriptor"
_NO_DEVICE = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
FAULTS = [pytest.param(FULL, marks=_NO_DEVICE), PIPE, CLOSED]
_CAUSES = {FULL: "No space left on device", CLOSED: "it is closed"}


def with_faults(*commands):
    """Every pair. `make test` gives each command one fault, and leaves the rest to `test-long`."""
    return [
        pytest.param(
            command,
            fault,
            marks=[_NO_DEVICE] * (fault == FULL) + [pytest.mark.long] * (turn != number % 3),
        )
        for number, command in enumerate(commands)
        for turn, fault in enumerate((FULL, PIPE, CLOSED))
    ]


def run_broken(fault, descriptor, *args, **options):
    source, sink = os.pipe()
    os.close(source)
    target = {FULL: "/dev/full", PIPE: "&0", CLOSED: "&-"}[fault]
    command = ["sh", "-c", f'exec "$@" {descriptor}>{target} </dev/null', "sh", *DRAWBAR, *args]
    try:
        return subprocess.run(
            command, stdin=sink, capture_output=True, text=True, timeout=60, **options
        )
    finally:
        os.close(sink)


def assert_lost_output(fault, done):
    assert all(
        line.startswith("drawbar: ") or "Ctrl-C" in line for line in done.stderr.splitlines()
    )
    told = [line for line in done.stderr.splitlines() if "standard output" in line]
    if fault == PIPE:
        assert (done.returncode, told) == (141, [])
    else:
        line = f"drawbar: cannot write to standard output: {_CAUSES[fault]}"
        assert (done.returncode, told) == (2, [line])
