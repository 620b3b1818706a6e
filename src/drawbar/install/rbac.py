"""RBAC objects: the operator's own permissions, and the roles that give people access to jobs.

A role's rules are those it always has, then each served kind's, then the gang scheduler's, with
no rule twice. The Helm chart puts them together in the same way.
"""

from collections.abc import Iterator

from drawbar.apis.base import Api
from drawbar.install import jobset
from drawbar.install.choices import NAME, Install, head
from drawbar.model import kueue
from drawbar.model.gangs import gang_api
from drawbar.model.kind import Manifest

_RBAC = "rbac.authorization.k8s.io"
_EVERYONE = {"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}
_READ = ("get", "list", "watch")
_MANAGE = (*_READ, "create", "patch", "delete")
_EDIT = (*_READ, "create", "update", "patch", "delete", "deletecollection")


def _rule(group: str, resource: str, *verbs: str) -> Manifest:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


_WATCHED_CHILD_RULES = {
    "ConfigMap": [],  # as for every kind
    "HorizontalPodAutoscaler": [_rule("autoscaling", "horizontalpodautoscalers", *_MANAGE)],
    # A job's Role lets one of its pods run commands in the others, and Kubernetes lets nobody
    # grant a right that they lack. `get` is the same right, asked for over a WebSocket.
    "Role": [_rule(_RBAC, "roles", *_MANAGE), _rule("", "pods/exec", "create", "get")],
    "RoleBinding": [_rule(_RBAC, "rolebindings", *_MANAGE)],
    "ServiceAccount": [_rule("", "serviceaccounts", *_MANAGE)],
}
# These are never watched. A claim is read only to tell whose it is, and a Secret not at all.
_UNWATCHED_CHILD_RULES = {
    "PersistentVolumeClaim": _rule("", "persistentvolumeclaims", "get", "create"),
    "Secret": _rule("", "secrets", "create"),
}


def operator_rules(install: Install) -> list[Manifest]:
    rules = [
        _rule("", "pods", *_MANAGE),
        _rule("", "pods/log", "get"),  # for causes, kept logs and the stall time-out
        # Likewise, for progress bars. Over a WebSocket it takes `get`, and on newer servers both.
        _rule("", "pods/attach", "create", "get"),
        _rule("", "pods/portforward", "create", "get"),  # to hear from a job's monitor
        _rule("", "services", *_MANAGE),
        _rule("networking.k8s.io", "networkpolicies", *_MANAGE),
        _rule("", "events", "create", "list"),
        # They hold the monitor and kept logs, and tell which variables a job's `envFrom` sets.
        _rule("", "configmaps", *_MANAGE),
        _rule("", "resourcequotas", *_READ),
        _rule("", "limitranges", *_READ),  # their defaults count against quotas
        _rule(kueue.GROUP, "workloads", *_READ),  # for why a job waits in its queue
        # For the labels that turn a mesh on. In a Role, this reaches only the Role's namespace.
        _rule("", "namespaces", *(("get",) if install.is_namespaced else _READ)),
    ]
    if not install.is_namespaced:
        rules.append(_rule("scheduling.k8s.io", "priorityclasses", *_READ))
    for api in install.apis:
        rules += _job_rules(api)
        rules += _runtime_rules(api, is_namespaced=install.is_namespaced)
        if api.ownership and api.ownership.lease and not install.is_namespaced:
            leases = _rule("coordination.k8s.io", "leases", "list")
            rules.append({**leases, "resourceNames": [api.ownership.lease]})
        if (
            api.ownership and api.ownership.version_data and not install.is_namespaced
        ):  # to publish the API's version
            place = {"resourceNames": [api.ownership.version_config_map[0]]}
            owner = {"resourceNames": [version_role_name(api)]}
            rules.append(_rule("", "namespaces", "create", "patch") | place)
            rules.append(_rule(_RBAC, "clusterroles", "get") | owner)
        if api.stands_in_for_jobset and not install.is_namespaced:
            crds = _rule("apiextensions.k8s.io", "customresourcedefinitions", "create", "patch")
            rules.append({**crds, "resourceNames": [jobset.CRD_NAME]})
    if install.gang_scheduler:
        rules.append(_rule(gang_api(install.gang_scheduler).group, "podgroups", *_MANAGE))
    return [rule for index, rule in enumerate(rules) if rule not in rules[:index]]


def _job_rules(api: Api) -> Iterator[Manifest]:
    kind = api.kind
    yield _rule(kind.group, kind.plural, *_READ, "delete")  # for ttlSecondsAfterFinished
    yield _rule(kind.group, f"{kind.plural}/status", "patch")
    # Some clusters ask for this of whoever sets `blockOwnerDeletion` on a child.
    yield _rule(kind.group, f"{kind.plural}/finalizers", "update")
    for each in (api, *api.variants):
        for child in each.framework.watched_kinds:
            yield from _WATCHED_CHILD_RULES[child]
        yield from (_UNWATCHED_CHILD_RULES[child] for child in each.framework.create_only_kinds)
        if each.upstream_uses_job:  # to take a running pod over from that Job
            yield _rule("batch", "jobs", "get", "delete")


def _runtime_rules(api: Api, *, is_namespaced: bool) -> Iterator[Manifest]:
    """The shipped runtimes are created in the widest scope that the operator serves."""
    for each in api.runtime_kinds:
        if each.namespaced == is_namespaced:
            yield _rule(each.group, each.plural, *_READ, "create")
        elif each.namespaced:
            yield _rule(each.group, each.plural, *_READ)


def operator_access(install: Install) -> Iterator[Manifest]:
    role = _role(install, f"{NAME}-operator", operator_rules(install))
    yield head("v1", "ServiceAccount", NAME, install.namespace)
    yield role
    yield _binding(install, role)


def lease_access(install: Install) -> Iterator[Manifest]:
    """Always a Role, so that no other namespace's Leases, such as the nodes', are in reach."""
    rules = [_rule("coordination.k8s.io", "leases", *_READ, "create", "update")]
    role = {**head(f"{_RBAC}/v1", "Role", f"{NAME}-leader", install.namespace), "rules": rules}
    yield role
    yield _binding(install, role)


def _binding(install: Install, role: Manifest) -> Manifest:
    name, place = role["metadata"]["name"], role["metadata"].get("namespace")
    return {
        **head(f"{_RBAC}/v1", f"{role['kind']}Binding", name, place),
        "roleRef": {"apiGroup": _RBAC, "kind": role["kind"], "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": install.namespace}],
    }


