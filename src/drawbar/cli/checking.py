"""What `drawbar check` looks for beyond what every command refuses, and its report."""

import json
from collections.abc import Iterator, Sequence

from msgspec import Struct

from drawbar.cli.errors import FAILED, UNUSABLE
from drawbar.cli.inputs import UnreadableFile, describe, load, no_job_in
from drawbar.frameworks.traps import traps
from drawbar.jobs.contents import FoundJob, in_order
from drawbar.jobs.documents import Message
from drawbar.jobs.kind import Manifest
from drawbar.jobs.settings import Settings, read_settings
from drawbar.jobs.text import counted
from drawbar.jobs.traps import refusals, surprises

_WHOLE_FILE = 0  # in place of a line


class _Checked(Struct, frozen=True):
    name: str
    jobs: list[FoundJob]
    messages: list[Message]


def check_files(paths: Sequence[str], *, as_json: bool) -> int:
    """Print the report, and return the exit status."""
    files = [_check_file(path) for path in paths]
    if not any(file.jobs or file.messages for file in files):
        where = "this file" if len(files) == 1 else "any of the files"
        files[0].messages.append(Message(_WHOLE_FILE, no_job_in(where)))
    messages = [(file.name, message) for file in files for message in file.messages]
    errors = sum(message.is_error for _, message in messages)
    if as_json:
        jobs = [_job_entry(file.name, found) for file in files for found in file.jobs]
        problems = [_problem_entry(name, message) for name, message in messages]
        print(json.dumps({"ok": not errors, "jobs": jobs, "problems": problems}, indent=2))
    else:
        for name, message in messages:
            print(describe(name, message))
        print(_summary(sum(len(file.jobs) for file in files), errors, len(messages) - errors))
    if any(message.line == _WHOLE_FILE for _, message in messages):
        return UNUSABLE
    return FAILED if errors else 0


def _check_file(path: str) -> _Checked:
    try:
        loaded = load(path)
    except UnreadableFile as error:
        return _Checked(path, [], [Message(_WHOLE_FILE, error.reason)])
    jobs = loaded.contents.jobs
    further = (message for found in jobs for message in _further_messages(found))
    return _Checked(loaded.name, jobs, in_order([*loaded.contents.messages, *further]))


def _further_messages(found: FoundJob) -> Iterator[Message]:
    job = found.job
    yield from map(found.message, read_settings(job.annotations, Settings())[1])
    # With a faulty field left out, these would judge a job that nobody wrote.
    if not job.problems:
        yield from map(found.message, refusals(job))
        yield from (found.message(p, is_error=False) for p in (*surprises(job), *traps(job)))


def _summary(jobs: int, errors: int, warnings: int) -> str:
    found = [counted(n, noun) for n, noun in ((errors, "error"), (warnings, "warning")) if n]
    return f"Checked {counted(jobs, 'job')}: {' and '.join(found) or 'no problems'}."


def _job_entry(name: str, found: FoundJob) -> Manifest:
    return {"file": name, "line": found.node.line, "kind": found.job.kind.name, "name": found.name}


def _problem_entry(name: str, message: Message) -> Manifest:
    return {
        "file": name,
        "line": message.line or None,
        "severity": "error" if message.is_error else "warning",
        "path": message.path,
        "message": message.text,
    }
