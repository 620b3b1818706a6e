"""Says, from a monitor's report, who waits for whom. A message holds no age, so it stays the same.

The monitor has already decided that the pause is too long for this job.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct, structs

from drawbar.common.text import listed
from drawbar.findings import rendezvous
from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.cause import Cause, read_cause
from drawbar.findings.ranks import (
    Party,
    Replica,
    Replicas,
    at,
    capital,
    doing,
    numbered,
    place,
    pods_on_nodes,
    text,
)
from drawbar.model.monitor import Group, Report, Slow, Spans, Uncaught, Wait, ranks_in

__all__ = ["Diagnosis", "Replica", "cause_of", "diagnose", "with_direct"]

_MOST_DESCRIBED = 3
_BYSTANDERS = ("serving", "finished", "launching", "joining")
_HIDDEN = ("unreachable", "unseen")
_LIKELIEST_FIRST = ("stopped", "gil", "disk", "blocked", "running", "exited", *_HIDDEN)
# Every rank must pass these a tensor of one type and size.
_SAME_INPUTS = (
    *("all_reduce", "broadcast", "reduce"),
    *("all_gather", "_all_gather_base", "_reduce_scatter_base"),
)
_COUNTERPARTS = {"recv": "sends", "send": "receives"}


class Diagnosis(Struct, frozen=True):
    reason: Reason
    message: str
    pods: tuple[str, ...] = ()  # those at fault, the likeliest first
    ranks: tuple[int, ...] = ()  # likewise, the first few
    seconds: float | None = None  # for how long the job has been stuck, as of the report


def diagnose(report: Report, replicas: Replicas, direct: Sequence[Report] = ()) -> list[Diagnosis]:
    """`direct` has the reports of pods that the lead cannot reach, each on itself."""
    if report.stuck is None:
        return [_slow(report.slow, replicas)] if report.slow else []
    report = with_direct(report, direct)
    joiners = [group for group in report.groups if group.activity == "joining"]
    waiters = [group for group in report.groups if group.waits and group not in joiners]
    # An elastic job's spare launchers wait to join while the others train.
    is_spare = all(group.call.startswith("torchrun") for group in joiners)
    if joiners and not (is_spare and (waiters or any(group.ranks for group in report.groups))):
        found = (Reason.RendezvousStuck, *rendezvous.explain(report, replicas))
    elif different := _different_operations(report.waits):
        found = _mismatch(different, report, replicas)
    elif waiters:
        found = _follow_waits(waiters, report, replicas)
    else:
        found = _without_waiters(report, replicas)
    reason, message, guilty = found
    pods = dict.fromkeys(pod for party in guilty for pod in party.pods(replicas))
    ranks = [rank for party in guilty for rank in sorted(party.ranks)[:8]]
    return [Diagnosis(reason, message, tuple(pods), tuple(ranks[:8]), report.stuck)] * bool(message)


def cause_of(uncaught: Uncaught) -> Cause:
    """An exception that the hook saw, with the reason that it would have had in a log."""
    error = text(uncaught.error, 300)
    known = read_cause(f'Traceback (most recent call last):\n  File "x", line 1, in x\n{error}\n')
    cause = Cause(known.reason if known else Reason.ReplicaFailed, error, uncaught.rank)
    if frame := uncaught.frame:
        file, function = text(frame.file), text(frame.function)
        return structs.replace(cause, file=file, line=frame.line, function=function)
    return cause


_Found = tuple[Reason, str, list[Party]]


def with_direct(report: Report, direct: Sequence[Report]) -> Report:
    """Put what pods say of themselves in place of the lead's word that they are unreachable."""
    added = [group for each in direct for group in each.groups]
    answered = {member.replica for group in added for member in group.members}
    numbers = {rank for group in added for rank in ranks_in(group.ranks)}
    kept = []
    for group in report.groups:
        members = tuple(member for member in group.members if member.replica not in answered)
        if group.state != "unreachable" or len(members) == len(group.members):
            kept.append(group)
        elif members:
            ranks = tuple((rank, rank) for rank in sorted(ranks_in(group.ranks) - numbers))
            count = group.count - len(group.members) + len(members)
            kept.append(structs.replace(group, members=members, ranks=ranks, count=count))
    return structs.replace(report, groups=(*kept, *added))


def _slow(slow: Slow, replicas: Replicas) -> Diagnosis:
    ranks = () if slow.member.rank is None else (slow.member.rank,)
    party = Party(frozenset(ranks), (slow.member,), 1)
    message = (
        f"The other ranks spend about {round(slow.share * 20) * 5}% of their time waiting for "
        f"{party.full_name(replicas)}"
    )
    message += f", which is most often at {place(slow.frame)}." if slow.frame else "."
    return Diagnosis(Reason.SlowRank, message, tuple(party.pods(replicas)), ranks)


def _operation(wait: Wait) -> str:
    return text(wait.operation, 80) + (f" #{wait.number}" if wait.number else "")


