"""Stores one copy of equal code for all jobs of a namespace, and reads a job's copy back.

Each job is an owner of the copy's first ConfigMap, which owns the parts of an archive. So another
job costs no write of the archive, and the garbage collector removes the copy after its last job.

The collector may be deleting a copy whose owners have all gone, and older versions would not notice
a new owner. So such a copy is never used again, and a job keeps a copy only if another owner was
still there after it had joined.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, Sequence

import msgspec
from msgspec import Struct

from drawbar.apis.registry import KINDS
from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.jobs import resource_of
from drawbar.client.submit.code import Bundle
from drawbar.common.merge import merged
from drawbar.kube.errors import AlreadyExists, Forbidden, Invalid, KubeError, NotFound
from drawbar.kube.resources import CONFIG_MAPS, Resource
from drawbar.model.code import code_of
from drawbar.model.job import Job
from drawbar.model.kind import Manifest

_SHARED_NAMES = 3  # a name is out of use while its last copy is being deleted
_MAX_OWNERS = 1000  # each adds about 200 bytes to an object of limited size
_MAX_OWNERS_ASKED = 20


class CopyLost(KubeError):
    """The job cannot have the copy that it names. Another place may do."""


class Place(Struct, frozen=True):
    name: str
    is_new: bool


async def places(
    connection: Connection, bundle: Bundle, job_name: str
) -> AsyncGenerator[Place, None]:
    """Yield the places to try. The last is the job's own, which needs only the right to create."""
    shared = f"drawbar-code-{bundle.digest}"
    names = [bundle.layout.config_map, shared]
    names += (f"{shared}-{number}" for number in range(2, _SHARED_NAMES + 1))
    with contextlib.suppress(Forbidden):
        for name in filter(None, dict.fromkeys(names)):
            found = await _metadata(connection, CONFIG_MAPS, name)
            if found is None:
                if name != bundle.layout.config_map:
                    yield Place(name, is_new=True)
            elif _has_room(found) and await _is_in_use(connection, found):
                with contextlib.suppress(NotFound, Invalid):
                    await _patch(connection, found)  # changes nothing, and tests the right
                    yield Place(name, is_new=False)
    yield Place(f"{job_name}-code-{secrets.token_hex(4)}", is_new=True)


async def store(connection: Connection, bundle: Bundle, place: Place, job: Job) -> None:
    """Make the job an owner of the copy, and create whatever of that is missing."""
    first, *parts = bundle.config_maps(place.name)
    owner = _owner(resource_of(job.kind), job.name, job.uid)
    found = await _provide(connection, first, owner, is_new=place.is_new)
    is_new = _is_owned(found, owner)
    if not is_new:
        await _join(connection, found, owner)
    # Whoever created the first ConfigMap may still be at work, or may have been killed.
    owner = _owner(CONFIG_MAPS, place.name, found["uid"])
    for part in parts:
        if not _is_owned(await _provide(connection, part, owner, is_new=is_new), owner):
            raise CopyLost(f"ConfigMap {part['metadata']['name']} is being deleted")


async def read_bundle(connection: Connection, job: Job) -> Bundle | None:
    """Read the code that was sent with the job, if any was."""
    if not (code := code_of(job)):
        return None

    async def read(name: str) -> Manifest:
        try:
            with connection.reading("get", CONFIG_MAPS.plural, job.namespace):
                body = await connection.client.get(CONFIG_MAPS, job.namespace, name)
        except NotFound:
            raise KubeError(
                f"the code of {job.name} is gone (ConfigMap {name}); use `drawbar submit`"
            ) from None
        found = msgspec.json.decode(body)
        return {field: found[field] for field in ("data", "binaryData") if field in found}

    return Bundle(code, await asyncio.gather(*map(read, [code.config_map, *code.part_names])))


async def _provide(
    connection: Connection, config_map: Manifest, owner: Manifest, *, is_new: bool
) -> Manifest:
    """Create the ConfigMap unless it exists, and return the metadata of the one that is there."""
    name = config_map["metadata"]["name"]
    if not is_new and (found := await _metadata(connection, CONFIG_MAPS, name)):
        return found
    owned = merged(config_map, {"metadata": {"ownerReferences": [owner]}})
    with connection.writing("create", CONFIG_MAPS), contextlib.suppress(AlreadyExists):
        body = await connection.client.create(CONFIG_MAPS, connection.namespace, owned)
        return dict(msgspec.json.decode(body)["metadata"])
    if found := await _metadata(connection, CONFIG_MAPS, name):
        return found
    raise CopyLost(f"ConfigMap {name} was deleted")


async def _join(connection: Connection, found: Manifest, owner: Manifest) -> None:
    lost = CopyLost(f"ConfigMap {found['name']} is being deleted")
    if not await _is_in_use(connection, found):
        raise lost
    try:
        with connection.writing("patch", CONFIG_MAPS):
            addition = {"op": "add", "path": "/metadata/ownerReferences/-", "value": owner}
            await _patch(connection, found, addition)
    except (NotFound, Invalid, Forbidden, NotAllowed) as error:
        raise lost from error
    if not await _is_in_use(connection, found):
        raise lost


async def _patch(connection: Connection, found: Manifest, *changes: Manifest) -> None:
    """A JSON patch, since the jobs of a sweep may join at once, and appends do not conflict."""
    same = {"op": "test", "path": "/metadata/uid", "value": found["uid"]}
    client, namespace = connection.client, connection.namespace
    await client.patch(CONFIG_MAPS, namespace, found["name"], [same, *changes])


def _has_room(found: Manifest) -> bool:
    return len(found.get("ownerReferences", ())) < _MAX_OWNERS


async def _is_in_use(connection: Connection, found: Manifest) -> bool:
    """Whether a job that this metadata names as an owner is there now."""
    resources = {kind.name: resource_of(kind) for kind in KINDS}
    owners: Sequence[Manifest] = found.get("ownerReferences", ())
    for owner in () if "deletionTimestamp" in found else owners[::-1][:_MAX_OWNERS_ASKED]:
        if owner["kind"] in resources:
            with contextlib.suppress(Forbidden):
                job = await _metadata(connection, resources[owner["kind"]], owner["name"])
                if job and job["uid"] == owner["uid"] and "deletionTimestamp" not in job:
                    return True
    return False


async def _metadata(connection: Connection, resource: Resource, name: str) -> Manifest | None:
    try:
        body = await connection.client.get(resource, connection.namespace, name, metadata_only=True)
    except NotFound:
        return None
    return dict(msgspec.json.decode(body)["metadata"])


def _owner(resource: Resource, name: str, uid: str) -> Manifest:
    return {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": uid}


def _is_owned(found: Manifest, owner: Manifest) -> bool:
    return any(each["uid"] == owner["uid"] for each in found.get("ownerReferences", ()))
