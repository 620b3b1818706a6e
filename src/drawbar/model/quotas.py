"""What a pod counts against a ResourceQuota, as the API server's admission computes it.

The operator and `check --cluster` both use this. A pod spec must already have the cluster's
defaults: see `with_defaults`.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from drawbar.common.quantities import format_quantity, parse_quantity
from drawbar.model.kind import Manifest
from drawbar.model.resources import (
    HUGE_PAGES,
    STANDARD_RESOURCES,
    Amounts,
    amounts_with_overhead,
    parse_amounts,
    pod_amounts,
)
from drawbar.model.selectors import matches

PRIORITY_CLASS = "PriorityClass"
_POD_FIELDS = ("resources", "overhead", "priorityClassName", "activeDeadlineSeconds", "affinity")
_CONTAINER_FIELDS = ("resources", "restartPolicy")


class Usage(Struct, frozen=True):
    """What one object counts for, under each name that a quota can limit."""

    amounts: Amounts
    scopes: Mapping[str, str] = {}  # those that it is in; only PriorityClass has a value


class Quota(Struct, frozen=True):
    hard: Mapping[str, str] = {}
    used: Mapping[str, str] = {}
    scopes: Sequence[Manifest] = ()  # match expressions, from `scopes` and `scopeSelector`

    def limits(self) -> Amounts:
        return parse_amounts(self.hard)

    def free(self) -> Amounts:
        return {
            name: max(Decimal(0), limit - parse_quantity(self.used.get(name)))
            for name, limit in self.limits().items()
        }

    def covers(self, usage: Usage) -> bool:
        if not usage.scopes:  # it is not a pod
            return not self.scopes
        return all(matches(scope, usage.scopes) for scope in self.scopes)

    def charge(self, usage: Usage) -> Amounts:
        """What the object adds to `used`."""
        amounts = usage.amounts if self.covers(usage) else {}
        return {name: amounts[name] for name in self.hard if amounts.get(name)}


class Claim(Struct, frozen=True, gc=False):
    """The amount of one resource of one quota that is reserved for waiting jobs."""

    amount: Decimal = Decimal(0)
    job: str = ""  # the youngest of them that needs it
    position: int = 0  # of that job in the line


Claims = Mapping[tuple[str, str], Claim]  # by quota and resource


class PodDefaults(Struct, frozen=True):
    """What admission fills in, in one namespace."""

    limit_ranges: Sequence[Manifest] = ()
    priority_class: str = ""  # the one with `globalDefault`


def charged_fields(spec: Manifest) -> Manifest:
    """A pod spec with only the fields that `with_defaults` and `pod_usage` read."""
    charged = {field: spec[field] for field in _POD_FIELDS if field in spec}
    for field in ("initContainers", "containers"):
        containers = spec.get(field) or ()
        charged[field] = [
            {key: c[key] for key in _CONTAINER_FIELDS if key in c} for c in containers
        ]
    return charged


def with_defaults(spec: Manifest, defaults: PodDefaults) -> Manifest:
    """Apply LimitRanges and the default PriorityClass, where no dry run has done so."""
    rules = [rule for each in defaults.limit_ranges for rule in each["spec"].get("limits") or ()]

    def filled(container: Manifest) -> Manifest:
        given = container.get("resources") or {}
        limits = given.get("limits") or {}
        requests = {**limits, **(given.get("requests") or {})}
        for rule in (rule for rule in rules if rule.get("type") == "Container"):
            limits = {**rule.get("default", {}), **limits}
            requests = {**rule.get("defaultRequest", {}), **requests}
        return {**container, "resources": {"limits": limits, "requests": requests}}

    fields = (field for field in ("initContainers", "containers") if spec.get(field))
    result = {**spec, **{field: [filled(each) for each in spec[field]] for field in fields}}
    if limits := (spec.get("resources") or {}).get("limits"):
        # Pod-level requests are defaulted before a LimitRange adds to the containers'.
        own = pod_amounts(spec)
        names = (name for name in ("cpu", "memory", *limits) if name in own)
        requests = {name: format_quantity(own[name]) for name in names}
        result["resources"] = {"limits": limits, "requests": requests}
    if defaults.priority_class and not spec.get("priorityClassName"):
        result["priorityClassName"] = defaults.priority_class
    return result


def read_quota(manifest: Manifest) -> Quota:
    spec, status = manifest.get("spec") or {}, manifest.get("status") or {}
    scopes = [
        *({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()),
        *((spec.get("scopeSelector") or {}).get("matchExpressions") or ()),
    ]
    return Quota(
        hard=status.get("hard") or spec.get("hard") or {},
        used=status.get("used") or {},
        scopes=tuple({**scope, "key": scope["scopeName"]} for scope in scopes),
    )


def object_usage(resource: str) -> Usage:
    """The usage of an object that is no pod. `resource` is a plural, with its group if any."""
    names = [f"count/{resource}"]
    if resource in ("services", "configmaps", "secrets", "persistentvolumeclaims"):
        names.append(resource)
    return Usage(dict.fromkeys(names, Decimal(1)))


def pod_usage(spec: Manifest) -> Usage:
    amounts = {"pods": Decimal(1), "count/pods": Decimal(1)}
    for name, amount in amounts_with_overhead(spec).items():
        amounts[f"requests.{name}"] = amount
        # An extended resource, such as a GPU, has only the name above.
        if name in STANDARD_RESOURCES or name.startswith(HUGE_PAGES):
            amounts[name] = amount
    limits = amounts_with_overhead(spec, "limits")
    amounts |= {f"limits.{name}": limits[name] for name in STANDARD_RESOURCES if name in limits}
    return Usage(amounts, _scopes(spec))


def exceeding(needs: Mapping[str, Decimal], free: Mapping[str, Decimal]) -> list[str]:
    return [name for name in sorted(free) if needs.get(name, 0) > free[name]]


def _scopes(spec: Manifest) -> dict[str, str]:
    # Overhead has no part in the QoS class.
    sides = pod_amounts(spec), pod_amounts(spec, "limits")
    is_best_effort = not any(side.get(name) for side in sides for name in ("cpu", "memory"))
    scopes = {
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "",
        "BestEffort" if is_best_effort else "NotBestEffort": "",
    }
    if priority := spec.get("priorityClassName"):
        scopes[PRIORITY_CLASS] = priority
    if _has_affinity_across_namespaces(spec):
        scopes["CrossNamespacePodAffinity"] = ""
    return scopes


def _has_affinity_across_namespaces(spec: Manifest) -> bool:
    terms: list[Manifest] = []
    for field in ("podAffinity", "podAntiAffinity"):
        rules = (spec.get("affinity") or {}).get(field) or {}
        preferred = rules.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        terms += rules.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        terms += (each.get("podAffinityTerm") or {} for each in preferred)
    return any(t.get("namespaces") or t.get("namespaceSelector") is not None for t in terms)
