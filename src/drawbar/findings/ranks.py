"""Names the ranks in a monitor's report, and words what each is doing."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from msgspec import Struct

from drawbar.common.text import head, listed, printable
from drawbar.model.monitor import Frame, Group, Member, Stack, ranks_in

_MOST_NAMED = 4
_ACTIVITIES = {
    "importing": "importing a module",
    "compiling": "compiling",
    "leaving": "leaving the process group",
    "serving": "serving the others",
    "finished": "done, and waiting for the others to end",
    "launching": "running a launcher",
}


class Replica(Struct, frozen=True):
    pod: str
    node: str = ""
    has_ended: bool = False


Replicas = Mapping[str, Replica]  # by the name that the monitor uses, such as `worker-1`


def text(users: str, limit_bytes: int = 160) -> str:
    return head(" ".join(printable(users).split()), limit_bytes)


def place(frame: Frame) -> str:
    function = "" if frame.function == "<module>" else f" in {text(frame.function, 60)}"
    return f"{text(frame.file)}:{frame.line}{function}"


def users_frame(stack: Stack) -> Frame | None:
    """The innermost frame in the user's code. If that is installed, the innermost in a package."""
    own = (frame for frame in stack if frame.is_users)
    packaged = (f for f in stack if _is_packaged(f) and not f.file.startswith("torch/"))
    return next(own, None) or next(packaged, None) or next(iter(stack), None)


def at(stack: Stack) -> str:
    frame = users_frame(stack)
    return f"at {place(frame)}" if frame else ""


def _is_packaged(frame: Frame) -> bool:
    package, slash, _ = frame.file.partition("/")
    return bool(slash) and not frame.is_users and package not in sys.stdlib_module_names


def _exactly_at(stack: Stack) -> str:
    """With the place in a package too, as the user's line may be only `trainer.train()`."""
    shown = users_frame(stack)
    inner = next((f for f in takewhile(lambda f: f != shown, stack) if _is_packaged(f)), None)
    return at(stack) + (f", inside {place(inner)}" if inner else "")


def capital(words: str) -> str:
    """Only for words that begin with one of ours, and not with a pod's name."""
    return "R" + words[1:] if words.startswith(("rank ", "ranks ")) else words


