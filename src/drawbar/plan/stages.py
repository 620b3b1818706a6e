"""Roles that start only once others are Ready or Complete. Until then they have no pods."""

from drawbar.findings.reasons import Reason
from drawbar.jobs.text import listed
from drawbar.plan.draft import Draft
from drawbar.plan.gate import is_ready


def held(draft: Draft) -> dict[str, list[str]]:
    """The roles whose turn has not come, each with those that it still waits for."""
    if not draft.rules.after:
        return {}
    # Readiness can come and go, and a role that has begun goes on.
    begun = {replica.role for replica in (*draft.current, *draft.ledger.started)}
    waits = {
        role: [other for other, state in others.items() if not _has_reached(draft, other, state)]
        for role, others in draft.rules.after.items()
        if role not in begun
    }
    return {role: others for role, others in waits.items() if others}


def explain(draft: Draft) -> bool:
    """Whether a role waits for others, which a finding then says."""
    waits = held(draft)
    for role, others in waits.items():
        states = [f"{other} is {draft.rules.after[role][other]}" for other in others]
        pods = [s.pod.name for r, s in draft.current.items() if r.role in others]
        draft.notes.add(
            Reason.WaitingForRole, f"The role {role} starts once {listed(states)}", pods
        )
    return bool(waits)


def _has_reached(draft: Draft, role: str, state: str) -> bool:
    members = draft.job.members(role)
    if state == "Ready":
        return all(is_ready(draft, replica) for replica in members)
    return draft.ledger.succeeded.issuperset(members)
