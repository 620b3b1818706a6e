"""Says why the ranks of a job cannot meet: who is not there, and what each can reach."""

from collections import defaultdict
from collections.abc import Iterator

from drawbar.common.text import counted
from drawbar.findings.ranks import Party, Replicas, capital, doing, in_call, text
from drawbar.model.monitor import Group, Member, Probe, Report

_MOST_DESCRIBED = 3
_RESULTS = {
    "unresolved": "the name {host} does not resolve",
    "refused": "{host} resolves, but nothing listens on its port {port}",
    "silent": "{host} resolves, but its port {port} does not answer",
    "open": "{host} resolves and its port {port} answers",
}


def explain(report: Report, replicas: Replicas) -> tuple[str, list[Party]]:
    """The message, and the ranks at fault."""
    joiners = [group for group in report.groups if group.activity == "joining"]
    absent = [
        group
        for group in report.groups
        if group.activity not in ("joining", "serving") and not group.waits
    ]
    seen = {member.replica for group in report.groups for member in group.members}
    unheard = [name for name in report.missing if name not in seen]
    more = max(0, min(report.missing_count - len(report.missing), 9999))

    everyone, most = Party.of(joiners), max(joiners, key=lambda group: group.count)
    sentences = [
        f"{capital(everyone.name(replicas))} {everyone.verb('waits', 'wait')} {in_call(most)}."
    ]
    guilty = [Party.of([group]) for group in absent]
    for group, party in zip(absent[:_MOST_DESCRIBED], guilty, strict=False):
        name, has = capital(party.full_name(replicas)), party.verb("has", "have")
        sentences.append(f"{name} {has} not joined, and {doing(group, party, replicas)}.")
    if rest := sum(party.count for party in guilty[_MOST_DESCRIBED:]):
        sentences.append(f"{rest} more {'has' if rest == 1 else 'have'} not joined.")
    for has_ended in (True, False):
        names = [n for n in unheard if (n in replicas and replicas[n].has_ended) == has_ended]
        if names:
            count = len(names) + (0 if has_ended else more)
            party = Party(frozenset(), tuple(map(Member, names)), count)
            how = "exited without joining" if has_ended else "not been in contact with the lead"
            sentences.append(f"{party.name(replicas)} {party.verb('has', 'have')} {how}.")
            guilty.append(party)

    by_probe: dict[Probe, list[Group]] = defaultdict(list)
    for group in (*joiners, *absent):
        if group.probe and group.probe.result in _RESULTS:
            by_probe[group.probe].append(group)
    failed = [probe for probe in by_probe if probe.result != "open"]
    for probe in (failed or list(by_probe))[:_MOST_DESCRIBED]:
        party = Party.of(by_probe[probe])
        is_everyone = party.count == everyone.count and not (absent or unheard)
        name = party.full_name(replicas) if failed else party.name(replicas)
        source = "there" if is_everyone else name
        result = _RESULTS[probe.result].format(host=text(probe.host), port=probe.port)
        sentences.append(f"From {source}, {result}.")
        if failed and not absent:
            guilty.append(party)

    is_whole = not (absent or unheard or failed or report.left_out)
    sentences.extend(_sizes(joiners, report, replicas, is_whole))
    return " ".join(sentences), guilty


def _sizes(
    joiners: list[Group], report: Report, replicas: Replicas, is_whole: bool
) -> Iterator[str]:
    by_world: dict[int, list[Group]] = defaultdict(list)
    for group in report.groups:
        if group.world:
            by_world[group.world].append(group)
    count = sum(group.count for group in report.groups if group.activity != "serving")
    if len(by_world) > 1:
        worlds = sorted(by_world)[:_MOST_DESCRIBED]
        said = "; ".join(f"{n} for {Party.of(by_world[n]).name(replicas)}" for n in worlds)
        yield f"Their world sizes differ: {said}."
    elif not is_whole:
        return
    elif by_world and (world := min(by_world)) != count:
        yield f"The world size is {world}, but the job has {counted(count, 'rank')}."
    elif report.missing:
        yield "Not all of them can reach the lead's monitor, so suspect the network."
    else:
        whose = "the launcher" if joiners[0].call.startswith("torchrun") else "the program"
        yield (
            f"Every replica has come this far, so either {whose} expects more of them, or "
            "something between the pods blocks their connections."
        )