def user_roles(install: Install) -> Iterator[Manifest]:
    """Cluster-wide, these join Kubernetes' roles of the same level and Kubeflow profiles'."""
    for level in ("admin", "edit", "view"):
        may_write = level != "view"
        rules = [rule for api in install.apis for rule in _user_rules(api, may_write=may_write)]
        role = _role(install, f"{NAME}-{level}", rules)
        if not install.is_namespaced:
            role["metadata"]["labels"] |= {
                f"{_RBAC}/aggregate-to-{level}": "true",
                f"rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{level}": "true",
            }
        yield role


def runtime_readers(install: Install) -> Iterator[Manifest]:
    """The SDK lists the cluster's runtimes, which no role bound in a namespace can allow."""
    for api in () if install.is_namespaced else install.apis:
        shared = [each.plural for each in api.runtime_kinds if not each.namespaced]
        if rules := [_rule(api.kind.group, plural, *_READ) for plural in shared]:
            role = _role(install, f"{NAME}-{api.kind.singular}-runtimes", rules)
            yield role
            yield {**_binding(install, role), "subjects": [dict(_EVERYONE)]}


def version_role_name(api: Api) -> str:
    return f"{NAME}-{api.kind.singular}-version"


def version_readers(install: Install) -> Iterator[Manifest]:
    """The SDK reads one ConfigMap, in a namespace that may not exist yet and so has no Role."""
    for api in () if install.is_namespaced else install.apis:
        if api.ownership and api.ownership.version_data:
            name = {"resourceNames": [api.ownership.version_config_map[1]]}
            role = _role(install, version_role_name(api), [_rule("", "configmaps", "get") | name])
            yield role
            yield {**_binding(install, role), "subjects": [dict(_EVERYONE)]}


def _user_rules(api: Api, *, may_write: bool) -> Iterator[Manifest]:
    kind = api.kind
    yield _rule(kind.group, kind.plural, *(_EDIT if may_write else _READ))
    yield _rule(kind.group, f"{kind.plural}/status", "get")
    for runtime in (each for each in api.runtime_kinds if each.namespaced):
        yield _rule(kind.group, runtime.plural, *(_EDIT if may_write else _READ))
    if api.is_scalable:
        verbs = ("get", "update", "patch") if may_write else ("get",)
        yield _rule(kind.group, f"{kind.plural}/scale", *verbs)


def _role(install: Install, name: str, rules: list[Manifest]) -> Manifest:
    if install.is_namespaced:
        return {**head(f"{_RBAC}/v1", "Role", name, install.namespace), "rules": rules}
    return {**head(f"{_RBAC}/v1", "ClusterRole", name), "rules": rules}
