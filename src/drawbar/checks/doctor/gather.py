"""Gathers the facts for `doctor`. It sends only reads, dry runs and access reviews."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from drawbar.apis.registry import APIS, api_of
from drawbar.apis.trainjob.schemas import TRAIN_JOB
from drawbar.checks.doctor import nodes, operators, rights, rules, webhooks
from drawbar.checks.doctor.operators import Operator, OperatorFacts
from drawbar.checks.doctor.rights import Permission
from drawbar.checks.kueue import read_undecodable
from drawbar.checks.reading import dry_run_create, get, list_all, require_login
from drawbar.checks.results import Unknown
from drawbar.client.connection import Connection
from drawbar.client.jobs import resource_of
from drawbar.common.diagnostics import Diagnostic
from drawbar.install.choices import OWN_NAMESPACE
from drawbar.kube import discovery, resources
from drawbar.kube.client import Client
from drawbar.kube.errors import Forbidden, NotFound
from drawbar.kube.resources import Resource
from drawbar.model.kind import Kind, Manifest
from drawbar.model.observed import Refusal

T = TypeVar("T")

_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", False
)
_LIKELY_NAMESPACES = (OWN_NAMESPACE, "kubeflow", "kubeflow-system")


async def examine(connection: Connection) -> list[Diagnostic]:
    client, namespace = connection.client, connection.namespace
    kinds = [api.kind for api in APIS.values()]
    await require_login(client)
    answers = await asyncio.gather(*(_versions(client, kind) for kind in kinds))
    versions = dict(zip(APIS, answers, strict=True))
    present = [kind for kind in kinds if kind.version in versions[kind.name]]
    names = [crd["metadata"]["name"] for each in APIS.values() for crd in each.definitions()]
    crds = await asyncio.gather(*(get(client, resources.CRDS, None, name) for name in names))
    operator_facts = await _operator_facts(connection, present)
    serving = operator_facts.serving
    usable = [kind for kind in present if kind.name in operator_facts.expected_kinds]
    wanted = rights.user_rights([kind.name for kind in usable or kinds], namespace)
    undecodable, _ = await _list_allowed(connection, resource_of(TRAIN_JOB), read_undecodable)
    found = await get(client, resources.NAMESPACES, None, namespace, metadata_only=True)
    facts = rules.Facts(
        version=await _version(client),
        has_namespace=found is not None,
        crds=dict(zip(names, crds, strict=True)),
        api_versions=versions,
        api_groups=await discovery.groups(client),
        operators=operator_facts,
        undecodable_trainjobs=undecodable,
        webhooks=await _webhooks(connection, usable),
        nodes=await _node_facts(connection, present),
        user_needs=wanted,
        user_lacks=await _denied(client, wanted),
        operators_lack=[await _denied(client, rights.operator_rights(o), o) for o in serving],
    )
    return list(rules.judge(facts))


async def _version(client: Client) -> str | Unknown:
    try:
        return str(msgspec.json.decode(await client.get_path("/version")).get("gitVersion"))
    except Forbidden:
        return Unknown("you may not get /version")


async def _versions(client: Client, kind: Kind) -> Collection[str]:
    found = []
    for version in (kind.version, *api_of(kind).foreign_versions):
        with suppress(NotFound):
            if kind.plural in await discovery.plurals(client, f"{kind.group}/{version}"):
                found.append(version)
    return found


async def _list_allowed(
    connection: Connection, resource: Resource, read: Callable[[Manifest], T | None]
) -> tuple[list[T], Unknown | None]:
    """List in all namespaces, or else in the likely ones, with why the list may be incomplete."""
    everywhere = await list_all(connection.client, resource, None, read)
    if not isinstance(everywhere, Unknown):
        return list(filter(None, everywhere)), None
    places = dict.fromkeys((connection.namespace, *_LIKELY_NAMESPACES))
    lists = await asyncio.gather(*(list_all(connection.client, resource, p, read) for p in places))
    return [each for part in lists if isinstance(part, list) for each in part if each], everywhere


async def _operator_facts(connection: Connection, kinds: Sequence[Kind]) -> OperatorFacts:
    client, namespace = connection.client, connection.namespace
    found, unknown = await _list_allowed(connection, resources.DEPLOYMENTS, operators.read_operator)
    held = partial(operators.held_lease, now=time.time())
    leaders, no_leases = await _list_allowed(connection, resources.LEASES, held)
    read = operators.read_job_evidence
    jobs = await asyncio.gather(*(list_all(client, resource_of(k), namespace, read) for k in kinds))
    markers = []
    for kind in kinds:
        if not (ownership := api_of(kind).ownership):
            continue
        for marker in ownership.marker_config_maps:
            place, _, name = marker.partition("/")
            config_map = await get(client, resources.CONFIG_MAPS, place, name)
            if isinstance(config_map, dict) and not ownership.is_own_marker(config_map):
                markers.append((kind.name, marker))
    return OperatorFacts(
        markers=markers,
        namespace=namespace,
        now=time.time(),
        operators=found,
        unknown=unknown or (None if found else no_leases),
        leaders=leaders,
        jobs=[each for part in jobs if isinstance(part, list) for each in part],
    )


async def _node_facts(connection: Connection, kinds: Sequence[Kind]) -> nodes.NodeFacts:
    readers = ((resource_of(kind), partial(nodes.read_failed_job, kind)) for kind in kinds)
    lists = await asyncio.gather(*(_list_allowed(connection, *each) for each in readers))
    unknown = next((why for _, why in lists if why), None)
    return nodes.NodeFacts(time.time(), [job for jobs, _ in lists for job in jobs], unknown)


async def _webhooks(connection: Connection, kinds: Sequence[Kind]) -> webhooks.WebhookFacts:
    client, namespace = connection.client, connection.namespace
    hooks: list[webhooks.Hook] | Unknown = []
    for resource in (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS):
        found = await list_all(client, resource, None, partial(webhooks.read_hooks, resource.kind))
        if isinstance(found, Unknown):
            hooks = found
        elif isinstance(hooks, list):
            hooks += [hook for each in found for hook in each]
    services = {hook.service for hook in hooks} if isinstance(hooks, list) else set()
    reachable = {service: await _has_endpoints(client, *service) for service in services}
    # A dry run also finds those that are called by URL, and needs no access to webhooks. It would
    # only wait for the time-out of one that is known to be down.
    down = [] if isinstance(hooks, Unknown) else [h for h in hooks if reachable[h.service] is False]
    kinds = [kind for kind in kinds if not any(kind.name in hook.blocks for hook in down)]
    trials = await asyncio.gather(
        *(dry_run_create(client, resource_of(k), namespace, webhooks.trial_job(k)) for k in kinds)
    )
    refusals = {each.kind: each.message for each in trials if isinstance(each, Refusal)}
    return webhooks.WebhookFacts(hooks, reachable, refusals)


async def _has_endpoints(client: Client, namespace: str, name: str) -> bool | Unknown:
    service = await get(client, resources.SERVICES, namespace, name)
    if not isinstance(service, dict):
        return service or False
    if service["spec"].get("type") == "ExternalName":
        return Unknown("its Service leads outside the cluster")
    labels = f"kubernetes.io/service-name={name}"
    slices = await list_all(client, _SLICES, namespace, dict, labels=labels)
    return slices if isinstance(slices, Unknown) else webhooks.has_endpoints(slices)


async def _denied(
    client: Client, wanted: Sequence[Permission], operator: Operator | None = None
) -> list[Permission] | Unknown:
    """The permissions that the operator lacks or, if none is given, that the user lacks."""
    resource, subject = resources.ACCESS_REVIEWS, {}
    if operator:
        accounts, home = "system:serviceaccounts", operator.namespace
        groups = [accounts, f"{accounts}:{home}", "system:authenticated"]
        resource = _REVIEWS
        subject = {"user": f"system:serviceaccount:{home}:{operator.account}", "groups": groups}

    async def is_allowed(permission: Permission) -> bool:
        body = {"spec": {**subject, "resourceAttributes": permission.attributes}}
        answer = msgspec.json.decode(await client.create(resource, None, body))
        return bool(answer["status"]["allowed"])

    try:
        first = await is_allowed(wanted[0])  # alone, so that at most one request is refused
    except Forbidden:
        return Unknown(f"you may not create {resource.plural}")
    answers = [first, *await asyncio.gather(*map(is_allowed, wanted[1:]))]
    return [permission for permission, allowed in zip(wanted, answers, strict=True) if not allowed]
