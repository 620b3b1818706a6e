"""What `check` warns of in a valid TrainJob."""

import re
from collections.abc import Iterator

from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown
from drawbar.common.text import counted, listed
from drawbar.frameworks.lint import own_variables
from drawbar.frameworks.mpi.ssh import ROOT_FOLDER, unusable_key
from drawbar.frameworks.pytorch import torchrun
from drawbar.frameworks.pytorch.lint import launcher_mistakes
from drawbar.frameworks.trainjob import terms
from drawbar.frameworks.trainjob.processes import chosen
from drawbar.frameworks.trainjob.setup import ancestor, pod_of, setup_of, trainer_spec
from drawbar.frameworks.trainjob.terms import JOB_SET, ROOT
from drawbar.model.job import Job
from drawbar.model.kueue import QUEUE_LABEL
from drawbar.model.runtimes import no_runtime

_SDK_DEVICE = re.compile(r"cpu|nvidia\.com/(gpu|mig-.*)|google\.com/tpu|huawei\.com/Ascend910")


def lint(job: Job) -> Iterator[Diagnostic]:
    # First, where the job runs differently than under some version of Kubeflow Trainer.
    yield from _older_fields(job)
    if job.roles:
        yield from _unlabelled_roles(job)
        yield from _kept_resources(job)
        yield from _mpi_size(job)
    if job.lacks_runtime:
        yield Diagnostic("spec.runtimeRef.name", f"{no_runtime(job)} to have the whole job checked")
        return
    setup = setup_of(job)
    role = job.role(setup.trainer)
    if setup.policy == "torch":
        training = structs.replace(job, roles=(role,))
        count = chosen(job)
        yield from launcher_mistakes(training, role, str(count) if isinstance(count, int) else "")
        is_set = "RANK" in own_variables(role)
        if role.replicas > 1 and torchrun.runs_plain_python(role) and not is_set:
            yield Diagnostic(
                f"{role.trainer_path}.command",
                "runs plain python, and a TrainJob sets no RANK or WORLD_SIZE; start it with "
                "torchrun, unless it uses Lightning, for which Drawbar adds NODE_RANK, MASTER_ADDR "
                "and MASTER_PORT where Trainer does not",
            )
    if setup.policy == "mpi" and job.count(terms.NODE):
        yield from unusable_key(role, setup.settings.get("sshAuthMountPath", ROOT_FOLDER))
    limits = role.trainer.get("resources", {}).get("limits", {})
    if limits and not any(map(_SDK_DEVICE.fullmatch, limits)):
        message = "has no cpu or accelerator, so Kubeflow's Python SDK cannot read the job; add cpu"
        yield Diagnostic(f"{role.trainer_path}.resources.limits", message)


def processes_word(job: Job) -> str | None:
    """Its `numProcPerNode`, if that is a word. Since Trainer 2.2 the Go type holds only numbers."""
    value = trainer_spec(job).get("numProcPerNode")
    return value if isinstance(value, str) else None


def _older_fields(job: Job) -> Iterator[Diagnostic]:
    spec = job.options["spec"]
    if word := processes_word(job):
        yield Diagnostic(
            "spec.trainer.numProcPerNode",
            f"got {shown(word)}, which Kueue 0.17 and Kubeflow Trainer 2.2 and later cannot read, "
            "even in a job with no queue: they refuse the job, and one that is already stored "
            "stops them; write a number, or remove it",
        )
    if QUEUE_LABEL not in job.labels:
        return
    for field in ("labels", "annotations", "podSpecOverrides", "podTemplateOverrides"):
        if spec.get(field):
            message = "is dropped by Kueue 0.17 and later on admission; there, use runtimePatches"
            yield Diagnostic(f"spec.{field}", message)


def _unlabelled_roles(job: Job) -> Iterator[Diagnostic]:
    setup, spec = setup_of(job), job.options["spec"]
    given = {
        step: f"initializer.{part}"
        for part, step in terms.INITIALIZERS.items()
        if part in spec.get("initializer", {})
    }
    # Under MPI, Trainer too applies the counts by name.
    counts = {"numNodes", "numProcPerNode"} if setup.policy == "mpi" else set()
    if set(spec.get("trainer", {})) - counts:
        given[terms.TRAINER] = "trainer"
    for index, role in enumerate(setup.roles):
        step = setup.steps.get(role["name"], "")
        if step in given and ancestor(role) != step:
            yield Diagnostic(
                f"{JOB_SET}.replicatedJobs[{index}].template",
                f"gets spec.{given[step]} by its name, where Kubeflow Trainer and Kueue would "
                f"leave it as written; label it {terms.ANCESTOR}: {step}",
            )


def _kept_resources(job: Job) -> Iterator[Diagnostic]:
    """Resources that only the runtime sets. Drawbar keeps them, as Trainer does since 2.3."""
    setup, asked = setup_of(job), trainer_spec(job).get("resourcesPerNode")
    if not asked or setup.steps.get(setup.trainer) != terms.TRAINER:
        return
    main = job.role(setup.trainer).container
    (written,) = (role for role in setup.roles if role["name"] == setup.trainer)
    usual = next(c for c in pod_of(written)["containers"] if c["name"] == main).get("resources", {})
    sides = ("requests", "limits")
    kept = [f"{s}.{key}" for s in sides for key in usual.get(s, {}) if key not in asked.get(s, {})]
    if kept:
        yield Diagnostic(
            "spec.trainer.resourcesPerNode",
            f"leaves the runtime's {listed(kept)} in place, which Kubeflow Trainer before 2.3 "
            "dropped and Kueue may not count; set each of them here",
        )


def _mpi_size(job: Job) -> Iterator[Diagnostic]:
    setup = setup_of(job)
    if setup.policy != "mpi" or terms.NODE not in setup.role_names:
        return
    sizes = _upstream_mpi_sizes(job)
    ours = job.count(setup.trainer), job.count(terms.NODE)
    theirs = sizes[setup.trainer], sizes[terms.NODE] * setup.job_counts[terms.NODE]
    if (ours, theirs) == ((1, 0), (1, 1)):
        yield Diagnostic(
            "spec.trainer.numNodes",
            "is 1, so the launcher runs alone, where Kubeflow Trainer adds a node beside it; "
            "write 2 if the program needs both",
        )
    elif ours != theirs:
        yield Diagnostic(
            f"{ROOT}.mlPolicy.numNodes" if setup.runtime_nodes > 1 else "spec.trainer.numNodes",
            f"the job has {_describe_size(*ours)}, where Kubeflow Trainer starts and Kueue charges "
            f"for {_describe_size(*theirs)}; set the size in the job's spec.trainer.numNodes, and "
            "leave the runtime's numNodes and parallelism at 1",
        )


def _upstream_mpi_sizes(job: Job) -> dict[str, int]:
    """Trainer gives the runtime's `numNodes` to the labelled role, and the job's to `node`."""
    setup = setup_of(job)
    sizes: dict[str, int] = {
        role["name"]: setup.runtime_nodes
        if ancestor(role) == terms.TRAINER
        else role["template"].get("spec", {}).get("parallelism", 1)
        for role in setup.roles
    }
    if asked := trainer_spec(job).get("numNodes"):
        sizes[terms.NODE] = max(asked - bool(setup.settings.get("runLauncherAsNode")), 1)
    return sizes


def _describe_size(launchers: int, nodes: int) -> str:
    return f"{counted(launchers, 'launcher')} and {counted(nodes, 'node')}"
