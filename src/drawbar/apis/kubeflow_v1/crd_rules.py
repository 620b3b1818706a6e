"""The CEL rules by which the API server refuses a job that could never work.

A job stored under Kubeflow's looser CRD may break any of them, and must still accept Kueue's
suspension and the removal of a finalizer. So rules ratchet: a stored job that already breaks one
can still be updated.
"""

from collections.abc import Iterator

from drawbar.apis.kubeflow_v1.kinds import V1Kind
from drawbar.apis.names import SERVICE_NAME_PATTERN, SERVICE_NAME_RULE
from drawbar.frameworks.base import RoleKind
from drawbar.model.job import MANAGED_HERE
from drawbar.model.kind import Manifest


def _transition(test: str, message: str, field: str) -> Manifest:
    place = {"fieldPath": field} if field else {}
    return {"rule": test, "optionalOldSelf": True, "message": message, **place}


def _ratcheted(test: str, existed: str = "oldSelf.hasValue()") -> str:
    """CEL for: the test passes, or failed before too. `@` stands for the value being validated."""
    now, before = test.replace("@", "self"), test.replace("@", "oldSelf.value()")
    return f"({now}) || ({existed} && !({before}))"


def rule(test: str, message: str, field: str = "") -> Manifest:
    return _transition(_ratcheted(test), message, field)


def _for_each_role(test: str, message: str, field: str = "") -> Manifest:
    kept = _ratcheted(test, "oldSelf.hasValue() && r in oldSelf.value()")
    return _transition(f"self.all(r, {kept})", message, field)


def _on_create(test: str, message: str, field: str = "") -> Manifest:
    """A rule for new jobs only, since a loop over an old value has an unbounded cost estimate."""
    return _transition(f"oldSelf.hasValue() || ({test.replace('@', 'self')})", message, field)


def _is(kind: V1Kind, name: str) -> str:
    """Whether the key `r` names this role."""
    return f"r.lowerAscii() == '{name.lower()}'" if kind.any_case_roles else f"r == '{name}'"


def _count(kind: V1Kind, roles: str) -> str:
    """The replicas of the role under the key `r`."""
    default = "1"
    for role in kind.roles:
        if role.default_replicas != 1:
            default = f"({_is(kind, role.name)} ? {role.default_replicas} : {default})"
    return f"(has({roles}[r].replicas) ? {roles}[r].replicas : {default})"


def name_rules(kind: V1Kind, unless: str = "") -> list[Manifest]:
    """`unless` is CEL for the jobs that need not keep them."""
    if not kind.names_services:
        return []
    spared = f"{unless} || " if unless else ""
    roles = f"@.spec.{kind.replica_field}"
    count = _count(kind, roles)
    longest = f"size(@.metadata.name) + size(r) + size(string({count} - 1)) + 2"
    return [
        _on_create(
            f"{spared}@.metadata.name.matches('^{SERVICE_NAME_PATTERN}$')",
            f"cannot name a Service; {SERVICE_NAME_RULE}",
            ".metadata.name",
        ),
        _on_create(
            f"{spared}!has({roles}) || {roles}.all(r, {count} < 1 || {longest} <= 63)",
            "gives pod names (JOB-ROLE-INDEX) of over 63 characters; shorten the job's name",
            ".metadata.name",
        ),
    ]


def spec_rules(kind: V1Kind) -> list[Manifest]:
    roles = f"@.{kind.replica_field}"
    test = f"has({roles}) && {roles}.exists(r, {_count(kind, roles)} > 0)"
    if kind.has_role_list:
        test += " || has(@.replicaSpecs) && size(@.replicaSpecs) > 0"
    message = "has no replicas; add a role, with replicas: 1 or more"
    rules = [_on_create(test, message, f".{kind.replica_field}")]
    if "elasticPolicy" in kind.options:
        fewest, most = "@.elasticPolicy.minReplicas", "@.elasticPolicy.maxReplicas"
        test = f"!has(@.elasticPolicy) || !has({fewest}) || !has({most}) || {fewest} <= {most}"
        rules.append(rule(test, "is above maxReplicas; lower it", ".elasticPolicy.minReplicas"))
    if "nprocPerNode" in kind.options:
        test = f"!has(@.elasticPolicy) || has({roles}) && 'Worker' in {roles}"
        rules.append(rule(test, "needs a Worker; add one, or remove the policy", ".elasticPolicy"))
        field = ".elasticPolicy.nProcPerNode"
        test = f"!has(@.nprocPerNode) || !has(@.elasticPolicy) || !has(@{field})"
        rules.append(rule(test, "is set beside spec.nprocPerNode; remove it", field))
    return rules