def _different_operations(waits: Sequence[Wait]) -> list[Wait]:
    """Waits that are at the same turn in one process group, and cannot meet."""
    by_turn: dict[tuple[str, int], list[Wait]] = defaultdict(list)
    for wait in waits:
        if wait.number:
            by_turn[wait.group, wait.number].append(wait)
    for same in by_turn.values():
        if (wait := same[0]).passed:
            same.append(structs.replace(wait, inputs=wait.passed.inputs, ranks=wait.passed.ranks))
    for same in by_turn.values():
        sizes = {wait.inputs for wait in same if wait.operation in _SAME_INPUTS and wait.inputs}
        # Coalesced operations are recorded without their names, and may pair a send with a receive.
        names = {wait.operation for wait in same} - {"coalesced", "send", "recv"}
        if len(names) > 1 or (len(sizes) > 1 and not any(wait.absent for wait in same)):
            return same
    return []


def _mismatch(waits: Sequence[Wait], report: Report, replicas: Replicas) -> _Found:
    """The most common operation, or else the training step's, comes first. Others are at fault."""
    stepping = Party.of(group for group in report.groups if group.activity == "backward").ranks

    def order(wait: Wait) -> tuple[int, bool, Spans]:
        ranks = ranks_in(wait.ranks)
        return -len(ranks), not ranks <= stepping, wait.ranks

    ordered = sorted(waits, key=order)
    is_by_size = len({wait.operation for wait in waits}) == 1
    clauses: list[str] = []
    parties: list[Party] = []
    for wait in ordered[: _MOST_DESCRIBED + 1]:
        ranks = ranks_in(wait.ranks)
        party = Party.of(report.groups, ranks)
        party = party if party.count == len(ranks) else Party(frozenset(ranks), (), len(ranks))
        name = party.full_name(replicas) if parties else party.name(replicas)
        inputs = f"with {text(wait.inputs)}" if is_by_size else ""
        if wait.passed and wait.passed.ranks == wait.ranks:
            words = [name, "called it" if parties else f"called {_operation(wait)}", inputs]
        else:
            stacks = (group.stack for group in report.groups if ranks & ranks_in(group.ranks))
            call = f"{party.verb('is', 'are')} in {_operation(wait)}"
            during = "during backward" if ranks <= stepping else ""
            words = [name, call, inputs, during, at(next(stacks, ()))]
        clauses.append(" ".join(filter(None, words)))
        parties.append(party)
    message = f"{capital(clauses[0])}, but {'; '.join(clauses[1:])}."
    return Reason.CollectiveMismatch, message, parties[1:]


def _follow_waits(waiters: list[Group], report: Report, replicas: Replicas) -> _Found:
    """Find the ranks that are waited for, and that wait for nobody themselves."""
    waiting = Party.of(waiters)
    absent = {rank for wait in report.waits for rank in ranks_in(wait.absent)} - waiting.ranks
    others = [g for g in report.groups if not g.waits and g.activity not in _BYSTANDERS]
    suspects = [(group, Party.of([group], absent)) for group in others]
    suspects = [(group, party) for group, party in suspects if party.count]
    if not suspects:
        suspects = [(group, Party.of([group])) for group in others]
    suspects = _likeliest(suspects, replicas)
    if not suspects and not absent:
        return _all_wait(waiters, report, replicas)

    roots = {rank for _, party in suspects for rank in party.ranks} or absent
    direct = [wait for wait in report.waits if roots & ranks_in(wait.absent)]
    if direct:
        most = max(direct, key=lambda wait: len(ranks_in(wait.ranks)))
        same = [wait for wait in direct if (wait.group, wait.number) == (most.group, most.number)]
        ranks = {rank for wait in same for rank in ranks_in(wait.ranks)}
        first, call = Party(frozenset(ranks), (), len(ranks)), f"in {_operation(most)}"
        rest = Party.of(waiters, set(waiting.ranks - ranks))
    else:
        largest = max(waiters, key=lambda group: group.count)
        first = Party.of(group for group in waiters if group.call == largest.call)
        call = f"in {text(largest.call, 80)}" if largest.call else at(largest.stack)
        rest = Party.of(group for group in waiters if group.call != largest.call)

    opening = f"{capital(first.name(replicas))} {first.verb('waits', 'wait')} {call} for"
    if not suspects:
        message = f"{opening} {numbered(absent)}, which the monitor cannot see."
        message += _out_of_contact(report, replicas)
    elif len(suspects) == 1:
        group, party = suspects[0]
        message = f"{opening} {party.full_name(replicas)}, which {doing(group, party, replicas)}."
    else:
        is_numbered = all(party.is_numbered for _, party in suspects)
        message = f"{opening} {numbered(roots) if is_numbered else 'the others'}. "
        message += _each(suspects, replicas)
    if rest.count:
        message += f" {capital(rest.name(replicas))} {rest.verb('is', 'are')} held up in turn."
    return Reason.RankStuck, message, [party for _, party in suspects]


