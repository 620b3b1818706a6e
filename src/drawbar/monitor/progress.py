"""Follows the job's progress in the lead, and decides when a pause is too long. No I/O.

Progress is a rise in any rank's count of collective operations. Where there are no counts, it is
that no rank stays in one call. Output and the use of CPU are never taken for progress.
"""

from __future__ import annotations

from collections import Counter

from .merging import merge
from .rhythm import Rhythm
from .slow import SlowRanks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Facts = dict[str, Any]

# How long ranks may wait, at least:
_TRAINING_SECONDS = 9  # a pause is seen up to 2 s late, and must be named within 15 s
_SETTING_UP_SECONDS = 30  # before training, one rank often fetches the data for all
_JOINING_SECONDS = 15
_JOINING_UNSEEN_SECONDS = 30  # for a pod that shows nothing: cluster DNS remembers a miss so long
_JOINING_LAUNCHERS_SECONDS = 45  # an elastic torchrun waits 30 s for more nodes
_BUSY_SECONDS = 60  # before training, for a rank that is at work
_PREPARING_SECONDS = 300  # for a rank that imports, compiles, downloads, saves or loads

# One of these calls, among the job's first few operations, comes before training.
_SETTING_UP_CALLS = {"barrier", "monitored_barrier", "broadcast_object_list", "DDP's set-up"}
_SETTING_UP_OPERATIONS = 8

_PAUSE_SECONDS = 2  # anything shorter may be only the delay of the samples
_UNHEARD_SECONDS = 6
_ANSWER_SECONDS = 3
_ASK_AGAIN_SECONDS = 5
_IDLE = ("blocked", "disk", "stopped")
_BYSTANDERS = ("serving", "finished", "launching")


