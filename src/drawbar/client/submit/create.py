"""Creates a job together with its code.

The job must exist before it can own the ConfigMap. So it is created held, and released once the
code is there. Whenever the client dies, no ConfigMap is without an owner and no pod waits long.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Iterator

from drawbar.apis.registry import KINDS, read_job
from drawbar.client.connection import Connection
from drawbar.client.jobs import decode_job, list_names, resource_of
from drawbar.client.submit import sharing
from drawbar.client.submit.code import Bundle
from drawbar.common.merge import merged
from drawbar.kube.errors import AlreadyExists, KubeError, NotFound
from drawbar.kube.resources import CONFIG_MAPS, SECRETS, Resource
from drawbar.manifests.editing import suspension
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.kueue import QUEUE_LABEL

SUPPLIED = {resource.kind: resource for resource in (CONFIG_MAPS, SECRETS)}
SUBMISSION = "submit.drawbar/id"  # tells apart equal jobs that are submitted at the same time
_START_TIMEOUT = "drawbar/start-timeout"


class NameTaken(KubeError):
    pass


async def free_names(connection: Connection, wanted: str) -> Iterator[str]:
    """Return names to try: `train`, or else `train-8` after `train-7`, and so on."""
    listings = await asyncio.gather(*(list_names(connection, kind) for kind in KINDS))
    taken = {name for listing in listings for name in listing or ()}
    ends = (name.removeprefix(f"{wanted}-") for name in taken if name.startswith(f"{wanted}-"))
    numbers = [int(end) for end in ends if end.isdecimal() and len(end) < 6]
    last = max(numbers, default=1) if wanted in taken else 0
    return (f"{wanted}-{n}" if n > 1 else wanted for n in itertools.count(last + 1))


async def try_job(connection: Connection, manifest: Manifest) -> None:
    """Create the job as a dry run, to raise what creating it would."""
    await _create(connection, resource_of(read_job(manifest).kind), manifest, dry_run=True)


async def create_job(connection: Connection, manifest: Manifest, code: Bundle | None) -> Job:
    """Create the job and its code. On a failure or a cancellation, delete the job again."""
    wanted = read_job(manifest)
    if code is None:
        return decode_job(await _create(connection, resource_of(wanted.kind), manifest))
    async with contextlib.aclosing(sharing.places(connection, code, wanted.name)) as places:
        async for place in places:
            mounted = code.mounted(manifest, wanted, place.name)
            with contextlib.suppress(sharing.CopyLost):
                return await _create_with_code(connection, mounted, code, place)
    raise KubeError("the job's code was deleted as soon as it was stored; try again")


async def _create_with_code(
    connection: Connection, manifest: Manifest, code: Bundle, place: sharing.Place
) -> Job:
    manifest = merged(manifest, {"metadata": {"annotations": {SUBMISSION: secrets.token_hex(8)}}})
    wanted = read_job(manifest)
    resource, namespace = resource_of(wanted.kind), connection.namespace
    await try_job(connection, manifest)
    if place.is_new:
        with contextlib.suppress(NameTaken):  # by another job of the sweep, just now
            await _create(connection, CONFIG_MAPS, code.config_maps(place.name)[0], dry_run=True)
    hold, release = _hold_patches(wanted)
    try:
        job = decode_job(await _create(connection, resource, merged(manifest, hold)))
        if not _is_same_submission(job, wanted):
            raise _name_taken(connection, resource, job.name)
        await sharing.store(connection, code, place, job)
        # Kueue may put a job in a default queue, and then it alone may start the job.
        if not release or (QUEUE_LABEL in job.labels and QUEUE_LABEL not in wanted.labels):
            return job
        release = merged(release, {"metadata": {"uid": job.uid}})
        with connection.writing("patch", resource):
            await connection.client.patch(resource, namespace, job.name, release)
        return job
    except NameTaken:
        raise
    except (KubeError, asyncio.CancelledError) as error:
        if not await _roll_back(connection, wanted) and isinstance(error, KubeError):
            raise KubeError(
                f"{error}. {wanted.name} may be left without its code: remove it with "
                f"{_deletion(connection, resource, wanted.name)}"
            ) from error
        raise


async def apply_object(connection: Connection, manifest: Manifest) -> str:
    """Create or update a ConfigMap or Secret that came in the job's file, and say which."""
    resource, name = SUPPLIED[manifest["kind"]], manifest["metadata"].get("name", "")
    try:
        await _create(connection, resource, manifest)
    except NameTaken:
        fields = {k: v for k, v in manifest.items() if k in ("data", "binaryData", "stringData")}
        with connection.writing("patch", resource):
            await connection.client.patch(resource, connection.namespace, name, fields)
        return "Updated"
    return "Created"


def _hold_patches(job: Job) -> tuple[Manifest, Manifest]:
    """The patches that hold a job and release it."""
    if QUEUE_LABEL in job.labels:
        # Only Kueue may resume the job, so pods that find no code are timed out instead.
        if _START_TIMEOUT in job.annotations:
            return {}, {}
        hold, release = ({"metadata": {"annotations": {_START_TIMEOUT: v}}} for v in ("2m", None))
        return hold, release
    if job.policy.suspend:
        return {}, {}
    return suspension(job.kind, is_suspended=True), suspension(job.kind, is_suspended=False)


async def _roll_back(connection: Connection, wanted: Job) -> bool:
    """Delete a half-created job, and return whether it is gone.

    The answer to the create may never have come, so the job is recognised by its annotation.
    """
    client, resource = connection.client, resource_of(wanted.kind)
    try:
        job = decode_job(await client.get(resource, connection.namespace, wanted.name))
        if _is_same_submission(job, wanted):
            await client.delete(resource, job.namespace, job.name, uid=job.uid)
    except KubeError as error:
        return isinstance(error, NotFound)
    return True


async def _create(
    connection: Connection, resource: Resource, body: Manifest, *, dry_run: bool = False
) -> bytes:
    client, namespace, name = connection.client, connection.namespace, body["metadata"].get("name")
    with connection.writing("create", resource):
        try:
            return await client.create(resource, namespace, body, dry_run=dry_run)
        except AlreadyExists as error:
            if error.maybe_applied and not dry_run:
                return await client.get(resource, namespace, name)
            raise _name_taken(connection, resource, name) from error


def _is_same_submission(job: Job, wanted: Job) -> bool:
    return job.annotations.get(SUBMISSION) == wanted.annotations[SUBMISSION]


def _name_taken(connection: Connection, resource: Resource, name: str) -> NameTaken:
    return NameTaken(
        f"{resource.kind} {name} already exists in namespace {connection.namespace}; choose "
        f"another name with --name, or remove it with {_deletion(connection, resource, name)}"
    )


def _deletion(connection: Connection, resource: Resource, name: str) -> str:
    return connection.suggest(f"delete {resource.kind.lower()}/{name}")
