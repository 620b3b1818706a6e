"""Words the merged stacks of a monitor's report, for display."""

from msgspec import Struct

from drawbar.findings.ranks import Party, Replicas, capital, doing, pod_name, text
from drawbar.model.monitor import Frame, Group, Report, Stack, ranks_in


class Shown(Struct, frozen=True, rename="camel"):
    """Ranks with equal stacks. Frames are innermost first, and their text is safe to print."""

    title: str  # such as `Rank 2 (train-worker-1 on node2) is at train.py:88 in load_batch`
    ranks: tuple[int, ...]
    pods: tuple[str, ...]  # the first few
    count: int
    state: str
    waits: bool
    frames: Stack
    threads: tuple[Stack, ...]  # the first rank's other threads
    worker: Stack  # of the DataLoader worker that it waits for


def describe(report: Report, replicas: Replicas) -> list[Shown]:
    """The odd ones out come first."""
    groups = sorted(report.groups, key=lambda group: (group.waits, group.count, group.ranks))
    return [_shown(group, replicas) for group in groups]


def _shown(group: Group, replicas: Replicas) -> Shown:
    party = Party.of([group])
    return Shown(
        title=f"{capital(party.full_name(replicas))} {doing(group, party, replicas)}",
        ranks=tuple(sorted(ranks_in(group.ranks))),
        pods=tuple(dict.fromkeys(pod_name(member.replica, replicas) for member in group.members)),
        count=group.count,
        state=text(group.state),
        waits=group.waits,
        frames=_safe(group.stack),
        threads=tuple(_safe(thread.stack) for thread in group.threads if thread.stack),
        worker=_safe(group.worker.stack) if group.worker else (),
    )


def _safe(stack: Stack) -> Stack:
    return tuple(Frame(text(f.file), f.line, text(f.function), f.is_users) for f in stack)
