"""A `Report` as text for a terminal. It does without Rich, which is slow to import."""

import shlex
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime

from drawbar.cli.display.goodput import goodput_paragraphs
from drawbar.common.durations import format_duration
from drawbar.common.text import printable
from drawbar.findings.collector import unnamed_pods
from drawbar.findings.logs import error_line
from drawbar.model.status import FAILED, SUCCEEDED, Finding
from drawbar.report.job import Report, headline
from drawbar.report.progress import progress_sentences
from drawbar.report.replicas import ReplicaRow
from drawbar.terminal.output import has_colour

_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "1;31", "1;32", "1;33"
_MOST_ROWS = 24
_HEALTHY = ("Running", "Succeeded", "Stopped", "Waiting")
_LABEL_WIDTH = 9


class ReportText:
    """Each part ends in a newline or is empty. Whatever came from a job is made printable."""

    def __init__(
        self, report: Report, *, width: int = 100, colour: bool = False, now: float | None = None
    ) -> None:
        """With `now`, it also says how long things have been as they are."""
        self._now = now
        self._report = report
        self._width = max(40, width)
        self._colour = colour

    def __str__(self) -> str:
        told = [self.verdict(), self.progress(), self.cause(), self.last_lines(), self.findings()]
        unread = "".join(self.paragraph("Note", gap) for gap in self._report.unread)
        tables = [self.replicas(), self.failures(), self.kept_logs()]
        arguments = self.paragraph("Args", shlex.join(self._report.arguments))
        return "\n".join(filter(None, [*told, *tables, arguments + self.goodput(), unread]))

    def progress(self) -> str:
        progress = self._report.progress
        return self.paragraph(
            "Reached", progress_sentences(progress, self._now) if progress else ""
        )

    def goodput(self) -> str:
        paragraphs = goodput_paragraphs(self._report.goodput)
        return "".join(self.paragraph(label, text) for label, text in paragraphs.items())

    def verdict(self) -> str:
        report = self._report
        style = {SUCCEEDED: _GREEN, FAILED: _RED}.get(
            report.state, _YELLOW if report.cause else _BOLD
        )
        return self._styled(_line(report.verdict), style) + "\n"

    def cause(self) -> str:
        report = self._report
        scope = self._scope(report.cause_finding)
        parts = {"Cause": report.cause, **scope, "Remedy": report.remedy}
        return "".join(self.paragraph(label, text) for label, text in parts.items())

    def _scope(self, finding: Finding | None) -> dict[str, str]:
        """Which pods, unless the message says so, and since when."""
        scope = {"Pods": unnamed_pods(finding) if finding else ""}
        if finding and finding.since and self._now:
            scope["Since"] = f"{_clock(finding.since)} ({self._age(finding.since)} ago)"
        return scope

    def _age(self, time: datetime) -> str:
        return format_duration(max(0, int((self._now or 0) - time.timestamp())))

    def last_lines(self) -> str:
        title = self._styled(f"Last lines of {_line(self._report.culprit)}:", _BOLD)
        lines = "".join(f"  {_line(line)}\n" for line in self._report.last_lines)
        return lines and f"{title}\n{lines}"

    def findings(self) -> str:
        """All but the one that is the cause."""
        report = self._report
        return "\n".join(
            self.paragraph("Also" if report.cause else "Note", finding.message)
            + self.paragraph("", pods and f"This concerns {pods}.")
            + self.paragraph("", finding.remedy)
            for finding in report.findings
            if finding is not report.cause_finding
            for pods in [unnamed_pods(finding)]
        )

    def replicas(self, *, nodes: bool = True) -> str:
        rows = list(self._report.replicas)
        telling = sorted(rows, key=lambda r: (r.pod != self._report.culprit, r.state in _HEALTHY))
        shown = {row.pod for row in telling[:_MOST_ROWS]}
        cells = [_cells(row, nodes, self._quiet(row)) for row in rows if row.pod in shown]
        has_events = any(row.event and not row.last_line for row in rows)
        last = "LAST OUTPUT OR EVENT" if has_events else "LAST OUTPUT"
        head = ("REPLICA", "STATE", "EXIT", "RESTARTS", "NODE", "QUIET", last)
        more = f"and {len(rows) - len(shown)} more\n" if len(rows) > len(shown) else ""
        return "".join(self._table(head, cells)) + more

    def _quiet(self, row: ReplicaRow) -> str:
        is_known = self._now and row.state == "Running"
        return self._age(row.last_output_time) if is_known and row.last_output_time else ""

    def failures(self) -> str:
        """Left out where the only failure is the one that the verdict names."""
        report = self._report
        cause = report.cause_finding
        only = report.failures[0] if len(report.failures) == 1 else None
        is_timeout = only and not only.pod and cause and cause.reason == only.reason
        if only and (report.state == FAILED or is_timeout):
            return ""
        rows = [
            (str(f.attempt), _clock(f.time), headline(f), f.message or error_line(f.output))
            for f in report.failures
        ]
        return "".join(self._table(("ATTEMPT", "TIME", "FAILURE", "DETAIL"), rows))

    def kept_logs(self) -> str:
        kept = self._report.kept_logs
        rows = [(str(each.attempt), each.pod, each.summary) for each in kept]
        table = "".join(self._table(("ATTEMPT", "KEPT LOG OF", "ERROR OR LAST OUTPUT"), rows))
        return table + self.paragraph("Logs", kept[-1].command) if kept else ""

    def paragraph(self, label: str, text: str) -> str:
        if not text:
            return ""
        lines = textwrap.wrap(
            printable(text),
            self._width - _LABEL_WIDTH,
            break_long_words=False,  # a path or a flag must stay fit to copy
            break_on_hyphens=False,
        )
        lead = self._styled(f"{label and f'{label}:':<{_LABEL_WIDTH}}", _BOLD)
        return lead + f"\n{' ' * _LABEL_WIDTH}".join(lines) + "\n"

    def _table(self, head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
        """Empty columns are left out, and the last is cut to fit."""
        filled = (column for column in zip(head, *rows, strict=True) if any(column[1:]))
        columns = [list(map(_line, column)) for column in filled]
        widths = [max(map(len, column)) for column in columns]
        room = max(30, self._width - sum(widths[:-1]) - 2 * len(widths[:-1]))
        for number, (*cells, last) in enumerate(zip(*columns, strict=True)):
            padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False)]
            line = "  ".join([*padded, last if len(last) <= room else f"{last[: room - 3]}..."])
            yield self._styled(line.rstrip(), "" if number else _DIM) + "\n"

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style else text


def for_terminal(report: Report, now: float | None = None) -> ReportText:
    """Fit the report to the width and colours of standard output."""
    width = shutil.get_terminal_size((100, 24)).columns
    return ReportText(report, width=width, colour=has_colour(1), now=now)


def _clock(time: datetime) -> str:
    return time.astimezone().strftime("%b %d %H:%M:%S")


def _cells(row: ReplicaRow, nodes: bool, quiet: str) -> tuple[str, ...]:
    return (
        row.pod,
        row.state,
        "" if row.exit_code is None else str(row.exit_code),
        str(row.restarts or ""),
        row.node if nodes else "",
        quiet,
        row.last_line or row.event,
    )


def _line(text: str) -> str:
    return printable(text).replace("\n", " ").expandtabs(4)
