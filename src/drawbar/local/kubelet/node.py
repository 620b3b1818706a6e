"""This machine as a one-node cluster: it carries out a plan's actions and says what it sees."""

import selectors
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from drawbar.findings.evidence import best_output
from drawbar.lifecycle.actions import Action, Create, Delete, OpenGate, StopPod, Update
from drawbar.local.kubelet.launch import Host, Launcher
from drawbar.local.kubelet.log import Log
from drawbar.local.kubelet.pod import LocalPod
from drawbar.local.kubelet.store import admitted
from drawbar.model.job import Job, Replica
from drawbar.model.kind import Manifest
from drawbar.model.logs import LogSource
from drawbar.model.pod import Pod
from drawbar.terminal.output import Terminal


@dataclass
class Node:
    job: Job
    host: Host
    gpus: Mapping[Replica, Sequence[str]]
    selector: selectors.BaseSelector
    terminal: Terminal
    log_folder: Path

    def __post_init__(self) -> None:
        self.store = self.host.store
        self.pods: dict[str, LocalPod] = {}
        self.last_seen: dict[str, Pod] = {}  # the latest pod of each name, even if it has gone
        self.logs: dict[tuple[str, str], Log] = {}  # by pod and container
        self._replicas = {self.job.pod_name(r): r for r in self.job.replicas()}
        self.terminal.width = max(
            len(self._label(name, container["name"]))
            for name, replica in self._replicas.items()
            for field in ("initContainers", "containers")
            for container in self.job.role(replica.role).pod_spec.get(field) or ()
        )

    def carry_out(self, action: Action, now: float) -> None:
        match action:
            case Create(manifest) if manifest["kind"] == "Pod":
                self._create_pod(admitted(manifest, self.job.namespace, now), now)
            case Create(manifest):
                self.store.put(admitted(manifest, self.job.namespace, now))
                self._refresh_volumes()
            case Update(manifest):
                self.store.update(manifest)
                self._refresh_volumes()
            case Delete("Pod", name, _, force):
                self.pods[name].delete(now, force=force)
            case Delete(kind, name):
                self.store.delete(kind, name)
            case OpenGate(name, _, annotations):
                self.pods[name].annotate(annotations)
            case StopPod(name):
                self.pods[name].expire(now)

    def observe(self, now: float) -> dict[str, Pod]:
        for pod in self.pods.values():
            pod.collect()
        views = {name: pod.view(now) for name, pod in self.pods.items()}
        self.last_seen.update(views)
        return views

    def advance(self, now: float) -> None:
        for pod in list(self.pods.values()):
            pod.advance(now)
            if pod.is_gone:
                self.last_seen[pod.name] = pod.view(now)
                pod.launcher.volumes.remove()
                del self.pods[pod.name]

    def wake_times(self) -> Iterator[float | None]:
        for pod in self.pods.values():
            yield from pod.wake_times()

    def excerpt(self, source: LogSource) -> str:
        key, message = source.key, source.ended.message if source.ended else ""
        container = next(
            c for c in self.pods[source.pod.name].containers if c.name == key.container
        )
        return best_output(container.output(key.restart), message)

    def trainer_logs(self) -> dict[str, Log]:
        return {pod: log for (pod, name), log in self.logs.items() if name == self._trainer_of(pod)}

    def close(self) -> None:
        """Leave no process, whatever went wrong before."""
        processes = [process for pod in self.pods.values() for process in pod.processes]
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
        for log in self.logs.values():
            log.close()

    def _create_pod(self, manifest: Manifest, now: float) -> None:
        name = manifest["metadata"]["name"]
        pod = LocalPod(
            manifest,
            self._trainer_of(name),
            Launcher(manifest, self.host, self.gpus.get(self._replicas[name])),
            self.selector,
            lambda container: self._log(name, container),
            now,
        )
        # Once the job is under way, an error is a failure of the container, which the plan judges.
        if name not in self.last_seen:
            pod.verify()
        self.pods[name] = pod

    def _refresh_volumes(self) -> None:
        for pod in self.pods.values():
            pod.launcher.volumes.refresh()

    def _trainer_of(self, pod: str) -> str:
        return self.job.role(self._replicas[pod].role).container

    def _label(self, pod: str, container: str) -> str:
        short = pod.removeprefix(f"{self.job.name}-")
        return short if container == self._trainer_of(pod) else f"{short}/{container}"

    def _log(self, pod: str, container: str) -> Log:
        if (pod, container) not in self.logs:
            label = self._label(pod, container)
            path = self.log_folder / f"{label.replace('/', '.')}.log"
            self.logs[pod, container] = Log(self.terminal, self.terminal.prefix(pod, label), path)
        return self.logs[pod, container]
