"""Suspends, resumes and deletes a job. A newer job of the same name is never touched."""

import contextlib

from drawbar.client.connection import Connection
from drawbar.client.jobs import resource_of
from drawbar.common.merge import merged
from drawbar.kube.errors import Conflict, Forbidden, KubeError, NotFound
from drawbar.kube.resources import CONFIG_MAPS
from drawbar.manifests.editing import suspension
from drawbar.model.code import config_map_of
from drawbar.model.job import Job


async def set_suspended(connection: Connection, job: Job, *, is_suspended: bool) -> None:
    if not is_suspended:
        await _require_code(connection, job)
    # `spec.suspend` holds a job of any kind, so remove it unless it is the kind's own field.
    patch = merged(
        {"metadata": {"uid": job.uid}, "spec": {"suspend": None}},
        suspension(job.kind, is_suspended=is_suspended),
    )
    resource = resource_of(job.kind)
    with connection.writing("patch", resource):
        await connection.client.patch(resource, job.namespace, job.name, patch)


async def delete_job(connection: Connection, job: Job) -> None:
    """A job that has already gone, or was replaced, counts as deleted."""
    resource = resource_of(job.kind)
    with connection.writing("delete", resource), contextlib.suppress(NotFound, Conflict):
        await connection.client.delete(
            resource, job.namespace, job.name, uid=job.uid, propagation="Background"
        )


async def _require_code(connection: Connection, job: Job) -> None:
    if name := config_map_of(job):
        try:
            with contextlib.suppress(Forbidden):
                await connection.client.get(CONFIG_MAPS, job.namespace, name, metadata_only=True)
        except NotFound:
            raise KubeError(
                f"the code of {job.name} is not there (ConfigMap {name}), as happens when "
                "`submit` is cut off; delete the job and submit it again"
            ) from None
