"""The whole job against each ResourceQuota. A dry run tries only one pod."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from drawbar.checks.footprints import footprint
from drawbar.checks.preview import Preview
from drawbar.checks.results import Result
from drawbar.checks.selectors import matches
from drawbar.jobs.kind import Manifest
from drawbar.jobs.resources import Amounts, format_quantity, parse_quantity, times, total

QUOTA = "quota"
_COUNTED = {"Service": "services", "ConfigMap": "configmaps", "Secret": "secrets"}


def judge_quotas(
    planned: Preview, specs: Mapping[str, Manifest], quotas: Sequence[Manifest]
) -> Iterator[Result]:
    """`specs` holds each role's pod spec, with the cluster's defaults."""
    for quota in quotas:
        name, status = quota["metadata"]["name"], quota.get("status") or {}
        hard = status.get("hard") or quota["spec"].get("hard") or {}
        used = status.get("used") or {}
        limits = {key: parse_quantity(value) for key, value in hard.items()}
        free = {k: max(Decimal(0), v - parse_quantity(used.get(k))) for k, v in limits.items()}
        least = _demand(planned, specs, quota, is_whole=False)
        whole = _demand(planned, specs, quota, is_whole=True)
        if over := _over(least, limits):
            message = (
                f"the job needs {_shown(least, over)}, and the quota {name} allows only "
                f"{_shown(limits, over)} in all"
            )
            remedy = "ask for less, or have the quota raised"
            yield Result(QUOTA, "error", message, remedy, _path(planned, specs, over[0]))
        elif over := _over(least, free):
            message = (
                f"the job needs {_shown(least, over)}, and the quota {name} has only "
                f"{_shown(free, over)} free"
            )
            remedy = "it will wait until other work ends, unless you ask for less"
            yield Result(QUOTA, "warning", message, remedy, _path(planned, specs, over[0]))
        elif over := _over(whole, free):
            message = (
                f"all of the job's replicas need {_shown(whole, over)}, and the quota {name} has "
                f"only {_shown(free, over)} free"
            )
            remedy = "it can start, but not with all of them at once"
            yield Result(QUOTA, "warning", message, remedy, _path(planned, specs, over[0]))


def _over(demand: Amounts, room: Amounts) -> list[str]:
    return [name for name in sorted(room) if demand.get(name, 0) > room[name]]


def _shown(amounts: Amounts, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={format_quantity(amounts[name])}" for name in names)


def _path(planned: Preview, specs: Mapping[str, Manifest], name: str) -> str:
    """The role that takes the most."""
    sample = max(
        planned.samples,
        key=lambda s: (_usage(specs[s.role.name]).get(name, 0) * s.role.replicas, s.role.replicas),
    )
    return f"{sample.role.path}.replicas"


def _usage(spec: Manifest) -> Amounts:
    requests = footprint(spec)
    return {
        # A quota limits an extended resource, such as a GPU, only as `requests.NAME`.
        **{name: amount for name, amount in requests.items() if "/" not in name},
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{n}": v for n, v in footprint(spec, "limits").items() if "/" not in n},
        "pods": Decimal(1),
        "count/pods": Decimal(1),
    }


def _demand(
    planned: Preview, specs: Mapping[str, Manifest], quota: Manifest, *, is_whole: bool
) -> Amounts:
    scopes = [
        *({"scopeName": name, "operator": "Exists"} for name in quota["spec"].get("scopes", ())),
        *quota["spec"].get("scopeSelector", {}).get("matchExpressions", ()),
    ]
    parts = [
        times(_usage(specs[each.role.name]), each.role.replicas if is_whole else each.needed)
        for each in planned.samples
        if all(_is_in_scope(specs[each.role.name], scope) for scope in scopes)
    ]
    if not scopes:
        kind = planned.job.kind
        parts.append({f"count/{kind.plural}.{kind.group}": Decimal(1)})
        spare = sum(each.role.replicas - each.needed for each in planned.samples)
        for made, plural in _COUNTED.items():
            count = sum(each["kind"] == made for each in planned.objects)
            if made == "Service" and kind.port_name and not is_whole:
                count -= spare
            parts.append(dict.fromkeys((plural, f"count/{plural}"), Decimal(count)))
    return total(parts)


def _is_in_scope(spec: Manifest, scope: Manifest) -> bool:
    amounts = total([footprint(spec), footprint(spec, "limits")])
    has_deadline = spec.get("activeDeadlineSeconds") is not None
    has_share = bool(amounts.get("cpu") or amounts.get("memory"))
    traits = {
        "Terminating" if has_deadline else "NotTerminating": "",
        "NotBestEffort" if has_share else "BestEffort": "",
    }
    if priority := spec.get("priorityClassName"):
        traits["PriorityClass"] = priority
    return matches({**scope, "key": scope["scopeName"]}, traits)
