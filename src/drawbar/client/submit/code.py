"""Code that is sent with a job: its ConfigMap, and the job that mounts it."""

import base64
import hashlib
from collections.abc import Sequence

from msgspec import Struct

from drawbar.apis.registry import api_of
from drawbar.model import labels as keys
from drawbar.model.code import Code, key_of
from drawbar.model.job import Job
from drawbar.model.kind import Manifest

MAX_BYTES = 1 << 20  # of a ConfigMap's values


class CodeFile(Struct, frozen=True):
    path: str  # from the folder, with `/` between the parts
    data: bytes
    is_executable: bool = False


def config_map(job: Job, files: Sequence[CodeFile], salt: str) -> Manifest:
    """Build the ConfigMap. Its name changes with the code, so no pod sees other files."""
    digest = hashlib.sha256(repr((salt, files)).encode()).hexdigest()[:8]
    fields: Manifest = {}
    for number, file in enumerate(files):
        key = key_of(number, file.path)
        if (text := _as_text(file.data)) is None:
            fields.setdefault("binaryData", {})[key] = base64.b64encode(file.data).decode()
        else:
            fields.setdefault("data", {})[key] = text
    metadata = {"name": f"{job.name}-code-{digest}", "labels": {keys.JOB_NAME: job.name}}
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return {**head, "immutable": True, **fields}


def with_code(
    manifest: Manifest, job: Job, files: Sequence[CodeFile], config_map_name: str
) -> Manifest:
    executable = tuple(number for number, file in enumerate(files) if file.is_executable)
    code = Code(config_map_name, tuple(file.path for file in files), executable)
    return api_of(job.kind).with_code(manifest, job, code)


def _as_text(data: bytes) -> str | None:
    """Decode the data, but only if it is sure to pass through YAML and JSON unchanged."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if text.replace("\n", "").replace("\t", "").isprintable() else None