def role_map_rules(kind: V1Kind, *, is_typed: bool) -> list[Manifest]:
    names = [role.name for role in kind.roles]
    known = " || ".join(_is(kind, name) for name in names)
    remedy = f"is not a role of {kind.name}; write one of {', '.join(names)}"
    unknown = _for_each_role(known, f"has a key that {remedy}")
    unknown["messageExpression"] = f"'%s {remedy}'.format([self.filter(r, !({known}))[0]])"
    rules = [unknown]
    if is_typed:
        test = f"{_count(kind, '@')} < 1 || has(@[r].template) && has(@[r].template.spec)"
        rules.append(_for_each_role(test, "has a role with no pod; give each role a template.spec"))
    return rules + [each for role in kind.roles for each in _role_rules(kind, role)]


def _role_rules(kind: V1Kind, role: RoleKind) -> Iterator[Manifest]:
    count, is_role = _count(kind, "@"), _is(kind, role.name)
    if role.single:
        test = f"!({is_role}) || {count} <= 1"
        yield _for_each_role(test, "must be 1; add Workers instead", f".{role.name}.replicas")
    if role.required:
        test = f"@.exists(r, {is_role} && {count} > 0)"
        yield _on_create(test, f"has no {role.name}; add one, with replicas: 1")


def container_rules(kind: V1Kind, *, is_listed: bool) -> list[Manifest]:
    tests = {
        "size(self) > 0": "is empty; add a container with an image",
        "self.all(c, has(c.image) && c.image != '')": (
            "has a container with no image; name the image to run"
        ),
    }
    if kind.container:
        tests[f"size(self) <= 1 || self.exists(c, c.name == '{kind.container}')"] = (
            f"has none named {kind.container}; give that name to the one that trains"
        )
    if is_listed:  # an entry of a list of roles has no old value
        return [{"rule": test, "message": message} for test, message in tests.items()]
    # The server lets unchanged values pass by itself, but before 1.33 not in a status write.
    unchanged = "oldSelf.hasValue() && oldSelf.value() == self"
    return [_transition(f"{test} || {unchanged}", message, "") for test, message in tests.items()]


ROLE_LIST_RULES = [
    _on_create(
        "@.all(r, !has(r.mxReplicaType) || r.mxReplicaType != 'SCHEDULER'"
        " || !has(r.replicas) || r.replicas <= 1)",
        "has a SCHEDULER with several replicas; write replicas: 1",
    )
]


def unchangeable(test: str, field: str) -> Manifest:
    message = "cannot be changed; delete the job and create it again"
    return {"rule": test, "message": message, "fieldPath": field}


_MANAGER = f"(has(@.managedBy) ? @.managedBy : '{MANAGED_HERE}')"
_HAS_QUEUE = "has(@.schedulingPolicy) && has(@.schedulingPolicy.queue)"
POLICY_RULES = [
    unchangeable(
        f"{_MANAGER.replace('@', 'self')} == {_MANAGER.replace('@', 'oldSelf')}", ".managedBy"
    ),
    unchangeable(
        f"!({_HAS_QUEUE.replace('@', 'self')} && {_HAS_QUEUE.replace('@', 'oldSelf')})"
        " || self.schedulingPolicy.queue == oldSelf.schedulingPolicy.queue",
        ".schedulingPolicy.queue",
    ),
]
