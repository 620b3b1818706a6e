"""What `drawbar check` looks for beyond what every command refuses, and its report."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from drawbar.checks.results import Level, Result, Unknown, level_name, tally, unchecked
from drawbar.cli.cluster import on_cluster
from drawbar.cli.errors import FAILED, UNUSABLE
from drawbar.cli.inputs import UnreadableFile, describe, load, no_job_in
from drawbar.frameworks.traps import traps
from drawbar.jobs.contents import FoundJob, in_order
from drawbar.jobs.documents import Message
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job, Problem, Role
from drawbar.jobs.settings import Settings, read_settings
from drawbar.jobs.text import counted
from drawbar.jobs.traps import refusals, surprises

if TYPE_CHECKING:
    from drawbar.remote.connection import Connection

_WHOLE_FILE = 0  # in place of a line


class Target(NamedTuple):
    kubeconfig: str | None
    context: str | None
    namespace: str | None


class _Line(Struct, frozen=True):
    message: Message
    level: Level
    check: str = "manifest"


class _Checked(Struct, frozen=True):
    name: str
    lines: list[_Line]
    jobs: list[FoundJob] = []
    others: list[Manifest] = []


def check_files(paths: Sequence[str], target: Target | None, *, as_json: bool) -> int:
    """Print the report, and return the exit status."""
    files = [_check_file(path) for path in paths]
    jobs, where = sum(len(file.jobs) for file in files), ""
    if not (jobs or any(file.lines for file in files)):
        text = no_job_in("this file" if len(files) == 1 else "any of the files")
        files[0].lines.append(_Line(Message(_WHOLE_FILE, text), "error"))
    if target and jobs:
        where = on_cluster(lambda link: _try_on_cluster(link, files, target), *target)
    lines = [
        (file.name, line)
        for file in files
        for line in sorted(file.lines, key=lambda each: each.message.line)
    ]
    levels = [line.level for _, line in lines]
    if as_json:
        report = {
            "ok": "error" not in levels,
            "jobs": [_job_entry(file.name, found) for file in files for found in file.jobs],
            "problems": [_problem_entry(name, line) for name, line in lines],
        }
        print(json.dumps(report, indent=2))
    else:
        for name, line in lines:
            print(describe(name, line.message, level_name(line.level)))
        print(f"Checked {counted(jobs, 'job')}{where}: {tally(levels)}.")
    if any(line.message.line == _WHOLE_FILE for _, line in lines):
        return UNUSABLE
    return FAILED if "error" in levels else 0


def _check_file(path: str) -> _Checked:
    try:
        loaded = load(path)
    except UnreadableFile as error:
        return _Checked(path, [_Line(Message(_WHOLE_FILE, error.reason), "error")])
    jobs = loaded.contents.jobs
    further = (message for found in jobs for message in _further_messages(found))
    messages = in_order([*loaded.contents.messages, *further])
    lines = [_Line(message, "error" if message.is_error else "warning") for message in messages]
    return _Checked(loaded.name, lines, jobs, loaded.contents.others)


def _further_messages(found: FoundJob) -> Iterator[Message]:
    job = found.job
    yield from map(found.message, read_settings(job.annotations, Settings())[1])
    # With a faulty field left out, these would judge a template or a job that nobody wrote.
    yield from map(found.message, refusals(structs.replace(job, roles=_with_sound_templates(job))))
    if not job.problems:
        yield from (found.message(p, is_error=False) for p in (*surprises(job), *traps(job)))


def _with_sound_templates(job: Job) -> tuple[Role, ...]:
    def is_sound(role: Role) -> bool:
        template = f"{role.path}.template"
        return not any(p.path.startswith(template) or p.path == role.path for p in job.problems)

    # What is wrong with a runtime's template is reported under another path.
    return () if job.problems and job.runtime_ref else tuple(filter(is_sound, job.roles))


async def _try_on_cluster(connection: "Connection", files: list[_Checked], target: Target) -> str:
    """Adds to each file's lines, and returns the summary's words for the cluster."""
    from drawbar.remote.preflight import Preflight
    from drawbar.remote.reading import require_login

    await require_login(connection.client)
    preflight = Preflight(connection, [each for file in files for each in file.others])
    for file in files:
        has_errors = any(line.level == "error" for line in file.lines)
        for found in file.jobs:
            if has_errors:
                why = Unknown("mend the errors in this file first")
                results = [unchecked("admission", "the job on the cluster", why)]
            elif not (results := _other_namespace(found, target.namespace)):
                job, results = await preflight.check(found.job, found.manifest)
                found = structs.replace(found, job=job)
            for result in results:
                message = found.message(Problem(result.path, result.text))
                file.lines.append(_Line(message, result.level, result.check))
    return f" with {connection.client.cluster.origin}"


def _other_namespace(found: FoundJob, asked: str | None) -> list[Result]:
    """kubectl refuses this too."""
    written = found.manifest["metadata"].get("namespace")
    if not (written and asked) or written == asked:
        return []
    message = f"is {written}, and --namespace is {asked}"
    return [Result("namespace", "error", message, "leave one out", "metadata.namespace")]


def _job_entry(name: str, found: FoundJob) -> Manifest:
    return {"file": name, "line": found.node.line, "kind": found.job.kind.name, "name": found.name}


def _problem_entry(name: str, line: _Line) -> Manifest:
    return {
        "file": name,
        "line": line.message.line or None,
        "severity": line.level,
        "check": line.check,
        "path": line.message.path,
        "message": line.message.text,
    }
