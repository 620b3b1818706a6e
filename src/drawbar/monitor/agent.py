"""The process that watches a pod's ranks and talks to the lead. The job does not depend on it."""

from __future__ import annotations

import os
import resource
import selectors
import socket

from . import control, termination
from .config import Config
from .loop import Loop, attempt
from .ranks import Ranks
from .star import Lead, Member

_DESCRIPTORS = 1 << 16
_OWN_DESCRIPTORS = control.CONNECTIONS + 192  # for the hooks, /proc and the rest


def _raise_descriptor_limit() -> int:
    """The limit is this process's own, so the program keeps the one that it was given."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, min(hard, _DESCRIPTORS))
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    except (OSError, ValueError):
        return soft
    return wanted


def _has_ended(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] == b"Z"
    except OSError:
        return True


def main(hooks: int, command: int, parent: int | None) -> None:
    """Run until the command ends. `hooks` is a socket, and so is `parent`, except under Katib."""
    config, loop = Config(os.environ), Loop()
    descriptors = max(8, _raise_descriptor_limit() - _OWN_DESCRIPTORS)
    ranks = Ranks(loop.selector, socket.socket(fileno=hooks))
    is_lead = config.replica == config.lead
    star = Lead(loop, config, ranks, descriptors) if is_lead else Member(loop, config, ranks)
    if parent is not None and config.hold_seconds:
        _obey_orders(loop, config, ranks, star, command, parent)
    else:
        control.Control(loop, config, ranks, star)
        _end_with_command(loop, config, ranks, star, command, parent)
    loop.run()


def _obey_orders(
    loop: Loop, config: Config, ranks: Ranks, star: Lead | Member, command: int, parent: int
) -> None:
    from . import orders, runs  # only a job that restarts in place pays for them

    run, replica = runs.Run(loop, config, ranks, command, parent), config.replica
    if isinstance(star, Lead):
        control.Control(loop, config, ranks, star, orders.LeadOrders(loop, replica, star, run))
    else:
        control.Control(loop, config, ranks, star, orders.MemberOrders(replica, star, run))

    def hear() -> None:
        lines = os.read(parent, 4096).decode().splitlines()
        loop.is_running &= bool(lines)
        for line in lines:
            run.hear(*line.split())
        if run.code is not None or not loop.is_running:
            star.say_last()

    loop.selector.register(parent, selectors.EVENT_READ, hear)


def _end_with_command(
    loop: Loop, config: Config, ranks: Ranks, star: Lead | Member, command: int, parent: int | None
) -> None:
    def end(word: bytes) -> None:
        """`word` is `exit CODE`, or empty if the code is not known."""
        loop.is_running = False
        uncaught = ranks.uncaught()
        if word:
            attempt(lambda: termination.write(config.message_path, int(word.split()[1]), uncaught))
        star.say_last()

    if parent is None:
        loop.every(1, lambda: end(b"") if _has_ended(command) else None)
    else:
        loop.selector.register(parent, selectors.EVENT_READ, lambda: end(os.read(parent, 64)))