class Watch:
    def __init__(self, expected: Sequence[str]) -> None:
        self.revision = 0  # rises when the report changes in more than its ages
        self._expected = list(expected)
        self._connected: set[str] = set()
        self._samples: dict[str, tuple[float, list[Facts]]] = {}
        self._rhythm = Rhythm()
        self._slow = SlowRanks()
        self._ticked: float | None = None
        # When each last happened:
        self._counted: float | None = None  # a count rose
        self._worked: float | None = None  # a rank moved on within its framework
        self._joined = 0.0  # another rank began to wait for the rendezvous
        self._prepared = 0.0  # a rank was seen preparing
        self._awoke = 0.0  # this process itself ran again after a break
        self._paused: float | None = None  # the present pause began
        self._joiners = 0
        self._is_waiting = False  # some rank, during a pause
        self._is_held = False  # some rank's main thread, in one call of PyTorch's
        self._asked: float | None = None
        self._ask_due = 0.0
        self._answers: dict[str, Facts] = {}
        self._stuck: Facts | None = None
        self._shape: object = (None, None)

    def arrived(self, replica: str, now: float) -> None:
        self._connected.add(replica)

    def lost(self, replica: str, now: float) -> None:
        self._connected.discard(replica)

    def sampled(self, replica: str, sample: Facts, now: float) -> None:
        before = {rank["id"]: rank for rank in self._samples.get(replica, (0, ()))[1]}
        for rank in sample["ranks"]:
            earlier = before.get(rank["id"], {})
            # Another thread may go on with a heartbeat of its own while the training hangs.
            is_aside = rank["still"] > _PAUSE_SECONDS and rank["activity"] != "backward"
            is_aside = is_aside and self._is_held and rank["begun"] != earlier.get("begun")
            if rank["count"] and rank["count"] != earlier.get("count") and not is_aside:
                self._counted = now
            if rank["work"] > earlier.get("work", 0):
                self._worked = now
        self._samples[replica] = (now, sample["ranks"])

    def detailed(self, replica: str, details: Facts, now: float) -> None:
        if self._asked is not None:
            self._answers[replica] = details
            if len(self._answers) >= len(self._connected):
                self._conclude(now)

    def tick(self, now: float) -> bool:
        """Returns whether to ask every pod for its details."""
        if self._ticked is not None and now - self._ticked < 0.9:
            return False
        if self._ticked is None or now - self._ticked > _UNHEARD_SECONDS:
            self._awoke = now  # the job may have been frozen too, as when a laptop sleeps
        self._ticked = now
        ranks = {
            (replica, rank["id"]): rank
            for replica, (_, of_pod) in self._samples.items()
            if self._is_heard(replica, now)
            for rank in of_pod
            if rank["activity"] not in _BYSTANDERS
        }
        live = {key: rank for key, rank in ranks.items() if rank["state"] != "exited"}
        if self._follow(list(live.values()), now):
            self._slow.step({key: r for key, r in live.items() if r["count"] or r["work"]}, now)
        self._slow.see(live)
        if len(live) < 2:
            self._slow.forget()

        if not self._is_overdue(list(ranks.values()), now):
            self._stuck = self._asked = None
            self._ask_due = now
        elif self._asked is not None and now - self._asked >= _ANSWER_SECONDS:
            self._conclude(now)
        elif self._asked is None and now >= self._ask_due:
            self._asked, self._answers = now, {}
        self._revise()
        return self._asked == now

    def report(self, now: float) -> Facts:
        missing = [replica for replica in self._expected if replica not in self._connected]
        signs = [self._counted, None if self._is_waiting or self._stuck else self._worked]
        progress = max((sign for sign in signs if sign is not None), default=None)
        if progress is None and self._worked is not None:
            progress = self._paused
        report = {"revision": self.revision, "missing": missing[:8], "missing_count": len(missing)}
        if progress is not None:
            report["progress"] = round(max(0, now - progress), 1)
        if self._stuck and self._paused is not None:
            return {**self._stuck, **report, "stuck": round(max(0, now - self._paused), 1)}
        return {**report, "slow": self._slow.found}

    def _is_heard(self, replica: str, now: float) -> bool:
        heard = self._samples[replica][0] if replica in self._samples else None
        return replica in self._connected and heard is not None and now - heard < _UNHEARD_SECONDS

    def _follow(self, live: list[Facts], now: float) -> bool:
        """Work out when the present pause began, and return whether the last one has ended."""
        joiners = [rank for rank in live if rank["activity"] == "joining"]
        if len(joiners) > self._joiners:
            self._joined = now
        self._joiners = len(joiners)
        is_counted = self._counted is not None and any(r["joined"] and r["count"] for r in live)
        if is_counted and self._counted is not None:
            paused = self._counted
        elif joiners:
            paused = max(now - max(rank["still"] for rank in joiners), self._joined)
        else:
            # More than half, so that an evaluator may sleep while the others train.
            stills = sorted((r["still"] if r["state"] in _IDLE else 0 for r in live), reverse=True)
            waits = [rank["still"] for rank in live if rank["waits"] or rank["raised"]]
            paused = now - max([0, *waits, *stills[len(stills) // 2 :][:1]])
        paused = max(paused, self._awoke)

        earlier = self._paused
        # Without counts the start is worked out from ages, and so wavers a little.
        is_new = earlier is None or paused - earlier > (0 if is_counted else _PAUSE_SECONDS)
        if is_new or (earlier is not None and paused < earlier - _PAUSE_SECONDS):
            self._paused, self._stuck, self._asked = paused, None, None
        if is_new and earlier is not None and earlier != self._awoke and not joiners:
            self._rhythm.resumed(paused - earlier)
        elif is_new or joiners:
            self._rhythm.forget_pause()

        awaited = [rank for rank in live if not rank["waits"]]
        is_paused = now - paused >= _PAUSE_SECONDS
        self._is_waiting = is_paused and len(awaited) < len(live)
        self._is_held = any(
            rank["activity"] in ("communicating", "backward") and rank["still"] > _PAUSE_SECONDS
            for rank in live
        )
        if is_paused:
            self._rhythm.pausing_at(tuple(rank["path"]) for rank in awaited or live)
        if any(map(_is_preparing, awaited)):
            self._prepared = now
        return is_new

    def _is_overdue(self, ranks: list[Facts], now: float) -> bool:
        if self._paused is None or now - self._paused < _TRAINING_SECONDS:
            return False
        # A process that is alone has no rank to wait for, although its framework may seem to wait.
        is_alone = len(self._expected) == len(ranks) == 1 and not self._joiners
        anyone_waits = not is_alone and any(rank["waits"] or rank["behind"] for rank in ranks)
        if not (anyone_waits or self._is_halted(ranks)):
            return False
        if self._stuck:
            return True
        limit = max(self._least_limit(ranks, now), self._rhythm.allowance())
        if now - self._paused >= max(limit, _PREPARING_SECONDS):
            return True
        return now - max(self._paused, self._prepared) >= limit

    def _least_limit(self, ranks: list[Facts], now: float) -> float:
        if any(rank["raised"] for rank in ranks):
            return _TRAINING_SECONDS
        if any(rank["joined"] and rank["count"] for rank in ranks):
            return _limit_after_joining(ranks)
        if not self._joiners:
            return _TRAINING_SECONDS
        if any(rank["state"] in ("running", "gil") and not rank["waits"] for rank in ranks):
            return _BUSY_SECONDS
        if not all(self._is_heard(pod, now) and self._samples[pod][1] for pod in self._expected):
            return _JOINING_UNSEEN_SECONDS
        is_launchers = all(rank["launcher"] for rank in ranks)
        return _JOINING_LAUNCHERS_SECONDS if is_launchers else _JOINING_SECONDS

    def _is_halted(self, ranks: list[Facts]) -> bool:
        """Whether the job is stuck although no rank is known to wait for another."""
        if any(rank["raised"] for rank in ranks):
            return True
        has_trained = all(rank["count"] or rank["work"] for rank in ranks)
        is_whole = self._connected.issuperset(self._expected)
        if len(ranks) < 2 or not has_trained or not is_whole:
            return False
        if any(rank["state"] == "exited" for rank in ranks):
            return False
        idle = [rank for rank in ranks if rank["state"] in _IDLE]
        if all(rank["joined"] for rank in ranks):
            return len(idle) == len(ranks)
        if not idle or not all(rank["by_stack"] for rank in ranks):
            return False
        # A compiled function has no frame of its own, so its caller seems to wait at its own line.
        most = max(Counter(tuple(rank["path"]) for rank in idle).values())
        return most < len(ranks) and (len(idle) == len(ranks) or most > len(ranks) / 2)

    def _conclude(self, now: float) -> None:
        details, self._answers = self._answers, {}
        self._asked, self._ask_due = None, now + _ASK_AGAIN_SECONDS
        ranks = [
            rank
            for replica in details
            for rank in self._samples.get(replica, (0, ()))[1]
            if rank["activity"] not in _BYSTANDERS
        ]
        for replica, (_, of_pod) in self._samples.items():
            if replica not in details:
                unreachable = [{"rank": rank["rank"], "state": "unreachable"} for rank in of_pod]
                details[replica] = {"ranks": unreachable or [{"state": "unreachable"}]}
        anyone_waits = any(rank.get("waits") for pod in details.values() for rank in pod["ranks"])
        merged = merge(details, self._expected) if anyone_waits or self._is_halted(ranks) else None
        # A rank that loops is at a new line each time. The report keeps the first.
        if not (merged and self._stuck and _shape(merged) == _shape(self._stuck)):
            self._stuck = merged
        self._revise()

    def _revise(self) -> None:
        shape = (self._stuck, None if self._stuck else self._slow.found)
        if shape != self._shape:
            self._shape = shape
            self.revision += 1


def _is_preparing(rank: Facts) -> bool:
    """A transfer that has come to a halt is no excuse."""
    if rank["activity"] == "transferring":
        return rank["state"] not in ("blocked", "stopped")
    return rank["activity"] in ("importing", "compiling")


def _limit_after_joining(ranks: list[Facts]) -> float:
    begun = max(rank["begun"] for rank in ranks)
    calls = {rank["call"] for rank in ranks if rank["waits"]}
    states = {rank["state"] for rank in ranks if not rank["waits"]}
    if begun > _SETTING_UP_OPERATIONS or states & {"exited", "stopped"}:
        return _TRAINING_SECONDS
    if states and calls and calls <= _SETTING_UP_CALLS:
        return _BUSY_SECONDS if states & {"running", "gil"} else _SETTING_UP_SECONDS
    # NCCL connects the ranks during their first operation, and a first batch takes a while.
    return _SETTING_UP_SECONDS if begun == 1 and states != {"blocked"} else _TRAINING_SECONDS


def _shape(merged: Facts) -> object:
    """What a report says, apart from its stacks and from how they group the ranks."""
    sizes: Counter[object] = Counter()
    for group in merged["groups"]:
        state = group["state"] if group["state"] not in ("running", "blocked", "disk") else ""
        probe = group.get("probe", {}).get("result")
        sizes[state, group.get("call"), "raised" in group, "stack" in group, probe] += group[
            "count"
        ]
    return sizes, merged["waits"], merged["missing"]
