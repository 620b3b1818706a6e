"""What `drawbar suspend`, `resume` and `delete` do to the jobs that they name."""

from drawbar.cli.choose_jobs import choose_jobs
from drawbar.cli.errors import warn
from drawbar.client.connection import Connection
from drawbar.client.control import delete_job, set_suspended
from drawbar.kube.errors import KubeError
from drawbar.model.kueue import QUEUE_LABEL


async def delete_jobs(connection: Connection, names: list[str], selector: str | None) -> None:
    for job in await choose_jobs(connection, names, selector):
        await delete_job(connection, job)
        print(f"{job.kind.name} {job.name} is deleted.")


async def suspend_jobs(
    connection: Connection, names: list[str], selector: str | None, *, is_suspended: bool
) -> None:
    jobs = await choose_jobs(connection, names, selector)
    done = "suspended" if is_suspended else "resumed"
    for job in (job for job in jobs if job.status.is_finished and selector is None):
        raise KubeError(f"{job.name} has {job.status.state}, so it cannot be {done}")
    for job in jobs:
        title = f"{job.kind.name} {job.name}"
        if job.status.is_finished:
            print(f"{title} has {job.status.state}, and is left as it is.")
            continue
        if job.policy.suspend == is_suspended:
            print(f"{title} is {'already' if is_suspended else 'not'} suspended.")
            continue
        await set_suspended(connection, job, is_suspended=is_suspended)
        print(f"{title} is {done}.")
        if queue := job.labels.get(QUEUE_LABEL):
            warn(
                f"{job.name} is in the queue {queue}, and Kueue may undo this; set `spec.active` "
                "of its Workload instead (see `kubectl get workloads`)"
            )
