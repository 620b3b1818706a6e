"""Makes the objects that a job needs once and that are never watched: claims and SSH keys.

So the operator needs no right to change or delete any claim, and none to read any Secret. A key
goes into one request, and the answer is dropped unread.
"""

import msgspec

from drawbar.jobs.kind import Manifest
from drawbar.jobs.labels import SSH_PRIVATE_KEY, SSH_PUBLIC_KEY, SSH_SECRET
from drawbar.jobs.model import Job
from drawbar.jobs.observed import NAME_TAKEN, Child
from drawbar.kube.client import Client
from drawbar.kube.errors import AlreadyExists, ApiError
from drawbar.kube.resources import SECRETS, VOLUME_CLAIMS

FIXTURES = {resource.kind: resource for resource in (SECRETS, VOLUME_CLAIMS)}


async def create_fixture(client: Client, job: Job, manifest: Manifest) -> bool:
    """Whether it is new. Raises unless the job can now use it."""
    resource, given = FIXTURES[manifest["kind"]], manifest["metadata"]
    if manifest.get("type") == SSH_SECRET:
        manifest = {**manifest, "stringData": _key_pair()}
    try:
        await client.create(resource, job.namespace, manifest)
    except AlreadyExists as error:
        if resource is SECRETS:
            return False  # its name holds the job's UID
        body = await client.get(resource, job.namespace, given["name"], metadata_only=True)
        found = msgspec.json.decode(body, type=Child).metadata
        # An earlier job's claim is about to go with that job.
        owner = job.uid if given["ownerReferences"] else None
        if found.deletion_timestamp or found.controller_uid != owner:
            raise ApiError(error.code, NAME_TAKEN, error.message) from None
        return False
    return True


def _key_pair() -> dict[str, str]:
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP521R1())  # FIPS builds of sshd take no Ed25519
    private = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption())
    public = key.public_key().public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH)
    return {SSH_PRIVATE_KEY: private.decode(), SSH_PUBLIC_KEY: f"{public.decode()}\n"}
