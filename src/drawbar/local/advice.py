"""Remedies for failures that come of running outside the image, where the usual ones mislead."""

import re
from pathlib import Path

from msgspec import structs

from drawbar.findings.report import Report

_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_COMMAND = re.compile(r"([\w.+-]+): (?:command )?not found")
_NO_PATH = re.compile(r"No such file or directory|can't cd to|cannot open|Permission denied")
_TOP_FOLDER = re.compile(r"(?<![\w./~-])/[\w.-]+")


def with_local_remedy(report: Report, python: Path) -> Report:
    remedy = next(filter(None, (_remedy(line, python) for line in report.last_lines[-5:])), None)
    if not remedy:
        return report
    findings = tuple(finding for finding in report.findings if finding.remedy != report.remedy)
    return structs.replace(report, remedy=remedy, findings=findings)


def _remedy(line: str, python: Path) -> str | None:
    if match := _NO_MODULE.search(line):
        return (
            f"{python} cannot import {match[1]}. Install it there, or choose the environment "
            "that has it with --python PATH."
        )
    if _NO_PATH.search(line) or _NO_COMMAND.search(line):
        for folder in _TOP_FOLDER.findall(line):
            if not Path(folder).exists():
                return (
                    f"{folder} is not on this machine, and the image is not used. Say where it is "
                    f"with --map {folder}=DIR, which applies to the command, its arguments and env."
                )
    if match := _NO_COMMAND.search(line):
        return f"The image is not used. Install {match[1]} here, or run another with -- COMMAND."
    return None
