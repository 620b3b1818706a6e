"""Shows a job on a cluster as it goes: progress, output, and at last the report."""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import time
from collections.abc import AsyncGenerator, Callable

from msgspec import structs

from drawbar.cli.cluster import while_output_is_open
from drawbar.cli.display.progress import Progress, start_up
from drawbar.cli.display.report import for_terminal
from drawbar.cli.errors import CLOSED_PIPE, FAILED
from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.inspection import inspect_job
from drawbar.client.logs.bars import BarFollower
from drawbar.client.logs.merging import Output, Selection, follow_logs, selected_replicas
from drawbar.client.tasks import cancelling
from drawbar.client.watching import JobView, watch_job
from drawbar.common.durations import format_duration
from drawbar.common.text import printable
from drawbar.findings.remedies import for_read_only_code
from drawbar.kube.errors import KubeError
from drawbar.model import code
from drawbar.model.job import Job
from drawbar.model.status import SUCCEEDED
from drawbar.report.job import Report
from drawbar.terminal.output import Terminal
from drawbar.terminal.streams import STDERR, STDOUT, OutputLost

_ERASE_LINE = "\r\x1b[K"
_UNWRAPPED = "\x1b[?7l{}\x1b[?7h"  # wide characters may make a line longer than it seems
_PLAIN_PROGRESS_SECONDS = 5  # between lines, where one cannot be drawn over
_CANNOT_WRITE = re.compile("Read-only file system|Permission denied")
_ELSEWHERE = re.compile(rf"(?<![\w.])(?!{code.FOLDER}\b)/\w")  # an absolute path outside the code


class Screen:
    """A terminal whose last line shows progress."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self.can_redraw = os.isatty(STDERR.descriptor) and os.environ.get("TERM") != "dumb"
        self._drawn = ""
        self._began = time.monotonic()
        self._last_text, self._last_time = "", self._began
        self._progress = self._bar = ""

    def progress(self, text: str) -> None:
        now = time.monotonic()
        if not text:
            self._began = now
        elif self._is_due(text):
            self._terminal.note(f"{text}.")
        self._progress = text and f"drawbar: {text} ({format_duration(int(now - self._began))})"
        self._redraw()

    def bar(self, replica: str, text: str) -> None:
        """Show a replica's progress bar, or with no text remove it. It comes before `progress`."""
        self._bar = text and f"{replica:<{self._terminal.width}} | {text}"
        if text and self._is_due(self._bar):
            self._terminal.write(f"{printable(self._bar)}\n", STDERR)
        self._redraw()

    def _is_due(self, text: str) -> bool:
        """Whether to print the text as a line of its own now."""
        now = time.monotonic()
        is_recent = now - self._last_time < _PLAIN_PROGRESS_SECONDS
        if self.can_redraw or is_recent or text == self._last_text:
            return False
        self._last_text, self._last_time = text, now
        return True

    def _redraw(self) -> None:
        if self.can_redraw:
            width = os.get_terminal_size(STDERR.descriptor).columns or 80
            self._draw(printable(self._bar or self._progress).expandtabs()[: width - 1])

    def _draw(self, line: str) -> None:
        if line != self._drawn:
            self._drawn = line
            self._terminal.write(_ERASE_LINE + (line and _UNWRAPPED.format(line)), STDERR)

    def erase(self) -> None:
        self._progress = self._bar = ""
        self._draw("")

    def note(self, text: str) -> None:
        self._draw("")
        self._terminal.note(text)
        self._redraw()

    async def show(
        self, job: Job, selection: Selection, outputs: AsyncGenerator[Output, None]
    ) -> int:
        """Print replicas' output, and return the number of lines."""
        terminal, count = self._terminal, 0
        terminal.width = max(map(len, selected_replicas(job, selection)), default=0)
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                self._draw("")
                for replica, lines in itertools.groupby(output.lines, lambda line: line.replica):
                    terminal.width = max(terminal.width, len(replica))
                    terminal.show(terminal.prefix(replica, replica), [line.text for line in lines])
                count += len(output.lines)
                for note in output.notes:
                    terminal.note(note)
                self._redraw()
                STDOUT.require_open()
        return count


