"""A job's replicas under the names that its monitor uses."""

from collections.abc import Mapping

from drawbar.findings import ranks
from drawbar.model.job import Job
from drawbar.model.monitor_link import member_name
from drawbar.model.pod import Pod


def members_of(job: Job, pods: Mapping[str, Pod]) -> ranks.Replicas:
    members = {}
    for role in job.roles:
        for replica in role.members:
            pod = pods.get(name := job.pod_name(replica))
            trainer = pod.container(role.container) if pod else None
            has_ended = bool(trainer and trainer.state.terminated)
            node = pod.spec.node_name if pod else ""
            members[member_name(replica)] = ranks.Replica(name, node, has_ended)
    return members
