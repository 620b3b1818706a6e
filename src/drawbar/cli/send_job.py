"""What `drawbar submit` does: packs the code, creates the job, and reports both."""

import json
import re
import secrets
from collections.abc import Iterable

from msgspec import structs

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import read_job
from drawbar.checks import reading
from drawbar.checks.kueue import judge_queue
from drawbar.cli.cluster import on_cluster
from drawbar.cli.display.follow import follow_job
from drawbar.cli.errors import stop, stop_on, warn
from drawbar.cli.job_from_args import BuiltJob
from drawbar.client.connection import Connection
from drawbar.client.submit import code, create
from drawbar.client.submit.pack import CannotPack, Packed, format_size, pack_folder, pack_script
from drawbar.common.merge import merged
from drawbar.common.text import counted, listed
from drawbar.kube.errors import KubeError
from drawbar.kube.resources import CONFIG_MAPS
from drawbar.manifests.printing import print_objects
from drawbar.model.code import FOLDER, MAX_MOUNTS, config_map_of, mounted_paths
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.kueue import QUEUE_LABEL
from drawbar.terminal.output import Terminal

_MAX_ANNOTATION_BYTES = 256 * 1024
_MAX_NAME_TRIES = 20
_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY)(_|$)", re.I)


class Submission:
    def __init__(
        self, built: BuiltJob, namespace: str | None, variables: Iterable[str], *, has_folder: bool
    ) -> None:
        self._built = built
        self._terminal = Terminal()
        self._namespace = _one_namespace(built, namespace)
        self._supplied = [o for o in built.others if o.get("kind") in create.SUPPLIED]
        self._files: list[code.CodeFile] = []
        command = " ".join(role.command_line for role in built.job.roles)
        with stop_on(CannotPack):
            if has_folder:
                self._use_code(pack_folder(built.folder, built.script, command))
            elif built.script:
                self._use_code(pack_script(built.folder / built.script, command))
        if exposed := list(filter(_SECRET_VARIABLE.search, variables)):
            warn(f"all who can read the job will see {listed(exposed)}; keep secrets in a Secret")
        if rest := sorted({str(o.get("kind")) for o in built.others} - set(create.SUPPLIED)):
            warn(f"the file's {listed(rest)} will not be created; use `kubectl apply` for that")

    def print(self, output: str) -> None:
        manifest, config_map = self._objects(self._built.job.name, salt="")
        shown = [other for other in self._supplied if other["kind"] != "Secret"]
        if len(shown) < len(self._supplied):
            warn("the file's Secrets are not printed; create them from the file itself")
        objects = [*shown, *([config_map] if config_map else []), manifest]
        print_objects(objects, output)
        if any(_applied_bytes(each) > _MAX_ANNOTATION_BYTES for each in objects):
            warn(
                "this is too big for plain `kubectl apply`, which copies each object into an "
                "annotation of 256 KiB at most; use `kubectl apply --server-side -f -`"
            )

    def send(
        self, kubeconfig: str | None, context: str | None, *, may_rename: bool, follow: bool
    ) -> None:
        self._objects(self._built.job.name, salt="")  # report their errors before connecting

        async def work(connection: Connection) -> int:
            job = await self._create(connection, may_rename and bool(self._built.script))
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

        raise SystemExit(on_cluster(work, kubeconfig, context, self._namespace))

    async def _create(self, connection: Connection, may_rename: bool) -> Job:
        name = self._built.job.name
        await self._check_queue(connection)
        await self._check_existing_code(connection)
        if self._supplied:
            await create.try_job(connection, self._built.manifest)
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
        job = structs.replace(self._built.job, namespace=connection.namespace)
        if QUEUE_LABEL in job.labels:
            queues = await reading.local_queues(connection.client, job.namespace)
            for result in judge_queue(job, queues):
                if result.severity == "error":
                    raise KubeError(result.text)

    async def _check_existing_code(self, connection: Connection) -> None:
        """Check the code that a job saved from a cluster still mounts: that of the original."""
        config_map = config_map_of(self._built.job)
        in_file = [other.get("metadata", {}).get("name") for other in self._supplied]
        if self._files or not config_map or config_map in in_file:
            return
        found = await reading.get(
            connection.client, CONFIG_MAPS, connection.namespace, config_map, metadata_only=True
        )
        what, remedy = f"the job's code, ConfigMap {config_map},", "send your own with --code DIR"
        if found is None:
            raise KubeError(f"{what} is not in namespace {connection.namespace}; {remedy}")
        if isinstance(found, dict) and (owners := found["metadata"].get("ownerReferences")):
            warn(f"{what} is deleted with {owners[0]['name']}; keep that job, or {remedy}")

    async def _create_as(self, connection: Connection, name: str) -> Job:
        # The code of a job of this name that was just deleted may still be there.
        return await create.create_job(connection, *self._objects(name, secrets.token_hex()))

    def _objects(self, name: str, salt: str) -> tuple[Manifest, Manifest | None]:
        place = {"namespace": self._namespace} if self._namespace else {}
        manifest = merged(self._built.manifest, {"metadata": {"name": name, **place}})
        if not self._files:
            return manifest, None
        job = read_job(manifest, self._built.others)
        config_map = merged(code.config_map(job, self._files, salt), {"metadata": place})
        with stop_on(Uneditable):
            manifest = code.with_code(manifest, job, self._files, config_map["metadata"]["name"])
        return manifest, config_map

    def _use_code(self, packed: Packed) -> None:
        self._files = files = packed.files
        note = self._terminal.note
        size = format_size(sum(len(file.data) for file in files))
        what = files[0].path if len(files) == 1 else counted(len(files), "file")
        note(f"Code: {what} ({size}), in {FOLDER}.")
        if packed.secrets:
            note(f"Left out as likely secrets: {listed(sorted(packed.secrets), 20)}.")
        if packed.ignored:
            folders_first = sorted(packed.ignored, key=lambda name: (name[-1] != "/", name))
            note(f"Left out by ignore files: {listed(folders_first, 20)}.")
        if packed.unsupported:
            note(f"Left out: {listed(sorted(packed.unsupported), 10)}.")
        if len(mounted_paths([file.path for file in files])) < len(files):
            note(
                f"With over {MAX_MOUNTS} files, the code's subfolders are read-only. "
                f"The program can still write in {FOLDER} itself."
            )
        moved = {role.trainer.get("workingDir") for role in self._built.job.roles}
        for folder in sorted(filter(None, moved - {FOLDER})):
            warn(f"the working directory is {FOLDER}, where the code is, and not {folder}")
        for warning in packed.warnings:
            warn(warning)


def _one_namespace(built: BuiltJob, given: str | None) -> str | None:
    """Choose the namespace. As with kubectl, one in the file counts, and must agree with -n."""
    objects = [built.manifest, *(o for o in built.others if o.get("kind") in create.SUPPLIED)]
    written = {(each.get("metadata") or {}).get("namespace") for each in objects}
    names = sorted(filter(None, {given, *written}))
    if len(names) > 1:
        stop(f"the file and -n name the namespaces {listed(names)}; make them agree")
    return names[0] if names else None


def _applied_bytes(manifest: Manifest) -> int:
    """Estimate the size of `kubectl apply`'s annotation. Go writes `<` in six bytes."""
    text = json.dumps(manifest, separators=(",", ":"), ensure_ascii=False)
    return len(text.encode()) + 5 * sum(map(text.count, "<>&")) + 1024
