"""Says when an edit of the job has not reached its pods, or never will. No edit restarts a pod."""

from drawbar.common.text import listed
from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.templates import has_old_template, spec_digest, template_digest
from drawbar.model.job import Replica
from drawbar.model.status import seconds_of


def outdated_replicas(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """Those whose present pod was made from another template than the one that its role has now."""
    digests = {name: template_digest(snapshot, role) for name, role in snapshot.roles.items()}
    return [r for r, state in plan.current.items() if has_old_template(state.pod, digests[r.role])]


def explain_old_pods(snapshot: Snapshot, plan: PlanBuilder, outdated: list[Replica]) -> None:
    if snapshot.job.problems:
        return
    old = [r for r in outdated if not plan.record.is_over(r)]
    if not old:
        return
    roles = listed(list(dict.fromkeys(replica.role for replica in old)))
    pods = [snapshot.names[replica] for replica in old]
    message = f"The job was edited, and the pods of {roles} still have the old template"
    plan.findings.add(Reason.EditNotApplied, message, pods)
    if any(plan.current[replica].crashes for replica in old):
        message = "A container that fails restarts in the same pod, and so without the edit"
        plan.findings.add(Reason.EditNotApplied, message)


def explain_late_edit(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Remember the spec with which the job ends, and report any other."""
    job, digest = snapshot.job, plan.memory.final_spec
    if not job.status.is_finished:
        plan.set_memory(final_spec=spec_digest(snapshot))
    is_written_since = job.edited >= seconds_of(plan.status.completion_time)
    if digest and is_written_since and digest != spec_digest(snapshot):
        message = "The job was edited after it ended. The edit has no effect"
        plan.findings.add(Reason.EditAfterEnd, message)
    elif not job.problems and (old := outdated_replicas(snapshot, plan)):
        message = "The job ended with pods of an old template. The edit has no effect on them"
        plan.findings.add(Reason.EditAfterEnd, message, [snapshot.names[r] for r in old])
