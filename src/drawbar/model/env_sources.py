"""Which variables a container names, and gets through `envFrom`. Only names are ever kept."""

import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from drawbar.model.job import Job
from drawbar.model.kind import Manifest, metadata_of
from drawbar.model.shell import command_words

CONFIG_MAP = "ConfigMap"
SECRET = "Secret"
_REFERENCES = {CONFIG_MAP: "configMapRef", SECRET: "secretRef"}


def keys_of(holder: Manifest) -> frozenset[str]:
    """The keys of a ConfigMap or Secret, except `binaryData`, which gives no variables."""
    parts = (holder.get(field) for field in ("data", "stringData"))
    return frozenset(str(key) for part in parts if isinstance(part, dict) for key in part)


def with_keys_from(job: Job, objects: Iterable[Manifest]) -> Job:
    """Add the keys of the ConfigMaps and Secrets among these objects to `Job.source_keys`."""
    keys = dict(job.source_keys)
    for each in objects:
        if (kind := str(each.get("kind"))) in _REFERENCES:
            keys[kind, str(metadata_of(each).get("name"))] = keys_of(each)
    return structs.replace(job, source_keys=keys)


def supplied(job: Job, container: Manifest, kind: str) -> set[str]:
    """The variables that the container is known to get from objects of this kind."""
    return {
        f"{prefix}{key}"
        for prefix, source in sources(container, kind)
        for key in job.source_keys.get((kind, source["name"]), ())
    }


def named_variables(container: Manifest) -> set[str]:
    """Every word of its command line and its variables' values that could be a variable's name."""
    values = (str(entry.get("value", "")) for entry in container.get("env", ()))
    return set(re.findall(r"\w+", " ".join([*(w for w, _ in command_words(container)), *values])))


def sources(container: Manifest, kind: str) -> Iterator[tuple[str, Manifest]]:
    """The `envFrom` references of one kind, with their prefixes. Malformed ones are skipped."""
    entries = container.get("envFrom")
    for entry in entries if isinstance(entries, list) else ():
        source = entry.get(_REFERENCES[kind]) if isinstance(entry, dict) else None
        if isinstance(source, dict) and isinstance(source.get("name"), str) and source["name"]:
            yield entry.get("prefix") or "", source
