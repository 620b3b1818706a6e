"""Joins this process's standard streams, or its terminal, to a command in a replica."""

import asyncio
import concurrent.futures
import contextlib
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import AsyncIterator, Sequence

from drawbar.cli.cluster import while_output_is_open
from drawbar.cli.errors import stop
from drawbar.cli.replicas import chosen_replicas
from drawbar.client.connection import Connection
from drawbar.client.containers import execute, name_of, running_container
from drawbar.client.jobs import find_job
from drawbar.client.tasks import cancelling
from drawbar.kube import process as channels
from drawbar.kube.errors import KubeError
from drawbar.kube.process import NoProgram, NotStarted, Process
from drawbar.model.code import with_command
from drawbar.terminal.streams import STDERR, STDOUT

_STDIN = 0
_CHUNK_BYTES = 32_768
_CANNOT_RUN, _NOT_FOUND = 126, 127  # as a shell exits
_SHELL = ("sh", "-c", "command -v bash > /dev/null && exec bash; exec sh")


async def run_in_replica(
    connection: Connection,
    name: str,
    given_replica: str | None,
    given_container: str | None,
    command: Sequence[str],
) -> int:
    """Return the command's exit status."""
    job = await find_job(connection, name)
    replica = chosen_replicas(connection, job, given_replica)[0]
    container = await running_container(connection, job, replica, given_container)
    # Reading a terminal from the background, as after `&`, would stop this process.
    has_input = not os.isatty(_STDIN) or _is_in_foreground()
    has_terminal = has_input and all(map(os.isatty, (_STDIN, STDOUT.descriptor)))
    words, where = command or _SHELL, name_of(job, replica)
    role = job.role(replica.role)
    whole = with_command(role.trainer, words) if container.name == role.container else words
    try:
        async with (
            execute(connection, container, whole, stdin=has_input, tty=has_terminal) as process,
            _raw_terminal(process) if has_terminal else contextlib.nullcontext(),
        ):
            if has_input:
                _send_input(process, ends_input=not has_terminal)
            await while_output_is_open(_show_output(process))
    except NoProgram:
        remedy = "check the name" if command else "name a program of its image after --"
        if " " in words[0]:
            remedy = "give its words unquoted, or after `sh -c`"
        stop(f"{where} has no program {words[0]!r}; {remedy}", _NOT_FOUND)
    except NotStarted as error:
        stop(f"cannot run {words[0]} in {where}: {error}", _CANNOT_RUN)
    return process.exit_code


async def _show_output(process: Process) -> None:
    async for channel, data in process.output():
        (STDOUT if channel == channels.STDOUT else STDERR).write(data)
        STDOUT.require_open()


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return True  # it is not the controlling terminal, so reading it stops nothing


def _send_input(process: Process, *, ends_input: bool) -> None:
    """Read in a thread, as the event loop cannot wait for a file. It ends with this process."""
    loop = asyncio.get_running_loop()

    async def send(data: bytes) -> None:
        if data:
            await process.write(data)
        elif ends_input:
            await process.close_input()

    def read() -> bytes:
        try:
            select.select([_STDIN], [], [])  # another program may have left it non-blocking
            return os.read(_STDIN, _CHUNK_BYTES)
        except OSError:
            return b""

    def work() -> None:
        with contextlib.suppress(KubeError, RuntimeError, concurrent.futures.CancelledError):
            while True:
                data = read()
                if loop.is_closed():
                    return
                asyncio.run_coroutine_threadsafe(send(data), loop).result()
                if not data:
                    return

    threading.Thread(target=work, daemon=True).start()


@contextlib.asynccontextmanager
async def _raw_terminal(process: Process) -> AsyncIterator[None]:
    """Pass every key on, Ctrl-C included, and keep the other terminal as large as this one."""
    loop, resized = asyncio.get_running_loop(), asyncio.Event()

    async def follow_size() -> None:
        while True:
            await process.resize(*os.get_terminal_size(STDOUT.descriptor))
            await resized.wait()
            resized.clear()

    saved = termios.tcgetattr(_STDIN)
    loop.add_signal_handler(signal.SIGWINCH, resized.set)
    try:
        tty.setraw(_STDIN, termios.TCSANOW)  # keeps what was typed ahead
        async with cancelling([asyncio.create_task(follow_size())]):
            yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has gone
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)
