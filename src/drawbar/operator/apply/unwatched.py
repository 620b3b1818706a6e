"""Creates the children that are never watched: volume claims and Secrets with SSH keys.

So the operator needs no permission to change or delete a claim, or to read a Secret. A key goes
into one request, and the response is not read.
"""

import contextlib
import time
from functools import partial

import msgspec

from drawbar.common.merge import merged
from drawbar.kube.client import Client
from drawbar.kube.errors import AlreadyExists, ApiError, Forbidden, NotFound
from drawbar.kube.resources import SECRETS, VOLUME_CLAIMS
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.labels import RETAINED, SSH_PRIVATE_KEY, SSH_PUBLIC_KEY, SSH_SECRET
from drawbar.model.observed import NAME_TAKEN, Child
from drawbar.model.status import Status

UNWATCHED = {resource.kind: resource for resource in (SECRETS, VOLUME_CLAIMS)}
# A Secret that is there before a new job's may be that of a deleted job of the same name. One that
# the garbage collector has left for this long is taken to be meant for this job.
_COLLECTION_SECONDS = 30


async def create_unwatched(client: Client, job: Job, manifest: Manifest, *, has_pods: bool) -> bool:
    """Create the object, and return whether it is new. Raises if the job cannot use it.

    This runs again for each attempt and each new operator. Admission comes before the name check,
    so a quota that the object itself has filled gives Forbidden instead of AlreadyExists.
    """
    if UNWATCHED[manifest["kind"]] is SECRETS:
        return await _create_secret(client, job, manifest, has_pods or _has_had_pods(job.status))
    return await _create_claim(client, job, manifest)


async def _create_claim(client: Client, job: Job, manifest: Manifest) -> bool:
    given = manifest["metadata"]
    if not given["ownerReferences"]:
        manifest = merged(manifest, {"metadata": {"annotations": {RETAINED: "true"}}})
    get = partial(client.get, VOLUME_CLAIMS, job.namespace, given["name"], metadata_only=True)
    try:
        body = await get()
    except NotFound:
        with contextlib.suppress(AlreadyExists):
            await client.create(VOLUME_CLAIMS, job.namespace, manifest)
            return True
        body = await get()
    found = msgspec.json.decode(body, type=Child).metadata
    # An earlier job's claim is about to be deleted with that job.
    owner = job.uid if given["ownerReferences"] and not _is_restored(job, body) else None
    if found.deletion_timestamp or found.controller_uid != owner:
        raise ApiError(409, NAME_TAKEN, f"the claim {given['name']} already exists")
    return False


def _is_restored(job: Job, claim: bytes) -> bool:
    """Whether the claim belonged to a job of this name, and lost its owner in a restore."""
    metadata = msgspec.json.decode(claim)["metadata"]
    if metadata.get("ownerReferences") or RETAINED in metadata.get("annotations", {}):
        return False
    return bool(job.pod_labels.items() <= metadata.get("labels", {}).items())


async def _create_secret(client: Client, job: Job, manifest: Manifest, was_created: bool) -> bool:
    if manifest.get("type") == SSH_SECRET:
        manifest = {**manifest, "stringData": _key_pair()}
    try:
        await client.create(SECRETS, job.namespace, manifest)
    except AlreadyExists as error:
        is_own = was_created or error.maybe_applied or job.uid[:8] in manifest["metadata"]["name"]
        age = time.time() + client.clock_offset - job.created
        if is_own or job.status.past_attempts or age > _COLLECTION_SECONDS:
            return False
        raise ApiError(error.code, NAME_TAKEN, error.message) from None
    except Forbidden:
        if was_created:
            return False
        raise
    return True


def _has_had_pods(status: Status) -> bool:
    """Whether the job has had a pod, which proves that its Secrets were created."""
    has_run = any(attempt.running_time for attempt in status.past_attempts)
    return has_run or any(failure.pod for failure in status.failures)


def _key_pair() -> dict[str, str]:
    from cryptography.hazmat.primitives import serialization as ssh
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP521R1())  # FIPS builds of sshd take no Ed25519
    private = key.private_bytes(ssh.Encoding.PEM, ssh.PrivateFormat.OpenSSH, ssh.NoEncryption())
    public = key.public_key().public_bytes(ssh.Encoding.OpenSSH, ssh.PublicFormat.OpenSSH)
    return {SSH_PRIVATE_KEY: private.decode(), SSH_PUBLIC_KEY: f"{public.decode()}\n"}