def numbered(ranks: Iterable[int]) -> str:
    """`rank 2`, `ranks 0, 1 and 3`, or `ranks 0-6 and 8-15`."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    parts = [
        (f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0]), len(part))
        for run in runs
        for part in ([run] if len(run) > 3 else [[rank] for rank in run])
    ]
    shown = [name for name, _ in parts[:6]]
    shown += [f"{sum(size for _, size in parts[6:])} more"] if parts[6:] else []
    return f"{'rank' if sum(map(len, runs)) == 1 else 'ranks'} {listed(shown, 7)}"


def pod_name(replica: str, replicas: Replicas) -> str:
    return replicas[replica].pod if replica in replicas else text(replica, 63)


def pods_on_nodes(names: Sequence[str], replicas: Replicas, more: int = 0) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) == 1 and not more:
        node = replicas[distinct[0]].node if distinct[0] in replicas else ""
        return pod_name(distinct[0], replicas) + (f" on {node}" if node else "")
    pods = [pod_name(name, replicas) for name in distinct]
    return listed([*pods, *[""] * more], min(_MOST_NAMED, len(pods)))


class Party(Struct, frozen=True):
    """Ranks that a sentence is about. Those that have no number go by their pods."""

    ranks: frozenset[int]
    members: tuple[Member, ...]  # the first few
    count: int

    @classmethod
    def of(cls, groups: Iterable[Group], only: set[int] | None = None) -> "Party":
        groups = list(groups)
        ranks = {rank for group in groups for rank in ranks_in(group.ranks)}
        members = [member for group in groups for member in group.members]
        if only is None:
            return cls(frozenset(ranks), tuple(members), sum(group.count for group in groups))
        ranks &= only
        return cls(frozenset(ranks), tuple(m for m in members if m.rank in ranks), len(ranks))

    @property
    def is_numbered(self) -> bool:
        return 0 < self.count <= len(self.ranks)

    def name(self, replicas: Replicas) -> str:
        if self.is_numbered:
            return numbered(self.ranks)
        return self._pods(replicas)

    def full_name(self, replicas: Replicas) -> str:
        """With the pods, if they are few."""
        if self.is_numbered and len(self.members) == self.count <= _MOST_NAMED:
            return f"{numbered(self.ranks)} ({self._pods(replicas)})"
        return self.name(replicas)

    def verb(self, one: str, several: str) -> str:
        is_one_pod = len(self.members) == self.count and len({m.replica for m in self.members}) == 1
        return one if self.count == 1 or (is_one_pod and not self.is_numbered) else several

    def pods(self, replicas: Replicas) -> list[str]:
        return [replicas[m.replica].pod for m in self.members if m.replica in replicas]

    def _pods(self, replicas: Replicas) -> str:
        names = [member.replica for member in self.members]
        return pods_on_nodes(names, replicas, max(0, self.count - len(names)))


def doing(group: Group, party: Party, replicas: Replicas) -> str:
    """What the ranks of a group do, as the rest of a sentence of which `party` is the subject."""
    is_, has = party.verb("is", "are"), party.verb("has", "have")
    where = at(group.stack)
    known = [replicas[m.replica] for m in party.members if m.replica in replicas]
    has_ended = group.state == "unreachable" and known and all(each.has_ended for each in known)
    if group.raised:
        frame = f" at {place(group.raised.frame)}" if group.raised.frame else ""
        since = f"{has} exited" if group.state == "exited" else f"{has} not exited"
        return f"raised {text(group.raised.error, 300)}{frame}, and {since}"
    if group.state == "exited" or has_ended:
        return f"{has} exited"
    if group.state == "unreachable":
        return f"{has} lost contact with the lead"
    if group.state == "unseen":
        return f"{party.verb('runs', 'run')} no Python that the monitor can see"
    if group.state == "stopped":
        return f"{is_} stopped by a signal or a debugger"
    if group.state == "gil":
        return f"{is_} {_exactly_at(group.stack) or 'in native code'}, with the GIL held"
    thread = next((at(t.stack) for t in group.threads if any(f.is_users for f in t.stack)), "")
    if group.activity == "exiting":
        held = f", held up by a thread {thread}" if thread else ""
        return f"{has} reached the end of the program{held}"
    if group.activity == "loading":
        return f"{party.verb('waits', 'wait')} {where} for {_worker(group)}"
    if group.waits:
        return f"{party.verb('waits', 'wait')} {in_call(group)}"
    if group.state == "disk":
        return f"{party.verb('waits', 'wait')} for a disk or a volume {where}".rstrip()
    if group.activity in _ACTIVITIES:
        where = "" if group.activity in ("finished", "launching") else where
        return f"{is_} {_ACTIVITIES[group.activity]} {where}".rstrip()
    # It may well wait for that thread. On a GPU, the backward pass runs in one.
    if thread and where and (group.activity == "backward" or group.stack[0].file == "threading.py"):
        return f"{is_} {_exactly_at(group.stack)}, with another thread {thread}"
    return f"{is_} {_exactly_at(group.stack) or 'in native code'}"


def in_call(group: Group) -> str:
    call = f"in {text(group.call, 80)}" if group.call else ""
    is_users = not group.call.startswith("torchrun")
    return " ".join(filter(None, [call, at(group.stack) if is_users else ""])) or "in native code"


def _worker(group: Group) -> str:
    if group.worker and group.worker.state == "stopped":
        return "a DataLoader worker that is stopped"
    if group.worker and group.worker.stack:
        return f"a DataLoader worker that is {_exactly_at(group.worker.stack)}"
    return "a DataLoader"
