"""What a local run says as the job goes on, and the remedies that its output suggests."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from drawbar.findings import remedies
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import describe
from drawbar.model.status import Status
from drawbar.report.job import Report
from drawbar.report.monitor import MOVED_ON, has_moved_on, live_findings
from drawbar.report.progress import progress_note

LOCAL = remedies.Context(audience="local")
_ROUTINE = (Reason.BackingOff.name, Reason.WaitingAtGate.name)
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_PATH = re.compile(
    r"No such file or directory|can't cd to|cannot open|: not found|Permission denied"
)
_TOP_FOLDER = re.compile(r"(?<![\w./~-])/[\w.-]{1,60}(?![\w.-])")


def news(before: Status, after: Status) -> Iterator[str]:
    """Describe what changed in a running job. Its end is left to the report."""
    if after.is_finished:
        return
    for failure in after.failures:
        if failure not in before.failures:
            yield describe(failure)
    if (attempt := after.attempt or 0) > (before.attempt or 0):
        where = " in place" if after.generation_of(attempt) < attempt else ""
        yield f"Restarting all replicas{where}, as attempt {attempt}."
    known = {*_ROUTINE, *(f.reason for f in before.findings), *(f.reason for f in after.failures)}
    live = {finding.reason for finding in live_findings(after)}
    known -= live - {finding.reason for finding in live_findings(before)}
    for finding in after.findings:
        if finding.reason not in known:
            name = f"{finding.reason}: " if finding.reason in live else ""
            yield f"{name}{finding.message} {remedies.remedy_for_reader(finding, LOCAL)}".strip()
    if has_moved_on(before, after):
        yield MOVED_ON
    if note := progress_note(before, after):
        yield note


def with_output_remedy(report: Report, python: Path) -> Report:
    """Prefer a remedy for a module or folder that the image has and this machine lacks."""
    remedy = next(filter(None, (_remedy(line, python) for line in report.last_lines[-5:])), None)
    return structs.replace(report, remedy=remedy or report.remedy)


def _remedy(line: str, python: Path) -> str | None:
    if match := _NO_MODULE.search(line):
        return remedies.for_missing_module(str(python), match[1])
    if _NO_PATH.search(line):
        for folder in _TOP_FOLDER.findall(line):
            if not Path(folder).exists():
                return remedies.for_missing_folder(folder)
    return None
