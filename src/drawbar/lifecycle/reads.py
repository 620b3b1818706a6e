"""Works out what a plan has assumed, and so what must be read before it is carried out."""

import re

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.actions import Create, Reads
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.logs import ask_about
from drawbar.model.env_sources import CONFIG_MAP, sources

_VALID_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")  # a pod that names any other is refused


def needed_reads(snapshot: Snapshot, plan: PlanBuilder) -> Reads:
    job = snapshot.job
    # To a watch, a pod that has lost our label looks deleted.
    missing_pods = tuple(
        failure.pod
        for failure in plan.status.failures
        if failure.reason == Reason.PodDeleted.name
        and failure.pod not in snapshot.observed.pods
        and failure not in job.status.failures
    )
    # `env` beats `envFrom`, so a pod must leave out each default that such a ConfigMap sets.
    config_maps = {
        source["name"]: bool(source.get("optional"))
        for action in plan.create_pods
        if isinstance(action, Create)
        for field in ("initContainers", "containers")
        for container in action.manifest["spec"].get(field, ())
        for _, source in sources(container, CONFIG_MAP)
        if (CONFIG_MAP, source["name"]) not in job.source_keys
        and _VALID_NAME.fullmatch(source["name"])
    }
    ask_about(snapshot, plan, (f for f in plan.status.failures if f not in job.status.failures))
    logs, events = tuple(plan.wanted_logs.values()), tuple(sorted(plan.wanted_events))
    return Reads(plan.needs_pod_list, missing_pods, config_maps, logs, events)
