"""Loads manifest files: finds their jobs and other objects, and checks each against its schema."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem

from msgspec import Struct
from msgspec.structs import replace

from drawbar.apis.base import Api
from drawbar.apis.fields import STRINGS
from drawbar.apis.registry import APIS, find_api, read_job
from drawbar.apis.schema import ANY_OBJECT, STRING, conform, list_of, record
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import closest, shown, suggest
from drawbar.manifests.autocorrect import Corrector
from drawbar.manifests.contents import MAX_MESSAGES, Contents, FoundJob, FoundRuntime, in_order
from drawbar.manifests.documents import Node, read_documents
from drawbar.manifests.editing import with_name
from drawbar.model.env_sources import with_keys_from
from drawbar.model.job import RuntimeRef
from drawbar.model.kind import Manifest, metadata_of
from drawbar.model.runtimes import runtime_json

# Set by the API server, and dropped so that a saved job is read as a new one.
_SERVER_FIELDS = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
    "clusterName",
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_METADATA = record(
    name=STRING,
    generateName=STRING,
    namespace=STRING,
    labels=STRINGS,
    annotations=STRINGS,
    finalizers=list_of(STRING),
    ownerReferences=list_of(ANY_OBJECT),
    **{field: {} for field in _SERVER_FIELDS},
)
_HEAD: Manifest = {"apiVersion": STRING, "kind": STRING, "metadata": _METADATA}
_DATA_FIELDS = {"ConfigMap": ("data", "binaryData"), "Secret": ("data", "stringData")}
_WRAPPED = {  # where each version of AppWrapper keeps its objects
    ("spec", "components"): "template",
    ("spec", "resources", "GenericItems"): "generictemplate",
}
_RUNTIME_APIS = {kind.name: api for api in APIS.values() for kind in api.runtime_kinds}
_NAMESPACED_RUNTIMES = {k.name for api in APIS.values() for k in api.runtime_kinds if k.namespaced}


def read_together(files: Sequence[tuple[str, bytes]], suffix: str) -> list[Contents]:
    """Read named files, whose jobs may use each other's runtimes. It never raises.

    `suffix` completes the name of a job that has only `generateName`.
    """
    readers = []
    for name, data in files:
        documents, messages = read_documents(data)
        reader = _Reader(suffix, name, Contents(messages=messages))
        # After a syntax error or a repeated key, further messages would only distract.
        if not reader.contents.errors:
            for document in documents:
                reader.contents.objects.extend(reader.read(document))
        readers.append(reader)
    runtimes = [each for reader in readers for each in reader.contents.runtimes]
    others = [each for reader in readers for each in reader.contents.others]
    return [reader.finish(runtimes, others) for reader in readers]


class _PendingJob(Struct, frozen=True):
    """A job that is read only after all files, since its runtime may be in a later one."""

    node: Node
    written: Manifest  # corrected
    manifest: Manifest  # also rewritten as `v1`
    faults: list[Diagnostic]  # against the whole schema
    notes: list[Diagnostic]


class _Reader(Struct, frozen=True):
    suffix: str
    file: str
    contents: Contents
    pending: list[_PendingJob] = []

    def read(self, node: Node) -> list[Manifest]:
        if isinstance(node.value, list):
            return [each for item in node.items for each in self.read(item)]
        if not isinstance(node.value, dict):
            self._error(node, "", "is not a manifest; one starts with `apiVersion:` and `kind:`")
            return []
        name, version = node.get("kind").value, node.get("apiVersion").value
        if not isinstance(name, str) or not isinstance(version, str):
            field = "apiVersion" if isinstance(name, str) else "kind"
            self._error(node, field, "is missing; add it, indented like `metadata`")
            return []
        if name.endswith("List") and "items" in node.value:
            return [each for item in node.get("items").items for each in self.read(item)]
        if name == "AppWrapper":
            return [self._wrapper(node)]
        if problem := _wrong_kind(name, version):
            self._error(node, problem.path, problem.message)
            return []
        if name in APIS:
            return [self._job(node, APIS[name].for_manifest(node.plain()))]
        if name in _RUNTIME_APIS:
            other = self._runtime(node, name, _RUNTIME_APIS[name])
        else:
            other = self._data(node, name) if name in _DATA_FIELDS else node.plain()
        self.contents.others.append(other)
        return [other]

    def finish(self, runtimes: Sequence[FoundRuntime], others: Sequence[Manifest]) -> Contents:
        """Read the jobs, now that the runtimes and other objects of all files are known."""
        for entry in self.pending:
            self._finish_job(entry, runtimes, [*others, *self.contents.others])
        self.contents.messages[:] = in_order(self.contents.messages)
        return self.contents

    def _error(self, node: Node, path: str, text: str) -> None:
        self.contents.messages.append(node.locate(Diagnostic(path, text), path))

    def _wrapper(self, node: Node) -> Manifest:
        """An AppWrapper with its jobs rewritten. Its Secrets are among the other objects only."""
        wrapper: Manifest = node.plain()
        for keys, field in _WRAPPED.items():
            if entries := node.get(*keys).items:
                reduce(getitem, keys[:-1], wrapper)[keys[-1]] = [
                    each for entry in entries for each in self._wrapped(entry, field)
                ]
        return wrapper

    def _wrapped(self, entry: Node, field: str) -> list[Manifest]:
        if entry.get(field).value is None:
            return [entry.plain()]
        inner = self.read(entry.get(field))
        return [{**entry.plain(), field: each} for each in inner if each.get("kind") != "Secret"]

    def _checked(self, node: Node, spec: Manifest) -> tuple[Manifest, Manifest, list[Diagnostic]]:
        """The corrected object, the same without its faulty fields, and their problems."""
        schema = record(**_HEAD, spec=spec, status={})
        written = Corrector(self.contents.messages).correct(node, schema)
        _drop_server_fields(written)
        problems: list[Diagnostic] = []
        return written, conform(written, schema, "", problems), problems

    def _runtime(self, node: Node, name: str, api: Api) -> Manifest:
        """Check a runtime against its schema. Jobs can use it even with a wrong `apiVersion`."""
        if (version := node.get("apiVersion").value) != api.kind.api_version:
            self._error(node, "apiVersion", f"got {shown(version)}; write {api.kind.api_version}")
        _, manifest, problems = self._checked(node, api.runtime_schema())
        is_well_formed = not any(problem.path.startswith("spec") for problem in problems)
        for problem in problems[:MAX_MESSAGES]:
            self._error(node, problem.path, problem.message)
        ref = RuntimeRef(name, manifest.get("metadata", {}).get("name", ""))
        found = FoundRuntime(manifest, ref, api.kind, node, self.file, is_well_formed)
        self.contents.runtimes.append(found)
        return manifest

    def _data(self, node: Node, name: str) -> Manifest:
        """A ConfigMap or Secret, without its faulty fields. No message quotes a value."""
        fields = _DATA_FIELDS[name]
        schema = {**ANY_OBJECT, **record(**_HEAD, **dict.fromkeys(fields, STRINGS))}
        corrector = Corrector(self.contents.messages, is_secret=name == "Secret")
        manifest = corrector.correct(node, schema)
        for field in fields:  # a key with nothing after it holds the empty string
            if isinstance(written := node.get(field).value, dict):
                manifest[field] = dict.fromkeys(written, "") | manifest[field]
        problems: list[Diagnostic] = []
        clean: Manifest = conform(manifest, schema, "", problems, show=lambda _: "the wrong type")
        for problem in problems:
            self.contents.messages.append(replace(problem, line=node.nearest(problem.path)[0].line))
        return clean

    def _job(self, node: Node, api: Api) -> Manifest:
        written, _, faults = self._checked(node, api.spec_schema())
        spec, notes = api.upgrade(written)
        manifest = {**written, "apiVersion": api.kind.api_version, "spec": spec}
        self.pending.append(_PendingJob(node, written, manifest, faults, notes))
        return manifest

    def _finish_job(
        self, entry: _PendingJob, runtimes: Sequence[FoundRuntime], others: Sequence[Manifest]
    ) -> None:
        named = with_name(entry.written, self.suffix)
        job, runtime, notes = read_job(named, ()), None, entry.notes
        if job.runtime_ref:
            runtime, warnings = _choose_runtime(job.runtime_ref, named, self.file, runtimes)
            job = read_job(named, [runtime.manifest]) if runtime else job
            notes = [*notes, *(Diagnostic("spec.runtimeRef", text) for text in warnings)]
        job = with_keys_from(job, others)
        # For a field with both, the reader's message is more specific than the schema's.
        paths = {problem.path for problem in job.problems}
        problems = [*job.problems, *(each for each in entry.faults if each.path not in paths)]
        name = entry.node.get("metadata", "name").value and job.name
        name = name or job.name.removesuffix(self.suffix)
        found = FoundJob(entry.manifest, job, entry.node, name, runtime)
        self.contents.jobs.append(found)
        self.contents.messages.extend(map(found.locate, problems[: MAX_MESSAGES + 1]))
        self.contents.messages.extend(found.locate(note.as_warning()) for note in notes)


def _choose_runtime(
    wanted: RuntimeRef, job: Manifest, file: str, runtimes: Sequence[FoundRuntime]
) -> tuple[FoundRuntime | None, list[str]]:
    """Prefer the job's namespace, then its file, then the first given. Also return warnings."""
    home = _namespace(job) if wanted.kind in _NAMESPACED_RUNTIMES else ""

    def distance(runtime: FoundRuntime) -> tuple[bool, bool]:
        return bool(home) and _namespace(runtime.manifest) not in ("", home), runtime.file != file

    named = [each for each in runtimes if each.ref.name == wanted.name]
    matching = [each for each in named if each.ref == wanted]
    if not matching:
        return None, [
            f"names a {wanted.kind}, so the {each.ref} at {each.place} is not used; "
            f"to use it, write kind: {each.ref.kind}"
            for each in named[:1]
        ]
    chosen, warnings = min(matching, key=distance), []
    if distance(chosen)[0]:
        warnings.append(
            f"the {wanted} at {chosen.place} is in the namespace {_namespace(chosen.manifest)}, "
            f"where a job in {home} will not find it; put both in one namespace"
        )
    equals = (each for each in matching if distance(each) == distance(chosen))
    differing = (
        each for each in equals if runtime_json(each.manifest) != runtime_json(chosen.manifest)
    )
    if other := next(differing, None):
        warnings.append(
            f"the {wanted} is written differently at {chosen.place} and {other.place}, "
            "and the first is used; leave one out"
        )
    return chosen, warnings


