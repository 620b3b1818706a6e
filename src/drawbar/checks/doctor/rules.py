"""The rules of `doctor`: from the gathered facts to its results, in the order of printing."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from drawbar.checks import kueue
from drawbar.checks.doctor import crds, operators, rights, webhooks
from drawbar.checks.doctor.nodes import NodeFacts, judge_nodes
from drawbar.checks.doctor.operators import OperatorFacts
from drawbar.checks.doctor.rights import Permission
from drawbar.checks.doctor.webhooks import WebhookFacts
from drawbar.checks.results import Unknown, missing_namespace, unchecked, verdict
from drawbar.common.diagnostics import Diagnostic
from drawbar.model.kind import Manifest

_OLDEST = (1, 30)  # for the validation rules in the CRDs


class Facts(Struct, frozen=True, kw_only=True):
    version: str | Unknown
    has_namespace: bool
    crds: Mapping[str, Manifest | Unknown | None]  # by name
    api_versions: Mapping[str, Collection[str]]  # by kind
    api_groups: Collection[str]
    operators: OperatorFacts
    undecodable_trainjobs: Sequence[str]
    webhooks: WebhookFacts
    nodes: NodeFacts
    user_needs: Sequence[Permission]
    user_lacks: Sequence[Permission] | Unknown
    operators_lack: Sequence[Sequence[Permission] | Unknown]  # for each of `operators.serving`


def judge(facts: Facts) -> Iterator[Diagnostic]:
    found = facts.operators
    yield judge_version(facts.version)
    if not facts.has_namespace:
        yield missing_namespace(found.namespace)
    yield from crds.judge_definitions(facts.crds, facts.api_versions, found.served_kinds or None)
    yield from operators.judge_operator(found)
    yield from operators.judge_other_operators(found)
    yield from kueue.judge_kueue(facts.api_groups)
    yield from kueue.judge_undecodable(facts.undecodable_trainjobs)
    yield from webhooks.judge_webhooks(facts.webhooks, found.expected_kinds)
    yield from judge_nodes(facts.nodes)
    yield rights.judge_user(facts.user_needs, facts.user_lacks)
    yield from map(rights.judge_operator_rights, found.serving, facts.operators_lack)
    if not found.serving:
        why = found.unknown or Unknown("no Deployment names its ServiceAccount")
        yield unchecked("operator-rights", "the operator's rights", why)


def judge_version(version: str | Unknown) -> Diagnostic:
    """`version` is the server's `gitVersion`, such as `v1.31.2-eks-7f9249a`."""
    found = None if isinstance(version, Unknown) else re.match(r"v?([0-9]+)\.([0-9]+)", version)
    if not found:
        why = version if isinstance(version, Unknown) else Unknown(f"it calls itself {version!r}")
        return unchecked("kubernetes", "the version of Kubernetes", why)
    if (int(found[1]), int(found[2])) >= _OLDEST:
        return verdict("kubernetes", "ok", f"Kubernetes {version}")
    message = f"Kubernetes {version} is too old for the validation rules in Drawbar's CRDs"
    return verdict("kubernetes", "error", message, "upgrade to {}.{} or later".format(*_OLDEST))