def _likeliest(
    suspects: list[tuple[Group, Party]], replicas: Replicas
) -> list[tuple[Group, Party]]:
    """A rank that cannot be seen may well be waiting too, so it is named only if no other is."""

    def is_known(group: Group) -> bool:
        ended = (m.replica in replicas and replicas[m.replica].has_ended for m in group.members)
        return group.state not in _HIDDEN or all(ended)

    def order(suspect: tuple[Group, Party]) -> tuple[bool, int, int]:
        group, party = suspect
        state = group.state if group.state in _LIKELIEST_FIRST else "running"
        return not group.raised, _LIKELIEST_FIRST.index(state), party.count

    return sorted([each for each in suspects if is_known(each[0])] or suspects, key=order)


def _each(suspects: Sequence[tuple[Group, Party]], replicas: Replicas) -> str:
    sentences = [
        f"{capital(party.full_name(replicas))} {doing(group, party, replicas)}."
        for group, party in suspects[:_MOST_DESCRIBED]
    ]
    if more := sum(party.count for _, party in suspects[_MOST_DESCRIBED:]):
        sentences.append(f"{more} more {'is' if more == 1 else 'are'} elsewhere.")
    return " ".join(sentences)


def _out_of_contact(report: Report, replicas: Replicas) -> str:
    names = [name for name in report.missing if not (name in replicas and replicas[name].has_ended)]
    if not names:
        return ""
    pods = pods_on_nodes(names, replicas, min(report.missing_count - len(report.missing), 9999))
    return f" The lead has no contact with {pods}."


def _all_wait(waiters: list[Group], report: Report, replicas: Replicas) -> _Found:
    """No rank is free, so either they wait for one another, or something between them is broken."""
    alike: dict[tuple[str, ...], list[tuple[Group, set[int] | None]]] = defaultdict(list)
    waits = [(wait, ranks_in(wait.ranks)) for wait in report.waits]
    for group in waiters:
        unplaced = ranks_in(group.ranks)
        for wait, within in waits:
            if ranks := unplaced & within:
                unplaced -= ranks
                alike[text(wait.operation, 80), wait.group].append((group, ranks))
        if unplaced or not group.ranks:
            is_collective = group.activity == "communicating"
            key = (text(group.call, 80), "" if is_collective else at(group.stack))
            known = next((each for each in alike if is_collective and each[0] == key[0]), key)
            alike[known].append((group, unplaced if group.ranks else None))
    parts = []
    for (call, _), found in alike.items():
        only = {rank for _, ranks in found for rank in ranks or ()}
        party = Party.of((group for group, _ in found), only or None)
        parts.append(
            (party, " ".join(filter(None, [call and f"in {call}", at(found[0][0].stack)])))
        )
    stepping = Party.of(group for group in waiters if group.activity == "backward").ranks
    parts.sort(key=lambda part: (-part[0].count, not part[0].ranks & stepping))
    contact = _out_of_contact(report, replicas)
    (most, where), odd = parts[0], parts[1 : _MOST_DESCRIBED + 1]
    opening = f"{capital(most.name(replicas))} {most.verb('waits', 'wait')} {where}"
    if not odd and not contact and (counterpart := _COUNTERPARTS.get(waiters[0].call)):
        each = _each([(group, Party.of([group])) for group in waiters], replicas)
        return Reason.CollectiveMismatch, f"No rank {counterpart}. {each}", []
    if not odd:
        rest = contact or " No rank is elsewhere, so suspect the network or a device."
        return Reason.RankStuck, f"{opening}.{rest}", []
    clauses = [f"{p.full_name(replicas)} {p.verb('waits', 'wait')} {call}" for p, call in odd]
    message = f"{opening}, but {'; '.join(clauses)}."
    calls = [call for call, _ in alike]
    if len(set(calls)) < len(calls) and len({wait.group for wait in report.waits}) > 1:
        message += " They use different process groups."
    is_torch = report.waits or all(g.activity in ("communicating", "backward") for g in waiters)
    reason = Reason.CollectiveMismatch if is_torch and not contact else Reason.RankStuck
    return reason, message + contact, [party for party, _ in odd]


def _without_waiters(report: Report, replicas: Replicas) -> _Found:
    groups = [group for group in report.groups if group.activity not in _BYSTANDERS]
    parts = [(group, Party.of([group])) for group in groups]
    if raised := [(group, party) for group, party in parts if group.raised]:
        return Reason.RankStuck, _each(raised, replicas), [party for _, party in raised]
    if not parts:
        return Reason.RankStuck, "", []
    parts.sort(key=lambda part: -part[1].count)
    (group, most), odd = parts[0], _likeliest(parts[1:], replicas)
    if not odd or most.count <= sum(party.count for _, party in odd):
        message = "No rank makes progress. " + _each(_likeliest(parts, replicas), replicas)
        return Reason.RankStuck, message, []
    clauses = [f"{p.full_name(replicas)} {doing(g, p, replicas)}" for g, p in odd]
    opening = f"{capital(most.name(replicas))} {doing(group, most, replicas)}"
    message = f"{opening}, but {listed(clauses, _MOST_DESCRIBED)}."
    return Reason.RankStuck, message, [party for _, party in odd]
