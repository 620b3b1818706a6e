"""Finds what a Running job waits for: a replica that outlasts the workers.

Only a command reports this. Many healthy jobs pass through it, and must cause no write.
"""

from collections.abc import Iterator, Sequence

from drawbar.apis.registry import framework_of
from drawbar.common.text import listed
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import new_finding
from drawbar.lifecycle.state.attempt_record import AttemptRecord
from drawbar.lifecycle.state.clocks import server_time
from drawbar.model.job import Job
from drawbar.model.pod import Pod
from drawbar.model.status import RUNNING, Finding, moment

_QUIET_SECONDS = 5  # ranks end a few seconds apart in every job


def waiting_for_lead(job: Job, pods: Sequence[Pod], now: float) -> Iterator[Finding]:
    status = job.status
    if not (job.roles and status.holds(RUNNING) and status.memory) or status.memory.decided_time:
        return
    if any(finding.reason == Reason.RoleStillRunning.name for finding in status.findings):
        return
    policy, record = framework_of(job).policy(job), AttemptRecord.read(status.memory.roles)
    deciding = {replica.role for replica in policy.deciders}
    roles = [r for r in policy.must_finish if job.count(r) and r not in deciding]
    workers = job.members(*roles)
    busy = [replica for replica in policy.deciders if not record.is_over(replica)]
    if not (workers and busy and record.succeeded.issuperset(workers)):
        return
    names = {job.pod_name(replica): job.role(replica.role).container for replica in workers}
    ends = [
        server_time(pod, container.state.terminated.finished_at, now)
        for pod in pods
        if (container := pod.container(names.get(pod.name, ""))) and container.state.terminated
    ]
    if ends and now < max(ends) + _QUIET_SECONDS:
        return
    awaited = listed(list(dict.fromkeys(replica.role for replica in busy)))
    message = f"Every {listed(roles)} is done, and the job waits for the {awaited} to exit."
    since = moment(max(ends)) if ends else None
    yield new_finding(Reason.WaitingForLead, message, [job.pod_name(r) for r in busy], since)
