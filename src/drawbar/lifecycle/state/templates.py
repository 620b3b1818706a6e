"""Tells whether a pod, or a finished job, ran what the job's spec says now."""

import hashlib

import msgspec

from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.job import Role
from drawbar.model.pod import Pod


def template_digest(snapshot: Snapshot, role: Role) -> str:
    """Pods carry this, so what goes into it must not change between releases."""
    options = snapshot.framework.pod_options(snapshot.job)
    return _digest([role.template, options] if options else role.template)


def has_old_template(pod: Pod, digest: str) -> bool:
    """Whether the pod was made from another template than the one with this `template_digest`.

    A pod from Kubeflow or an earlier release has no mark, and is taken to be up to date.
    """
    return pod.metadata.annotations.template not in ("", digest)


def spec_digest(snapshot: Snapshot) -> str:
    """Of the fields that say what runs. The others, such as the TTL, still act after the end."""
    job = snapshot.job
    # An autoscaler may go on resizing a job that has ended.
    sizes = [role.replicas for role in job.roles if not snapshot.policy.is_elastic(role.name)]
    roles = [(role.name, role.template, role.restart_policy) for role in job.roles]
    limits = job.policy.backoff_limit, job.policy.deadline_seconds
    # The options of a job with a runtime are already in its roles, or include `suspend`.
    options = {} if job.runtime_ref else dict(job.options)
    return _digest([roles, sizes, limits, options, [problem.path for problem in job.problems]])


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
