"""What `check` warns of in a valid MPIJob."""

import re
from collections.abc import Iterator

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown, suggest
from drawbar.common.text import counted
from drawbar.frameworks.lint import word_path
from drawbar.frameworks.mpi.launcher import fewest_workers, launcher_computes, named_account, slots
from drawbar.frameworks.mpi.ssh import ROOT_FOLDER, unusable_key
from drawbar.model.job import Job, Role

_MPI_PROCESSES = re.compile(r"\bmpi(?:run|exec)\b(?:(?!python).)*?\s(--?np?)[ =]([0-9]{1,9})\b")
_SSHD_DETACHES = re.compile(r"(?!.* -\w*[Dd])(/\S*/)?sshd( .*)?")
_CREATION_POLICIES = ("AtStartup", "WaitForWorkersReady")
_LISTS_PODS = re.compile(r"\bkubectl\b[^;&|\n]*\s(?:get|wait|describe)\s[^;&|\n]*\bpo(?:ds?)?\b")


def lint(job: Job) -> Iterator[Diagnostic]:
    launcher = job.role("Launcher")
    pod = f"{launcher.path}.template.spec"
    if launcher.container != "mpi":
        message = "is not mpi, so Kubeflow's Python SDK cannot read the job's logs; rename it"
        yield Diagnostic(f"{launcher.trainer_path}.name", message)
    if job.count("Worker") and named_account(job) == "default":
        yield Diagnostic(
            f"{pod}.serviceAccountName",
            "is default, so most pods in the namespace could run commands in the Workers; "
            "remove it, and the Launcher gets an account of its own",
        )
    if job.count("Worker") and launcher.pod_spec.get("automountServiceAccountToken") is False:
        message = "is false, and the Launcher needs its token to reach the Workers; remove it"
        yield Diagnostic(f"{pod}.automountServiceAccountToken", message)
    if fewest_workers(job) is None:  # not elastic
        yield from _slot_mismatch(job, launcher)


def lint_over_ssh(job: Job) -> Iterator[Diagnostic]:
    if (policy := job.options["launcherCreationPolicy"]) not in _CREATION_POLICIES:
        remedy = suggest(policy, _CREATION_POLICIES)
        message = f"got {shown(policy)}, which acts as WaitForWorkersReady; {remedy}"
        yield Diagnostic("spec.launcherCreationPolicy", message)
    if not job.count("Worker"):
        return
    for role in job.roles:
        context = role.pod_spec.get("securityContext", {}) | role.trainer.get("securityContext", {})
        if context.get("runAsUser") and job.options["sshAuthMountPath"] == ROOT_FOLDER:
            yield Diagnostic(
                role.trainer_path,
                f"runs as user {context['runAsUser']}, and the SSH keys are in {ROOT_FOLDER}; "
                "set spec.sshAuthMountPath to that user's .ssh folder",
            )
    yield from unusable_key(job.role("Launcher"), job.options["sshAuthMountPath"])
    if _SSHD_DETACHES.fullmatch(job.role("Worker").command_line):
        message = "starts sshd without -D, so the Worker ends at once; add -De"
        yield Diagnostic(job.role("Worker").trainer_path, message)
    if fewest_workers(job) is None and slots(job):
        yield from _slot_mismatch(job, job.role("Launcher"))


def differences_over_ssh(job: Job) -> Iterator[Diagnostic]:
    if job.policy.ttl_seconds is not None:
        yield Diagnostic(
            "spec.runPolicy.ttlSecondsAfterFinished",
            "deletes the MPIJob, where MPI Operator deletes only its Launcher; "
            "remove it if you read the job's status later",
        )


def _slot_mismatch(job: Job, launcher: Role) -> Iterator[Diagnostic]:
    asked = _MPI_PROCESSES.search(launcher.command_line)
    if not asked or not job.count("Worker") or "oversubscribe" in launcher.command_line.lower():
        return
    total = (job.count("Worker") + launcher_computes(job)) * slots(job)
    if int(asked[2]) != total:
        yield Diagnostic(
            word_path(launcher, asked[1]),
            f"{asked[1]} {asked[2]} contradicts the job's {counted(total, 'slot')}; "
            f"write {asked[1]} {total}, or change replicas or slotsPerWorker",
        )


def differences(job: Job) -> Iterator[Diagnostic]:
    launcher = job.role("Launcher")
    if _LISTS_PODS.search(launcher.command_line):
        yield Diagnostic(
            launcher.trainer_path,
            "asks kubectl about pods, and the Launcher may only get its Workers by name, where "
            "Kubeflow lets it list and watch all pods; bind a Role of your own if it needs that",
        )
    if job.count("Worker"):
        worker = job.role("Worker")
        first = worker.pod_spec["containers"][0]
        if first is not worker.trainer and not first.get("command"):
            yield Diagnostic(
                f"{worker.path}.template.spec.containers[0]",
                "is not the mainContainer, so it runs its image's entry point, where Kubeflow "
                "makes it sleep; give it a command",
            )
