"""What a manifest file holds: its jobs, its other objects, and all that is wrong with them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import getitem

from msgspec import Struct

from drawbar.jobs.documents import Message, Node, read_documents
from drawbar.jobs.fields import STRINGS
from drawbar.jobs.job_schema import pod_template, spec_schema
from drawbar.jobs.kind import Kind, Manifest
from drawbar.jobs.mending import KEYS, MAX_MESSAGES, Mender
from drawbar.jobs.model import Job, Problem
from drawbar.jobs.schema import (
    ANY_OBJECT,
    STRING,
    closest,
    conform,
    list_of,
    record,
    shown,
    suggest,
)
from drawbar.jobs.versions import as_written, upgrade

# What a cluster wrote. A saved job is read as a new one.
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
_MAX_PREFIX = 58  # the API server cuts `generateName` to this, then adds five characters


ReadJob = Callable[[Manifest, Sequence[Manifest]], Job]


class FoundJob(Struct, frozen=True):
    manifest: Manifest  # mended, and rewritten as `v1`
    job: Job
    node: Node
    name: str  # as written: for `generateName`, the prefix alone

    def message(self, problem: Problem, *, is_error: bool = True) -> Message:
        path = as_written(problem.path, self.job.origins)
        return Message(self.node.line_of(path), problem.message, path, is_error)


class Contents(Struct, frozen=True):
    jobs: list[FoundJob] = []
    others: list[Manifest] = []  # ConfigMaps, Secrets and whatever else is not a job
    objects: list[Manifest] = []  # all in order, with Lists opened and AppWrappers whole
    messages: list[Message] = []  # by line

    @property
    def errors(self) -> list[Message]:
        return [message for message in self.messages if message.is_error]


def read_contents(
    data: bytes, kinds: Mapping[str, Kind], read_job: ReadJob, suffix: str
) -> Contents:
    """Never raises. `suffix` completes the name of a job that has only `generateName`."""
    documents, messages = read_documents(data)

    def read(beside: Sequence[Manifest]) -> Contents:
        reader = _Reader(kinds, read_job, suffix, Contents(messages=[*messages]), beside)
        # What follows from a syntax error or a repeated key would only bury it.
        if not reader.contents.errors:
            for document in documents:
                reader.contents.objects.extend(reader.read(document))
        return reader.contents

    contents = read(())
    if contents.others and any(found.job.runtime_ref for found in contents.jobs):
        contents = read(contents.others)  # a runtime may stand below its job
    contents.messages[:] = in_order(contents.messages)
    return contents


def in_order(messages: Iterable[Message]) -> list[Message]:
    """By line, once each, and no more than a person would read."""
    ordered = sorted(dict.fromkeys(messages), key=lambda message: message.line)
    if rest := ordered[MAX_MESSAGES:]:
        text = "there is more from here on; mend the above and try again"
        is_error = any(message.is_error for message in rest)
        ordered[MAX_MESSAGES:] = [Message(rest[0].line, text, is_error=is_error)]
    return ordered


class _Reader(Struct, frozen=True):
    kinds: Mapping[str, Kind]
    read_job: ReadJob
    suffix: str
    contents: Contents
    beside: Sequence[Manifest] = ()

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
        if refusal := self._refusal(name, version):
            self._error(node, refusal.path, refusal.message)
            return []
        if name in self.kinds:
            return [self._job(node, self.kinds[name], version)]
        other = self._data(node, name) if name in _DATA_FIELDS else self._other(node, name)
        self.contents.others.append(other)
        return [other]

    def _error(self, node: Node, path: str, text: str) -> None:
        self.contents.messages.append(Message(node.line_of(path), text, path))

    def _refusal(self, name: str, api_version: str) -> Problem | None:
        """Why an object that looks like a training job is not one of ours."""
        if (name, api_version) == ("MPIJob", "kubeflow.org/v2beta1"):
            return Problem(
                "apiVersion",
                "this MPIJob v2beta1 belongs to MPI Operator, a separate project that launches "
                "over SSH; run it with that operator, or rewrite it as kubeflow.org/v1",
            )
        if kind := self.kinds.get(name):
            versions = (kind.version, *kind.served_versions, *kind.readable_versions)
            if api_version not in [f"{kind.group}/{version}" for version in versions]:
                return Problem("apiVersion", f"got {shown(api_version)}; write {kind.api_version}")
            return None
        group = api_version.partition("/")[0]
        is_close = closest(name, (each.name for each in self.kinds.values() if each.group == group))
        if is_close or (group == "kubeflow.org" and "job" in name.lower()):
            return Problem("kind", f"got {shown(name)}; {suggest(name, self.kinds)}")
        return None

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

    def _other(self, node: Node, name: str) -> Manifest:
        """A runtime is held to its schema. Anything else passes as it is."""
        known = (each for kind in self.kinds.values() for each in kind.runtime_kinds)
        runtime = next((each for each in known if each.name == name), None)
        other: Manifest = node.plain()
        if runtime:
            schema = record(**_HEAD, spec=runtime.spec())
            other = Mender(self.contents.messages).mend(node, schema)
            _forget_cluster(other)
            problems: list[Problem] = []
            other = conform(other, schema, "", problems)
            for problem in problems[:MAX_MESSAGES]:
                self._error(node, problem.path, problem.message)
        return other

    def _data(self, node: Node, name: str) -> Manifest:
        """A ConfigMap or Secret, with its metadata and data of the right types."""
        fields = _DATA_FIELDS[name]
        schema = {**ANY_OBJECT, **record(**_HEAD, **dict.fromkeys(fields, STRINGS))}
        manifest = Mender(self.contents.messages, is_secret=name == "Secret").mend(node, schema)
        for field in fields:  # a key with nothing after it holds the empty string
            if isinstance(written := node.get(field).value, dict):
                manifest[field] = dict.fromkeys(written, "") | manifest[field]
        problems: list[Problem] = []
        clean: Manifest = conform(manifest, schema, "", problems)
        for problem in problems:
            # `conform` quotes the value, and then gives the remedy.
            remedy = problem.message.rpartition("; ")[2]
            self._error(node, problem.path, f"has the wrong type; {remedy}")
        return clean

    def _job(self, node: Node, kind: Kind, version: str) -> Manifest:
        messages: list[Message] = []
        schema = _job_schema(kind)
        written = Mender(messages).mend(node, schema)
        _forget_cluster(written)
        job = self.read_job(with_name(written, self.suffix), self.beside)
        strict: list[Problem] = []
        conform(written, schema, "", strict)
        # Parsing words its messages for the case, so it has the first say on a field.
        named = {problem.path for problem in job.problems}
        problems = [*job.problems, *(problem for problem in strict if problem.path not in named)]
        upgraded = None if kind.spec else upgrade(kind, written)
        notes = upgraded.notes if upgraded else []
        if version.rpartition("/")[2] in kind.readable_versions:
            advice = f"{version} is not served by a cluster; `drawbar convert` rewrites it as v1"
            notes = [*notes, Problem("apiVersion", advice)]
        spec = upgraded.spec if upgraded else written.get("spec", {})
        manifest = {**written, "apiVersion": kind.api_version, "spec": spec}
        name = node.get("metadata", "name").value and job.name
        found = FoundJob(manifest, job, node, name or job.name.removesuffix(self.suffix))
        messages += map(found.message, problems[: MAX_MESSAGES + 1])
        messages += (found.message(note, is_error=False) for note in notes)
        self.contents.jobs.append(found)
        self.contents.messages.extend(messages)
        return manifest


def with_name(manifest: Manifest, suffix: str) -> Manifest:
    """The manifest with a name made from `generateName`, if it has none of its own."""
    metadata = manifest.get("metadata")
    if not isinstance(metadata, dict) or metadata.get("name"):
        return manifest
    prefix = metadata.get("generateName")
    if not prefix or not isinstance(prefix, str):
        return manifest
    return {**manifest, "metadata": {**metadata, "name": prefix[:_MAX_PREFIX] + suffix}}


def _job_schema(kind: Kind) -> Manifest:
    if kind.spec:
        return record(**_HEAD, spec=kind.spec(), status={})
    spec = spec_schema(kind, pod_template(), pod_template())
    spec["properties"][kind.replica_field][KEYS] = [role.name for role in kind.roles]
    return record(**_HEAD, spec=spec, status={})


def _forget_cluster(manifest: Manifest) -> None:
    manifest.pop("status", None)
    metadata = manifest.get("metadata")
    if isinstance(metadata, dict):
        for field in _SERVER_FIELDS:
            metadata.pop(field, None)
        annotations = metadata.get("annotations")
        if isinstance(annotations, dict):
            annotations.pop(_LAST_APPLIED, None)
            if not annotations:
                del metadata["annotations"]
