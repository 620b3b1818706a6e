"""Watches the objects that jobs own. Most watches select by our label."""

from collections.abc import Mapping
from typing import Any

from drawbar.kube import resources
from drawbar.kube.cache import Cache
from drawbar.kube.client import Client
from drawbar.kube.resources import Resource
from drawbar.model import labels
from drawbar.model.gangs import GANG_APIS, gang_api
from drawbar.model.observed import Child
from drawbar.model.pod import Pod
from drawbar.model.pod_history import PodHistory, extended
from drawbar.operator.observe.decoding import decode_child, decode_pod
from drawbar.operator.observe.job_cache import JobCache, JobKey, Wake, owner_key
from drawbar.operator.options import Options

_FRAMEWORK_CHILDREN = {
    resource.kind: resource
    for resource in (
        resources.AUTOSCALERS,
        resources.CONFIG_MAPS,
        resources.ROLE_BINDINGS,
        resources.ROLES,
        resources.SERVICE_ACCOUNTS,
    )
}
_WITH_STATUS = ("Pod", "PodGroup")
# Kubeflow does not label these, and they must be deleted even if a job ended unwatched.
_UNLABELLED = ("PodGroup", "HorizontalPodAutoscaler", "Role")


def child_resources(options: Options) -> list[Resource]:
    """Every kind of object that a job may own under these options."""
    wanted = [resources.PODS, resources.SERVICES, resources.NETWORK_POLICIES, resources.CONFIG_MAPS]
    for each in options.apis:
        wanted += [_FRAMEWORK_CHILDREN[kind] for kind in each.framework.watched_kinds]
    if scheduler := options.site.gang_scheduler:
        api = gang_api(scheduler)
        wanted.append(Resource(api.group, api.version, "podgroups", "PodGroup"))
    return list(dict.fromkeys(wanted))


def pod_group_crd_missing(groups: Resource) -> str:
    scheduler = next(api.product for api in GANG_APIS if api.group == groups.group)
    return (
        f"the cluster has no CRD {groups.plural}.{groups.group} that serves {groups.version}; "
        f"install {scheduler}, or run the operator without --gang-scheduler-name"
    )


class Children:
    def __init__(self, client: Client, options: Options, jobs: JobCache, wake: Wake) -> None:
        self._wake = wake
        self._jobs = jobs
        self._histories: dict[JobKey, dict[str, PodHistory]] = {}
        self.caches: dict[str, Cache[Any]] = {
            resource.kind: Cache(
                client,
                resource,
                decode_pod if resource is resources.PODS else decode_child,
                namespace=options.namespace,
                labels=None if resource.kind in _UNLABELLED else labels.OPERATOR_NAME,
                metadata_only=resource.kind not in _WITH_STATUS,
                index=lambda child: owner_key(child.metadata),
                on_change=self._changed,
            )
            for resource in child_resources(options)
        }

    def pods(self, key: JobKey) -> Mapping[str, Pod]:
        return self._named("Pod", key)

    def histories(self, key: JobKey) -> Mapping[str, PodHistory]:
        return dict(self._histories.get(key, {}))

    def forget_histories(self, key: JobKey) -> None:
        self._histories.pop(key, None)

    def others(self, key: JobKey) -> Mapping[str, Mapping[str, Child]]:
        return {kind: self._named(kind, key) for kind in self.caches if kind != "Pod"}

    def uid(self, key: JobKey, kind: str, name: str) -> str | None:
        """The UID of the job's child of this name, if it has one."""
        cache = self.caches.get(kind)
        child: Pod | Child | None = cache.get(key[0], name) if cache else None
        return child.metadata.uid if child and owner_key(child.metadata) == key else None

    def _named(self, kind: str, key: JobKey) -> dict[str, Any]:
        return {child.metadata.name: child for child in self.caches[kind].by_index(key)}

    def _changed(self, old: Pod | Child | None, new: Pod | Child | None) -> None:
        for key in filter(None, {owner_key(each.metadata) for each in (old, new) if each}):
            self._extend_history(key, _own_pod(key, old), _own_pod(key, new))
            self._wake(key)

    def _extend_history(self, key: JobKey, old: Pod | None, new: Pod | None) -> None:
        pod, stored = old or new, self._jobs.get(key)
        if pod and stored and not stored.job.status.is_finished:
            histories = self._histories.setdefault(key, {})
            is_watched = not self.caches["Pod"].is_listing
            if history := extended(histories.pop(pod.name, None), old, new, is_watched=is_watched):
                histories[pod.name] = history


def _own_pod(key: JobKey, child: Pod | Child | None) -> Pod | None:
    return child if isinstance(child, Pod) and owner_key(child.metadata) == key else None
