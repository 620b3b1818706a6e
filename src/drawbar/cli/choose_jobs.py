"""The jobs that a command's names or --selector stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from drawbar.cli.errors import warn
from drawbar.client.connection import Connection
from drawbar.client.jobs import find_job
from drawbar.client.watching import list_jobs
from drawbar.common.text import listed
from drawbar.kube.errors import ApiError, KubeError
from drawbar.model.job import Job

_BAD_REQUEST = 400


async def choose_jobs(
    connection: Connection, names: Sequence[str], selector: str | None
) -> list[Job]:
    """Find all before any is changed, so that a mistyped name changes nothing."""
    if selector is None:
        jobs = [await find_job(connection, name) for name in names]
        return list({job.uid: job for job in jobs}.values())
    with reading_selector(selector):
        listing = await list_jobs(connection, selector=selector)
    if listing.hidden:
        warn(f"you may not list {listed([kind.plural for kind in listing.hidden], 8)}")
    if not listing.jobs:
        await connection.require_namespace()
        raise KubeError(
            f"no job in namespace {connection.namespace} has the labels {selector}; check -l and -n"
        )
    return [each.job for each in listing.jobs]


@contextmanager
def reading_selector(selector: str | None) -> Iterator[None]:
    """Around a list: the API server is the judge of a selector."""
    try:
        yield
    except ApiError as error:
        if selector is None or error.code != _BAD_REQUEST:
            raise
        raise KubeError(
            f"--selector: got {selector!r}; write it as in sweep=lr, or 'seed in (1,2)'. The "
            f"cluster says: {error.message}"
        ) from error