def _namespace(manifest: Manifest) -> str:
    return str(metadata_of(manifest).get("namespace") or "")


def _drop_server_fields(manifest: Manifest) -> None:
    manifest.pop("status", None)
    metadata = metadata_of(manifest)
    for field in _SERVER_FIELDS:
        metadata.pop(field, None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(_LAST_APPLIED, None)
        if not annotations:
            del metadata["annotations"]


def _wrong_kind(name: str, api_version: str) -> Diagnostic | None:
    """The problem with an object that looks like a training job, but is not of a known kind."""
    if name in _RUNTIME_APIS or find_api(api_version, name):
        return None
    if name in APIS:
        return Diagnostic("apiVersion", _wrong_version(APIS[name], api_version))
    group = api_version.partition("/")[0]
    in_group = [api for api in APIS.values() if api.kind.group == group]
    if close := closest(name, (kind.name for api in in_group for kind in api.runtime_kinds)):
        return Diagnostic("kind", f"got {shown(name)}; did you mean {close}?")
    is_close = closest(name, (api.kind.name for api in in_group))
    if is_close or (group == "kubeflow.org" and "job" in name.lower()):
        return Diagnostic("kind", f"got {shown(name)}; {suggest(name, APIS)}")
    return None


def _wrong_version(api: Api, api_version: str) -> str:
    known = " or ".join(each.kind.api_version for each in (api, *api.variants))
    return f"got {shown(api_version)}; write {known}"
