"""Turns an action into API requests. Responses go into the caches, so later passes see them."""

from typing import Any

import msgspec
from msgspec import Struct

from drawbar.apis.registry import api_of, framework_of
from drawbar.frameworks.base import shared_children
from drawbar.kube import errors
from drawbar.kube.cache import Cache, State
from drawbar.kube.client import Client
from drawbar.lifecycle.actions import Action, Create, Delete, DeleteJob, OpenGate, StopPod, Update
from drawbar.lifecycle.objects.updates import update_patch
from drawbar.model import labels
from drawbar.model.env_sources import CONFIG_MAP
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.observed import NAME_TAKEN, Child
from drawbar.model.status import Status
from drawbar.operator.apply.unwatched import UNWATCHED, create_unwatched
from drawbar.operator.observe.children import Children, pod_group_crd_missing
from drawbar.operator.observe.job_cache import JobCache, StoredJob, key_of

_LABEL_REMOVED = "LabelRemoved"


class _Labels(Struct):
    labels: dict[str, str] = {}


class _Labelled(Struct):
    metadata: _Labels


_LABELLED = msgspec.json.Decoder(_Labelled)


class Writer:
    def __init__(self, client: Client, jobs: JobCache, children: Children) -> None:
        self._client = client
        self._jobs = jobs.caches
        self._children = children.caches

    async def write_status(self, stored: StoredJob, status: Status) -> None:
        """Raises Conflict if the job has changed since it was read."""
        job, cache = stored.job, self._jobs[stored.job.kind.name]
        value = api_of(job.kind).written_status(job, status)
        patch: list[Manifest] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": stored.version},
            {"op": "add", "path": "/status", "value": value},
        ]
        resource, namespace = cache.resource, job.namespace
        body = await self._client.patch(resource, namespace, job.name, patch, subresource="status")
        cache.remember(body)

    async def carry_out(self, job: Job, action: Action) -> bool:
        """Send the action. Returns False if it was done already or its object is gone."""
        pods = self._children["Pod"]
        match action:
            case Create(manifest) if manifest["kind"] in UNWATCHED:
                has_pods = bool(pods.by_index(key_of(job)))
                return await create_unwatched(self._client, job, manifest, has_pods=has_pods)
            case Create(manifest):
                return await self._create(job, manifest)
            case Update(manifest, uid):
                return await self._update(job, manifest, uid)
            case OpenGate(name, uid, annotations):
                change: Manifest = {"metadata": {"annotations": annotations}}
                return await self._patch(pods, job, name, uid, change)
            case StopPod(name, uid):
                change = {"spec": {"activeDeadlineSeconds": 1}}
                return await self._patch(pods, job, name, uid, change)
            case Delete(kind, name, uid, force):
                return await self._delete(self._children[kind], job, name, uid, force)
            case DeleteJob():
                return await self._delete(self._jobs[job.kind.name], job, job.name, job.uid, False)

    async def recover_pod(self, job: Job, name: str) -> bool:
        """Put a pod that lost our label back in the cache. Returns False if it is really gone."""
        cache = self._children["Pod"]
        try:
            body = await self._client.get(cache.resource, job.namespace, name)
            if msgspec.json.decode(body, type=Child).metadata.controller_uid != job.uid:
                return False
            if not _is_watched(body):
                body = await self._restore_label(cache, job, {"kind": "Pod"}, body)
        except (errors.NotFound, errors.Forbidden, errors.Invalid, errors.BadRequest):
            return False
        except errors.ApiError as error:
            if error.reason == _LABEL_REMOVED:
                return False  # a pod that cannot be watched counts as gone
            raise
        cache.remember(body)
        return cache.get(job.namespace, name) is not None

    async def _create(self, job: Job, manifest: Manifest) -> bool:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        cache, is_new = self._children[kind], True
        try:
            body = await self._client.create(
                cache.resource, job.namespace, manifest, metadata_only=kind == CONFIG_MAP
            )
        except errors.NotFound as error:
            if kind != "PodGroup" or cache.state is not State.MISSING:
                raise
            message = pod_group_crd_missing(cache.resource)
            raise errors.ApiError(error.code, error.reason, message) from None
        except (errors.AlreadyExists, errors.Forbidden, errors.BadRequest, errors.Invalid) as error:
            # Admission refuses before the name is checked, and a child that the user may supply
            # need not be created if it exists.
            is_taken = isinstance(error, errors.AlreadyExists)
            if not is_taken and (kind, name) not in shared_children(framework_of(job), job):
                raise
            is_new = error.maybe_applied
            try:
                body = await self._client.get(cache.resource, job.namespace, name)
            except errors.NotFound:
                if not is_taken:
                    raise error from None
                return False
            if msgspec.json.decode(body, type=Child).metadata.controller_uid != job.uid:
                raise errors.ApiError(error.code, NAME_TAKEN, error.message) from None
        if not _is_watched(body):
            body = await self._restore_label(cache, job, manifest, body)
        cache.remember(body)
        return is_new

    async def _update(self, job: Job, manifest: Manifest, uid: str) -> bool:
        cache, name = self._children[manifest["kind"]], manifest["metadata"]["name"]
        try:
            body = await self._client.get(cache.resource, job.namespace, name)
        except errors.NotFound:
            cache.forget(job.namespace, name, uid)
            return False
        patch = update_patch(msgspec.json.decode(body), manifest)
        return await self._patch(cache, job, name, uid, patch)

    async def _restore_label(
        self, cache: Cache[Any], job: Job, manifest: Manifest, body: bytes
    ) -> bytes:
        """Add the label that the watch selects by, or the cached child would never be updated."""
        metadata = msgspec.json.decode(body, type=Child).metadata
        if manifest["kind"] == "Pod":
            change = {"metadata": {"labels": {labels.OPERATOR_NAME: job.kind.controller}}}
        else:
            change = update_patch(msgspec.json.decode(body), manifest)
        patch = _with_uid_precondition(metadata.uid, change)
        body = await self._client.patch(cache.resource, job.namespace, metadata.name, patch)
        if not _is_watched(body):
            raise errors.ApiError(
                403,
                _LABEL_REMOVED,
                f"an admission webhook or policy keeps removing the label {labels.OPERATOR_NAME} "
                f"from {cache.resource.kind} {metadata.name}, so the operator cannot watch it",
            )
        return body

    async def _patch(
        self, cache: Cache[Any], job: Job, name: str, uid: str, change: Manifest
    ) -> bool:
        patch = _with_uid_precondition(uid, change)
        try:
            cache.remember(await self._client.patch(cache.resource, job.namespace, name, patch))
        except errors.Conflict:
            return False
        except (errors.NotFound, errors.Invalid) as error:
            has_successor = any(cause.field == "metadata.uid" for cause in error.causes)
            if isinstance(error, errors.Invalid) and not has_successor:
                raise
            cache.forget(job.namespace, name, uid)
            return False
        return True

    async def _delete(self, cache: Cache[Any], job: Job, name: str, uid: str, force: bool) -> bool:
        try:
            body = await self._client.delete(
                cache.resource,
                job.namespace,
                name,
                uid=uid,
                grace_seconds=0 if force else None,
                propagation="Background",
            )
        except errors.Conflict:
            return False
        except errors.NotFound:
            cache.forget(job.namespace, name, uid)
            return False
        cache.remember_deleted(job.namespace, name, uid, body)
        return True


def _with_uid_precondition(uid: str, change: Manifest) -> Manifest:
    return {**change, "metadata": {**change.get("metadata", {}), "uid": uid}}


def _is_watched(body: bytes) -> bool:
    return labels.OPERATOR_NAME in _LABELLED.decode(body).metadata.labels
