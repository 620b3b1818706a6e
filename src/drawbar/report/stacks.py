"""Every rank's stack, as `drawbar stacks` shows it. Its JSON is a public format."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from drawbar.findings.hangs import with_direct
from drawbar.findings.stacks import Shown, describe
from drawbar.lifecycle.state.members import members_of
from drawbar.model import monitor
from drawbar.model.job import Job
from drawbar.model.pod import Pod


class Frame(Struct, frozen=True, rename="camel"):
    file: str
    line: int
    function: str
    is_users: bool  # not in the standard library or an installed package


class Group(Struct, frozen=True, rename="camel", kw_only=True):
    """Processes with equal stacks. Frames are innermost first."""

    title: str
    count: int
    ranks: tuple[int, ...]  # empty if the framework does not tell
    pods: tuple[str, ...]  # the first few
    state: str
    waits: bool  # for other ranks
    frames: list[Frame]
    worker: list[Frame]  # of the DataLoader worker that the first waits for
    threads: list[list[Frame]]  # the first's other threads


class Stacks(Struct, frozen=True, rename="camel", kw_only=True):
    kind: str
    namespace: str
    name: str
    groups: list[Group]  # the odd ones out first
    left_out: int  # processes in further groups


def build_stacks(job: Job, pods: Mapping[str, Pod], reports: Sequence[monitor.Report]) -> Stacks:
    """`reports` are the lead's, and then those of pods that it does not hear from."""
    report = with_direct(reports[0], reports[1:])
    return Stacks(
        kind=job.kind.name,
        namespace=job.namespace,
        name=job.name,
        groups=list(map(_group, describe(report, members_of(job, pods)))),
        left_out=report.left_out,
    )


def _group(shown: Shown) -> Group:
    return Group(
        title=shown.title,
        count=shown.count,
        ranks=shown.ranks,
        pods=shown.pods,
        state=shown.state,
        waits=shown.waits,
        frames=_frames(shown.frames),
        worker=_frames(shown.worker),
        threads=list(map(_frames, shown.threads)),
    )


def _frames(stack: monitor.Stack) -> list[Frame]:
    return [Frame(each.file, each.line, each.function, each.is_users) for each in stack]
