"""What `drawbar rerun` does: reads a job and its code back, changes it, and submits that."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import api_of
from drawbar.cli.errors import stop_on, warn
from drawbar.cli.job_from_args import with_flags
from drawbar.cli.options import ChangeFlags
from drawbar.cli.send_job import Submission
from drawbar.client.connection import Connection
from drawbar.client.jobs import find_job
from drawbar.client.submit import again
from drawbar.client.submit.create import free_names
from drawbar.client.submit.sharing import read_bundle
from drawbar.common.merge import merged
from drawbar.model.arguments import arguments_of
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.terminal.output import Terminal


@dataclass(frozen=True)
class Rerun:
    reference: str
    words: Sequence[str]
    replace: bool
    flags: ChangeFlags
    variables: Mapping[str, str]

    async def send(self, connection: Connection, *, follow: bool) -> int:
        submission = await self._prepare(connection, is_numbered=False)
        return await submission.send(connection, may_rename=self.flags.name is None, follow=follow)

    async def print(self, connection: Connection, *, output: str) -> int:
        (await self._prepare(connection, is_numbered=True)).print(output)
        return 0

    async def _prepare(self, connection: Connection, *, is_numbered: bool) -> Submission:
        old = await find_job(connection, self.reference)
        manifest = await again.read_manifest(connection, old)
        if self.words or self.replace:
            with stop_on(Uneditable):
                manifest = again.with_arguments(manifest, old, self.words, replace=self.replace)
        _warn_of_old_name(old, manifest)
        if self.flags.name is None:
            name = await again.series_name(connection, old)
            if is_numbered:
                name = next(await free_names(connection, name))
            manifest = merged(manifest, {"metadata": {"name": name}})
        manifest, job = with_flags(manifest, (), self.flags, self.variables)
        code = await read_bundle(connection, old)
        resolved = api_of(job.kind).with_runtime(job, old.runtime) if old.runtime else job
        if arguments := arguments_of(resolved):
            Terminal().note(f"Arguments: {shlex.join(arguments)}")
        return Submission(manifest, (), code, old.namespace, self.variables)


def _warn_of_old_name(old: Job, manifest: Manifest) -> None:
    first = (old.usual_pod_name(role.members[0]) for role in old.roles)
    spec = json.dumps(manifest["spec"])
    for pod in (pod for pod in first if re.search(rf"(?<![\w-]){re.escape(pod)}\b", spec)):
        warn(f"the job names {pod}, a pod of the old job; use a variable such as MASTER_ADDR")
