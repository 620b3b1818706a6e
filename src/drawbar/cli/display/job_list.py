"""What `drawbar list` prints: a table or objects, once or after each change."""

import contextlib
import json
import shlex
import sys
import time
from collections.abc import Sequence

from drawbar.cli.choose_jobs import reading_selector
from drawbar.cli.cluster import while_output_is_open
from drawbar.cli.errors import warn
from drawbar.client.connection import Connection
from drawbar.client.watching import JobList, list_jobs, watch_jobs
from drawbar.common.durations import format_duration
from drawbar.common.text import listed, printable
from drawbar.manifests.printing import print_objects
from drawbar.model.arguments import arguments_of
from drawbar.model.job import Job
from drawbar.model.progress import done_text, left_text, loss_of
from drawbar.model.resources import gpu_count, pod_amounts

_PROGRESS = ("PROGRESS", "LEFT", "LOSS")  # shown once a job has reported any
_HEAD = (
    "NAMESPACE",
    "NAME",
    "KIND",
    "STATE",
    "READY",
    "RESTARTS",
    "GPUS",
    "AGE",
    *_PROGRESS,
    "REASON",
    "ARGUMENTS",
)
# A watch leaves room for the rows to come.
_WATCH_WIDTHS = (
    0,
    0,
    0,
    len("Restarting"),
    len("10/10"),
    0,
    0,
    len("59m59s"),
    0,
    len("23h59m"),
    len("0.001234"),
    0,
    0,
)


async def show_jobs(
    connection: Connection,
    output: str,
    selector: str | None,
    *,
    all_namespaces: bool,
    is_watch: bool,
) -> None:
    table = _Table(all_namespaces, is_watch=is_watch, is_wide=output == "wide")
    is_table = output in ("text", "wide")

    def show(listing: JobList) -> None:
        if is_table:
            table.print(listing)
        else:
            _print_objects(listing, output, is_watch=is_watch)
        sys.stdout.flush()

    async def show_first(listing: JobList) -> None:
        if not (listing.jobs or all_namespaces):
            await connection.require_namespace()
        if listing.hidden:
            warn(f"you may not list {listed([kind.plural for kind in listing.hidden], 8)}")
        if is_table and not listing.jobs:
            where = "any namespace" if all_namespaces else f"namespace {connection.namespace}"
            print(f"No jobs in {where}{f' match {selector}' if selector else ''}.", file=sys.stderr)
        show(listing)

    async def watch() -> None:
        listings = watch_jobs(connection, all_namespaces=all_namespaces, selector=selector)
        async with contextlib.aclosing(listings):
            await show_first(await anext(listings))
            was_stale = False
            async for listing in listings:
                if listing.stale and not was_stale:
                    warn(f"the list is out of date until the cluster is back: {listing.stale}")
                was_stale = bool(listing.stale)
                show(listing)

    with reading_selector(selector):
        if is_watch:
            await while_output_is_open(watch())
        else:
            listing = await list_jobs(connection, all_namespaces=all_namespaces, selector=selector)
            await show_first(listing)


def _print_objects(listing: JobList, output: str, *, is_watch: bool) -> None:
    if output == "name":
        for each in listing.changed:
            print(f"{each.job.kind.singular}/{each.job.name}")
        return
    objects = [json.loads(each.body) for each in (*listing.changed, *listing.removed)]
    for each in objects:
        each["metadata"].pop("managedFields", None)
    if not is_watch:
        whole = [{"apiVersion": "v1", "kind": "List", "items": objects}]
        print_objects(objects if output == "json" else whole, output)
        return
    for number, each in enumerate(objects):
        event = {"type": "CHANGED" if number < len(listing.changed) else "DELETED", "object": each}
        print(json.dumps(event) if output == "json" else "---")
        if output == "yaml":
            print_objects([event])


class _Table:
    """Prints a job's row again only when more than its age has changed."""

    def __init__(self, has_namespaces: bool, *, is_watch: bool, is_wide: bool) -> None:
        self._hidden = {*_PROGRESS, *(() if has_namespaces else ["NAMESPACE"])}
        self._hidden |= set() if is_wide else {"ARGUMENTS"}
        self._settled = len(_HEAD) - (1 if is_wide else 2)  # the columns before the last shown
        self._widths = list(_WATCH_WIDTHS) if is_watch else [0] * len(_HEAD)
        self._shown: dict[str, Sequence[str]] = {}
        self._has_head = False

    def print(self, listing: JobList) -> None:
        rows = []
        for job in (each.job for each in listing.removed):
            self._shown.pop(job.uid, None)
            rows.append(_row(job, time.time(), is_gone=True))
        for job in (each.job for each in listing.changed):
            if (ageless := _row(job, job.created)) != self._shown.get(job.uid):
                self._shown[job.uid] = ageless
                rows.append(_row(job, time.time()))
            if job.status.progress and self._hidden.issuperset(_PROGRESS):
                self._hidden, self._has_head = self._hidden - {*_PROGRESS}, False
        if not rows:
            return
        columns = zip(self._widths, _HEAD, *rows, strict=True)
        widths = [max(width, *map(len, cells)) for width, *cells in columns]
        if widths[: self._settled] != self._widths[: self._settled] or not self._has_head:
            rows.insert(0, _HEAD)
        self._widths, self._has_head = widths, True
        for row in rows:
            cells = zip(_HEAD, row, widths, strict=True)
            shown = (cell.ljust(width) for title, cell, width in cells if title not in self._hidden)
            print("   ".join(shown).rstrip())


def _progress_cells(job: Job) -> tuple[str, str, str]:
    if not (progress := job.status.progress):
        return "", "", ""
    left = left_text(progress)
    where = " in it" if left and progress.in_epoch else ""
    return done_text(progress), left + where, loss_of(progress.metrics)


def _row(job: Job, now: float, *, is_gone: bool = False) -> Sequence[str]:
    status = job.status
    gpus = sum(role.replicas * gpu_count(pod_amounts(role.pod_spec)) for role in job.roles)
    state = "Deleted" if is_gone else "Deleting" if job.deleting else status.state or "New"
    cells = (
        job.namespace,
        job.name,
        job.kind.name,
        state,
        status.ready or "-",
        str(status.restarts or 0),
        str(gpus or "-"),
        format_duration(max(0, int(now - job.created))),
        *(cell or "-" for cell in _progress_cells(job)),
        "" if is_gone else status.reason,
        shlex.join(arguments_of(job)),
    )
    return tuple(" ".join(printable(cell).split()) for cell in cells)
