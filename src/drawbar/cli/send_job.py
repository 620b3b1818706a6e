"""What `drawbar submit` does: creates the job with its code, and says so."""

import json
import re
from collections.abc import Mapping, Sequence

from msgspec import structs

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import read_job
from drawbar.checks import reading
from drawbar.checks.kueue import judge_queue
from drawbar.cli.display.follow import follow_job
from drawbar.cli.errors import stop, stop_on, warn
from drawbar.client.connection import Connection
from drawbar.client.submit import create
from drawbar.client.submit.code import Bundle
from drawbar.client.submit.requirements import PASSWORD
from drawbar.common.merge import merged
from drawbar.common.text import listed
from drawbar.kube.errors import KubeError
from drawbar.kube.resources import CONFIG_MAPS
from drawbar.manifests.printing import print_objects
from drawbar.model.code import config_map_of
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.kueue import QUEUE_LABEL
from drawbar.terminal.output import Terminal

_MAX_ANNOTATION_BYTES = 256 * 1024
_MAX_NAME_TRIES = 20
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY)(_|$)", re.I)


class Submission:
    """A valid job, the other objects of its files, and its code."""

    def __init__(
        self,
        manifest: Manifest,
        others: Sequence[Manifest],
        code: Bundle | None,
        namespace: str | None,
        variables: Mapping[str, str],
    ) -> None:
        self._terminal = Terminal()
        self._supplied = [o for o in others if o.get("kind") in create.SUPPLIED]
        self.namespace = _one_namespace([manifest, *self._supplied], namespace)
        self._place = {"metadata": {"namespace": self.namespace} if self.namespace else {}}
        self._manifest, self._code = merged(manifest, self._place), code
        self._job = read_job(self._manifest, others)
        self._objects()  # report their errors before connecting
        exposed = [
            n for n, v in variables.items() if _SECRET_VARIABLE.search(n) or PASSWORD.search(v)
        ]
        if exposed:
            warn(f"all who can read the job will see {listed(exposed)}; keep secrets in a Secret")
        if rest := sorted({str(o.get("kind")) for o in others} - set(create.SUPPLIED)):
            warn(f"the file's {listed(rest)} will not be created; use `kubectl apply` for that")

    def print(self, output: str) -> None:
        shown = [other for other in self._supplied if other["kind"] != "Secret"]
        if len(shown) < len(self._supplied):
            warn("the file's Secrets are not printed; create them from the file itself")
        objects = [*shown, *self._objects()]
        print_objects(objects, output)
        if any(_applied_bytes(each) > _MAX_ANNOTATION_BYTES for each in objects):
            warn(
                "this is too big for plain `kubectl apply`, which copies each object into an "
                "annotation of 256 KiB at most; use `kubectl apply --server-side -f -`"
            )

    async def send(self, connection: Connection, *, may_rename: bool, follow: bool) -> int:
        """Create the job, and return the exit status."""
        job = await self._create(connection, may_rename)
        where = f"namespace {job.namespace} of {connection.client.cluster.origin}"
        self._terminal.note(f"Submitted {job.kind.name} {job.name} to {where}.")
        queue = job.labels.get(QUEUE_LABEL)
        if queue is not None and not job.policy.suspend:
            warn(f"Kueue did not hold the job, so it does not wait in {queue}")
        if follow:
            return await follow_job(connection, job, self._terminal)
        self._terminal.note(f"Follow it with {connection.suggest(f'logs -f {job.name}')}.")
        self._terminal.write(f"{job.name}\n")
        return 0

    async def _create(self, connection: Connection, may_rename: bool) -> Job:
        name = self._job.name
        await self._check_queue(connection)
        await self._check_existing_code(connection)
        if self._supplied:
            await create.try_job(connection, self._manifest)
        for other in self._supplied:
            done = await create.apply_object(connection, other)
            self._terminal.note(f"{done} {other['kind']} {other['metadata'].get('name')}.")
        if may_rename:
            names = await create.free_names(connection, name)
            for _, name in zip(range(_MAX_NAME_TRIES), names, strict=False):
                try:
                    return await self._create_as(connection, name)
                except create.NameTaken:
                    continue  # another submission was quicker
        return await self._create_as(connection, name)

    async def _check_queue(self, connection: Connection) -> None:
        """Refuse a queue that does not exist, since Kueue would hold the job for ever."""
        job = structs.replace(self._job, namespace=connection.namespace)
        if QUEUE_LABEL in job.labels:
            queues = await reading.local_queues(connection.client, job.namespace)
            for result in judge_queue(job, queues):
                if result.severity == "error":
                    raise KubeError(result.text)

    async def _check_existing_code(self, connection: Connection) -> None:
        """Check the code that a job saved from a cluster still mounts: that of the original."""
        config_map = config_map_of(self._job)
        in_file = [other.get("metadata", {}).get("name") for other in self._supplied]
        if self._code or not config_map or config_map in in_file:
            return
        found = await reading.get(
            connection.client, CONFIG_MAPS, connection.namespace, config_map, metadata_only=True
        )
        what, remedy = f"the job's code, ConfigMap {config_map},", "send your own with --code DIR"
        if found is None:
            raise KubeError(f"{what} is not in namespace {connection.namespace}; {remedy}")
        if isinstance(found, dict) and (owners := found["metadata"].get("ownerReferences")):
            names = listed([owner["name"] for owner in owners])
            warn(f"{what} is deleted with {names}; use `drawbar rerun`, or {remedy}")

    async def _create_as(self, connection: Connection, name: str) -> Job:
        named = merged(self._manifest, {"metadata": {"name": name}})
        return await create.create_job(connection, named, self._code)

    def _objects(self) -> list[Manifest]:
        """The job with a copy of the code that is its own, as nothing would remove a shared one."""
        if not (code := self._code):
            return [self._manifest]
        name = f"{self._job.name}-code-{code.digest[:8]}"
        with stop_on(Uneditable):
            manifest = code.mounted(self._manifest, self._job, name)
        return [*(merged(each, self._place) for each in code.config_maps(name)), manifest]


def _one_namespace(objects: Sequence[Manifest], given: str | None) -> str | None:
    """Choose the namespace. As with kubectl, one in the file counts, and must agree with -n."""
    written = {(each.get("metadata") or {}).get("namespace") for each in objects}
    names = sorted(filter(None, {given, *written}))
    if len(names) > 1:
        stop(f"the file and -n name the namespaces {listed(names)}; make them agree")
    return names[0] if names else None


def _applied_bytes(manifest: Manifest) -> int:
    """Estimate the size of `kubectl apply`'s annotation. Go writes `<` in six bytes."""
    text = json.dumps(manifest, separators=(",", ":"), ensure_ascii=False)
    return len(text.encode()) + 5 * sum(map(text.count, "<>&")) + 1024
