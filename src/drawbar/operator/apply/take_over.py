"""Takes a running pod over from the Job through which another operator ran it.

The Job would replace a pod that Drawbar deletes, so it has to go and leave its pod behind. Each
step can be repeated, and none stops a container.
"""

import contextlib

from msgspec import structs

from drawbar.apis.registry import api_of
from drawbar.kube.client import Client
from drawbar.kube.errors import NotFound
from drawbar.kube.resources import JOBS, PODS
from drawbar.lifecycle.objects.children import child_metadata
from drawbar.model.job import Job, Replica
from drawbar.model.pod import Pod
from drawbar.model.status import seconds_of
from drawbar.operator.apply.writes import Writer
from drawbar.operator.observe.decoding import decode_child, decode_pod
from drawbar.operator.observe.job_cache import StoredJob


def replica_in_job(job: Job) -> Replica | None:
    """The replica that a Job may run, if another operator began this job and did not end it."""
    status = job.status
    is_theirs = status.conditions and status.memory is None and not status.is_finished
    if not is_theirs or job.deleting or job.policy.managed_elsewhere:
        return None
    return job.naming.unindexed if api_of(job.kind).upstream_uses_job else None


async def take_over(client: Client, writer: Writer, stored: StoredJob) -> bool:
    """Take the next steps. Returns whether the job can be planned as it is stored."""
    job = stored.job
    if not (replica := replica_in_job(job)):
        return True
    name = job.usual_pod_name(replica)
    with contextlib.suppress(NotFound):
        found = decode_child(await client.get(JOBS, job.namespace, name, metadata_only=True))
        if found.metadata.controller_uid == job.uid:
            if not found.metadata.deletion_timestamp:
                uid = found.metadata.uid
                await client.delete(JOBS, job.namespace, name, uid=uid, propagation="Orphan")
            return False  # until the garbage collector has released its pods
    selector = ",".join(f"{k}={v}" for k, v in {**job.pod_labels, "job-name": name}.items())
    listing = await client.list(PODS, job.namespace, decode=decode_pod, labels=selector)
    pods = [pod for pod in listing.items if pod.metadata.controller_uid in (None, job.uid)]
    for pod in pods:
        if not pod.metadata.controller_uid:
            metadata = child_metadata(job, pod.name, job.replica_labels(replica))
            patch = {"metadata": {**metadata, "uid": pod.metadata.uid}}
            await client.patch(PODS, job.namespace, pod.name, patch)
        await writer.recover_pod(job, pod.name)  # the plan must not run ahead of the watch
    if pods and (latest := max(pods, key=_recency).name) != (job.status.adopted_pod or name):
        await writer.write_status(stored, structs.replace(job.status, adopted_pod=latest))
        return False
    return True


def _recency(pod: Pod) -> tuple[float, bool]:
    """A Job keeps the pods of its failed tries."""
    return seconds_of(pod.metadata.creation_timestamp), pod.status.phase != "Failed"
