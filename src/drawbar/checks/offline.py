"""What `drawbar check` looks for beyond what every command refuses."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from drawbar.apis.names import SUBDOMAIN
from drawbar.apis.registry import api_of, framework_of, lint_job, read_job
from drawbar.common.diagnostics import Diagnostic
from drawbar.lifecycle.objects.log_dir import log_dir_faults
from drawbar.manifests.contents import Contents, FoundRuntime
from drawbar.manifests.pod_lint import pod_errors, pod_warnings, without_mistyped_fields
from drawbar.manifests.pod_rules import MissingVolume
from drawbar.manifests.pod_values import metadata_faults
from drawbar.model.job import Job, Role
from drawbar.model.kind import Manifest
from drawbar.model.runtimes import RUNTIME_PATH
from drawbar.model.settings import Settings, read_settings
from drawbar.model.site import Site


def all_messages(files: Mapping[str, Contents]) -> dict[str, list[Diagnostic]]:
    """Return all messages by file. A runtime's mistake is reported once, at its own line."""
    messages = {name: [*contents.messages] for name, contents in files.items()}
    by_runtime = {each: _check_runtime(each) for file in files.values() for each in file.runtimes}
    used = set()
    for name, contents in files.items():
        for found in contents.jobs:
            runtime, job = found.runtime, found.job
            used.add(runtime)
            inherited = {(p.path, p.message) for p in by_runtime[runtime]} if runtime else set()
            for problem in (*job.problems, *_check_job(job)):
                message = found.locate(problem)
                is_inherited = (problem.path, problem.message) in inherited
                if runtime and is_inherited and message.path.startswith(RUNTIME_PATH):
                    messages[name] = [each for each in messages[name] if each != message]
                    messages[runtime.file].append(runtime.locate(problem))
                else:
                    messages[name].append(message)
    for runtime, mistakes in by_runtime.items():
        messages[runtime.file] += map(runtime.locate, _metadata_faults(runtime))
        if runtime not in used:  # a job may supply or replace what its runtime has wrong
            messages[runtime.file] += map(runtime.locate, mistakes)
    return messages


def _check_job(job: Job) -> Iterator[Diagnostic]:
    settings, bad_settings = read_settings(job.annotations, Settings())
    yield from bad_settings
    yield from _refusals(job)
    if not job.problems:
        job = without_mistyped_fields(job)
        yield from (each.as_warning() for each in (*pod_warnings(job), *lint_job(job)))
        yield from log_dir_faults(job, framework_of(job), settings)


def _check_runtime(runtime: FoundRuntime) -> list[Diagnostic]:
    """Check a runtime with the smallest job that uses it. What a job can fix is a warning."""
    if not (runtime.is_well_formed and runtime.ref.name):
        return []
    job = _job_using(runtime)
    if any(problem.path.endswith(".image") for problem in job.problems):
        # The trainer's image may be left for each job to choose.
        job = _job_using(runtime, image="any")
    mistakes = []
    for problem in (*job.problems, *_refusals(job)):
        if not problem.path.startswith(RUNTIME_PATH):
            text = f"a job that leaves it as it is would be refused: {problem}"
            mistakes.append(Diagnostic(f"{RUNTIME_PATH}spec", text, "warning"))
        else:
            mistakes.append(problem.as_warning() if isinstance(problem, MissingVolume) else problem)
    if not job.problems:
        warnings = (
            *pod_warnings(without_mistyped_fields(job)),
            *framework_of(job).ignored_fields(job),
        )
        mistakes += (each.as_warning() for each in warnings)
    return mistakes


def _metadata_faults(runtime: FoundRuntime) -> Iterator[Diagnostic]:
    if not runtime.node.get("metadata", "name").value:
        yield Diagnostic("metadata.name", "is missing; give the runtime a name")
    elif runtime.ref.name:
        yield from SUBDOMAIN.faults(runtime.ref.name, "metadata.name")
    yield from metadata_faults(runtime.manifest.get("metadata", {}), "metadata")


def _refusals(job: Job) -> Iterator[Diagnostic]:
    def completed(role: Role) -> Manifest:
        return framework_of(job).template(job, role, Site())

    # With a faulty field left out, the rules would judge a template that nobody wrote.
    return pod_errors(structs.replace(job, roles=_roles_with_valid_templates(job)), completed)


def _roles_with_valid_templates(job: Job) -> tuple[Role, ...]:
    def is_valid(role: Role) -> bool:
        template = f"{role.path}.template"
        return not any(p.path.startswith(template) or p.path == role.path for p in job.problems)

    # What is wrong with a runtime's template is reported under another path.
    return () if job.problems and job.runtime_ref else tuple(filter(is_valid, job.roles))


def _job_using(runtime: FoundRuntime, image: str = "") -> Job:
    """The smallest job on a runtime. Its problems are those of the runtime."""
    spec = api_of(runtime.kind).smallest_spec(runtime.ref, image)
    manifest = {"kind": runtime.kind.name, "metadata": {"name": "j"}, "spec": spec}
    return read_job(manifest, [runtime.manifest])