async def show_progress(
    connection: Connection,
    job: Job,
    screen: Screen,
    *,
    until: str | None = None,
    on_view: Callable[[JobView], None] = lambda _: None,
) -> JobView:
    """Report on the job until it has ended, is gone, or is in the state `until`."""
    progress = Progress(job, time.time())

    async def watch(*, with_pods: bool) -> JobView:
        async with contextlib.aclosing(watch_job(connection, job, with_pods=with_pods)) as views:
            async for view in views:
                status = view.job.status
                if view.is_gone or status.is_finished or (until and status.holds(until)):
                    break
                on_view(view)
                for text in progress.news(view, time.time()):
                    screen.note(text)
                screen.progress(start_up(view, time.time()) if with_pods else "")
        return view

    try:
        return await watch(with_pods=True)
    except NotAllowed:
        return await watch(with_pods=False)
    finally:
        screen.erase()


async def show_live(
    connection: Connection, job: Job, selection: Selection, screen: Screen, *, needs_logs: bool
) -> JobView:
    async def show_logs() -> None:
        try:
            await screen.show(job, selection, follow_logs(connection, job, selection))
        except NotAllowed as error:
            if needs_logs:
                raise
            screen.note(f"Cannot show the output: {error}")

    async def show_bars() -> None:
        try:
            await bars.run()
        except NotAllowed as error:
            if screen.can_redraw:
                screen.note(f"A progress bar will appear only once its line ends: {error}")

    async def show_state() -> JobView:
        async with cancelling([asyncio.create_task(show_bars())]):
            return await show_progress(connection, job, screen, on_view=bars.update)

    bars = BarFollower(connection, selection, screen.bar)
    progress = asyncio.create_task(show_state())
    async with cancelling([progress]):
        await while_output_is_open(show_logs())
        return await while_output_is_open(progress)


async def follow_job(connection: Connection, job: Job, terminal: Terminal) -> int:
    """Show the job until it ends, and return the exit status. This never stops the job."""
    screen = Screen(terminal)
    logs, delete = (connection.suggest(f"{verb} {job.name}") for verb in ("logs -f", "delete"))
    goes_on = f"{job.name} goes on. Follow it with {logs}, or stop it with {delete}."
    try:
        view = await show_live(connection, job, Selection(), screen, needs_logs=False)
    except (asyncio.CancelledError, OutputLost) as error:
        screen.note(f"No longer following. {goes_on}")
        return CLOSED_PIPE if isinstance(error, OutputLost) else 128 + signal.SIGINT
    except KubeError as error:
        raise KubeError(f"{error}. {goes_on}") from error
    return await _show_ending(connection, view, terminal)


async def _show_ending(connection: Connection, view: JobView, terminal: Terminal) -> int:
    """Print the report with its verdict last, nearest the prompt. Returns the exit status."""
    job = view.job
    if not job.status.is_finished:
        terminal.note(f"{job.name} was deleted before it ended.")
        return FAILED
    report = _with_code_remedy(job, await inspect_job(connection, job))
    text = for_terminal(report)
    parts = [text.replicas(), text.failures(), text.last_lines(), text.cause(), text.findings()]
    terminal.write("\n" + "\n".join(filter(None, [*parts, text.progress() + text.verdict()])))
    return 0 if job.status.holds(SUCCEEDED) else FAILED


def _with_code_remedy(job: Job, report: Report) -> Report:
    lines = [report.error] if report.error else report.last_lines
    refusals = [line for line in lines if _CANNOT_WRITE.search(line)]
    is_mounted = (sent := code.code_of(job)) and sent.paths
    if is_mounted and refusals and not _ELSEWHERE.search(refusals[-1]):
        return structs.replace(report, remedy=for_read_only_code(code.FOLDER))
    return report
