"""Code that is sent with a job: the contents of its ConfigMaps, and the job that mounts them."""

import base64
import gzip
import hashlib
import io
import tarfile
from collections.abc import Sequence

import msgspec
from msgspec import Struct, structs

from drawbar.apis.registry import api_of
from drawbar.model.code import MAX_PLAIN_FILES, PART_KEY, Code, key_of
from drawbar.model.job import Job
from drawbar.model.kind import Manifest

MAX_BYTES = 10 << 20
MAX_FILES = 10_000
CODE_LABEL = "drawbar/code"  # of each ConfigMap, with the digest of the code as its value
_CONFIG_MAP_BYTES = 1 << 20  # of its values
_FILE_TIME = 946_684_800  # fixed, so that equal code is an equal archive; a wheel needs after 1980


class CodeFile(Struct, frozen=True):
    path: str  # from the folder, with `/` between the parts
    data: bytes
    is_executable: bool = False


class Bundle(Struct, frozen=True):
    """Code that is ready to be stored under any name."""

    layout: Code  # its `config_map` is where a copy is already, if that is known
    contents: Sequence[Manifest]  # `data` and `binaryData` of the first ConfigMap, and of each part

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.contents, order="sorted")).hexdigest()[:16]

    def config_maps(self, name: str) -> list[Manifest]:
        names = [name, *structs.replace(self.layout, config_map=name).part_names]
        head, labels = {"apiVersion": "v1", "kind": "ConfigMap"}, {CODE_LABEL: self.digest}
        return [
            {**head, "metadata": {"name": each, "labels": dict(labels)}, "immutable": True} | fields
            for each, fields in zip(names, self.contents, strict=True)
        ]

    def mounted(self, manifest: Manifest, job: Job, name: str) -> Manifest:
        code = structs.replace(self.layout, config_map=name)
        return api_of(job.kind).with_code(manifest, job, code)


def bundle(files: Sequence[CodeFile], requirements: str = "") -> Bundle:
    """Small code stays plain files, unless pip, which builds beside them, needs to write there."""
    size = sum(len(file.data) for file in files)
    if not requirements and size <= _CONFIG_MAP_BYTES and len(files) <= MAX_PLAIN_FILES:
        executable = tuple(number for number, file in enumerate(files) if file.is_executable)
        paths = tuple(file.path for file in files)
        return Bundle(Code("", paths, executable), [_plain(files)])
    archive = _archive(files)
    parts = [
        {"binaryData": {PART_KEY: base64.b64encode(archive[at : at + _CONFIG_MAP_BYTES]).decode()}}
        for at in range(0, len(archive), _CONFIG_MAP_BYTES)
    ]
    return Bundle(Code("", parts=len(parts), requirements=requirements), [{}, *parts])


def _plain(files: Sequence[CodeFile]) -> Manifest:
    fields: Manifest = {}
    for number, file in enumerate(files):
        key = key_of(number, file.path)
        if (text := _as_text(file.data)) is None:
            fields.setdefault("binaryData", {})[key] = base64.b64encode(file.data).decode()
        else:
            fields.setdefault("data", {})[key] = text
    return fields


def _archive(files: Sequence[CodeFile]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for file in files:
            entry = tarfile.TarInfo(file.path)
            entry.size, entry.mtime = len(file.data), _FILE_TIME
            entry.mode = 0o755 if file.is_executable else 0o644
            archive.addfile(entry, io.BytesIO(file.data))
    return gzip.compress(packed.getvalue(), compresslevel=6, mtime=0)


def _as_text(data: bytes) -> str | None:
    """Decode the data, but only if it is sure to pass through YAML and JSON unchanged."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if text.replace("\n", "").replace("\t", "").isprintable() else None
