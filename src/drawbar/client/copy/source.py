"""Decides where a job's files are read: in a replica that runs, or else on its volume."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from drawbar.client.connection import Connection
from drawbar.client.containers import Container, find_container, name_of
from drawbar.client.copy import volumes
from drawbar.client.copy.download import Download, NoTool, download
from drawbar.client.copy.unpack import CutOff
from drawbar.common.text import listed
from drawbar.kube.errors import KubeError, ServerError, Unreachable
from drawbar.kube.process import NotStarted
from drawbar.model.job import Job, Replica
from drawbar.model.kind import Manifest
from drawbar.model.volumes import Mount, lasting_mount, mounts_of, normal_path


@dataclass(frozen=True, slots=True)
class Source:
    job: Job
    replica: Replica
    container: str | None
    path: str

    @property
    def spec(self) -> Manifest:
        role = self.job.role(self.replica.role)
        return role.container_spec(self.container or role.container)

    @property
    def mounts(self) -> list[Mount]:
        return mounts_of(self.job.role(self.replica.role).pod_spec, self.spec)

    @property
    def whole_path(self) -> PurePosixPath | None:
        """None for a relative path in the image's own working directory, which is not known."""
        path = posixpath.join(self.spec.get("workingDir") or "", self.path)
        return normal_path(path) if path.startswith("/") else None

    @property
    def volume(self) -> Mount | None:
        return lasting_mount(self.mounts, path) if (path := self.whole_path) else None


def choose_source(
    job: Job, replicas: Sequence[Replica], container: str | None, path: str
) -> Source:
    """The first replica that has the path on a volume, as a launcher may not; or else the first."""
    sources = [Source(job, replica, container, path) for replica in replicas]
    return next((each for each in sources if each.volume), sources[0])


async def copy_out(
    connection: Connection,
    source: Source,
    destination: Path,
    image: str | None,
    *,
    on_wait: Callable[[str], None],
    on_bytes: Callable[[int], None],
) -> Download:
    """With an `image`, the volume is read by a pod of that image even while the replica runs."""
    job = source.job
    find = partial(find_container, connection, job, source.replica, source.container)
    if (found := await find()) and found.is_running and not image:
        try:
            return await download(connection, found, source.path, destination, on_bytes)
        except NoTool as missing:
            other = "try --image busybox" if source.volume else "add it, or write to a volume"
            raise KubeError(f"the image of {found.pod.name} has no {missing}; {other}") from None
        except (CutOff, NotStarted, ServerError, Unreachable):
            if not source.volume:
                raise
            # Most often the replica has just ended, and its status is yet to say so.
    manifest = _reader(connection, source, found, image)
    async with volumes.running(connection, job, manifest, on_wait) as reader:
        try:
            return await download(connection, reader, str(source.whole_path), destination, on_bytes)
        except NoTool as missing:
            used = manifest["spec"]["containers"][0]["image"]
            raise KubeError(f"the image {used} has no {missing}; try --image busybox") from None


def _reader(
    connection: Connection, source: Source, found: Container | None, image: str | None
) -> Manifest:
    job, holder, path = source.job, source.volume, source.whole_path
    replica, node = name_of(job, source.replica), found.pod.spec.node_name if found else ""
    if not (holder and path):
        paths = [str(each.path) for each in source.mounts if each.is_lasting]
        has = f"its volumes are at {listed(paths, 6)}" if paths else "it has none (see --volume)"
        state = "--image reads only volumes" if image else f"{replica} is not running"
        raise KubeError(f"{state}, and {source.path} is not on a volume that outlasts it; {has}")
    if "subPathExpr" in holder.mount:
        raise KubeError(
            f"{holder.path} is mounted with subPathExpr, so only a running replica can read it; "
            f"{connection.suggest(f'why {job.name}')} shows which run"
        )
    if holder.is_on_node and not node:
        raise KubeError(f"{holder.path} is a hostPath, and {replica} has no pod to name its node")
    container = {**source.spec, "image": image} if image else source.spec
    mounts = volumes.mounts_to_read(source.mounts, holder, path)
    return volumes.reader_pod(job, job.role(source.replica.role).template, container, mounts, node)
