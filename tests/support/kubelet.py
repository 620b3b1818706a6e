"""A test plays the scheduler and the kubelet: it writes the pod statuses that they would.

Nothing happens by itself. A pod that was placed on a node stays terminating, once deleted, until
`finish_deletions` is called.
"""

import contextlib
import itertools
import re
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.apiserver import RequestFailed
from tests.support.waiting import eventually

_hosts = itertools.count(2)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _condition(type_, holds, **more):
    return {"type": type_, "status": str(holds), "lastTransitionTime": _now(), **more}


def _running():
    return {"running": {"startedAt": _now()}}


def _waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def _ended(code, reason=None, output=""):
    reason = reason or ("Error" if code else "Completed")
    times = {"startedAt": _now(), "finishedAt": _now()}
    return {"terminated": {"exitCode": code, "reason": reason, "message": output, **times}}


def _container(spec, state):
    running = "running" in state
    names = {"name": spec["name"], "image": spec["image"], "imageID": ""}
    return {**names, "state": state, "ready": running, "started": running, "restartCount": 0}


def stamped(text, seconds_later=0):
    """An answer for `serving_logs`: this text, printed now."""
    stamp = (datetime.now(UTC) + timedelta(seconds=seconds_later)).isoformat()
    return 200, "".join(f"{stamp} {line}\n" for line in text.rstrip("\n").split("\n"))


def is_gated(pod):
    """Whether the pod would wait at its start gate."""
    names = [container["name"] for container in pod["spec"].get("initContainers", [])]
    return "drawbar-gate" in names and "drawbar/gate" not in pod["metadata"].get("annotations", {})


class Kubelet:
    """Each method that takes a pod's name first waits for a live pod of that name."""

    def __init__(self, server, namespace, node="node-a"):
        self.server = server
        self.node = node
        self.skew = 0  # how far the times that it writes are ahead, in seconds
        self.path = f"/api/v1/namespaces/{namespace}/pods"

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.server.get(self.path)["items"]}

    def pod(self, name):
        def exists():
            pod = self.server.get(f"{self.path}/{name}")
            return "deletionTimestamp" not in pod["metadata"] and pod

        return eventually(exists)

    def refuse_to_schedule(self, name, message):
        self.pod(name)
        condition = _condition("PodScheduled", False, reason="Unschedulable", message=message)
        self.server.patch(f"{self.path}/{name}/status", {"status": {"conditions": [condition]}})

    def hold(self, name, reason="ContainerCreating", message=""):
        """The pod is on a node and cannot start: `ErrImagePull`, say."""
        pod = self._place(name)
        waiting, blocked = _waiting(reason, message), _waiting("PodInitializing")
        inits = pod["spec"].get("initContainers", [])
        if inits and reason == "ContainerCreating":
            waiting = blocked  # what a kubelet reports until the first init container exists
        inits = [_container(c, blocked if n else waiting) for n, c in enumerate(inits)]
        mains = [_container(c, blocked if inits else waiting) for c in pod["spec"]["containers"]]
        self._report(pod, "Pending", inits, mains)

    def start(self, *names):
        """Run these pods, in this order. One that has a start gate waits until it is opened."""
        for name in names:
            pod = self._place(name)
            if is_gated(pod):
                pod = eventually(lambda: not is_gated(seen := self.pod(name)) and seen)  # noqa: B023
            inits = [
                _container(c, _running() if c.get("restartPolicy") == "Always" else _ended(0))
                for c in pod["spec"].get("initContainers", [])
            ]
            mains = [_container(c, _running()) for c in pod["spec"]["containers"]]
            self._report(pod, "Running", inits, mains)

    def exit(self, name, code=0, *, container=None, reason=None, output=""):
        """A container, by default the first, exits. The pod's restart policy says what follows."""
        pod = self.pod(name)
        mains = pod["status"]["containerStatuses"]
        target = next(c for c in mains if container in (None, c["name"]))
        ended = _ended(code, reason, output)
        policy = pod["spec"]["restartPolicy"]
        if policy == "Always" or (policy == "OnFailure" and code):
            target.update(lastState=ended, state=_running())
            target["restartCount"] += 1
        else:
            target.update(state=ended, ready=False, started=False)
        self._report(pod, _phase(mains), pod["status"].get("initContainerStatuses", []), mains)

    def evict(self, name):
        """Evict the pod through the API, as a drain does."""
        self.pod(name)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.server.create(f"{self.path}/{name}/eviction", eviction)

    def terminating(self):
        pods = self.pods()
        return sorted(name for name in pods if "deletionTimestamp" in pods[name]["metadata"])

    def finish_deletions(self, code=143, remove=True):
        """Stop the containers of each terminating pod and remove it. Returns the names."""
        pods = [pod for pod in self.pods().values() if "deletionTimestamp" in pod["metadata"]]
        for pod in pods:
            mains = pod["status"].get("containerStatuses", [])
            for container in mains:
                if "terminated" not in container["state"]:
                    container.update(state=_ended(code), ready=False, started=False)
            inits = pod["status"].get("initContainerStatuses", [])
            try:
                self._report(pod, _phase(mains) if mains else "Failed", inits, mains)
                if remove:
                    self.server.delete(
                        f"{self.path}/{pod['metadata']['name']}",
                        gracePeriodSeconds=0,
                        preconditions={"uid": pod["metadata"]["uid"]},
                    )
            except RequestFailed as error:
                if error.code not in (404, 409, 422):  # it went by itself, or has a successor
                    raise
        return sorted(pod["metadata"]["name"] for pod in pods)

    @contextlib.contextmanager
    def serving_logs(self, answer, previous=lambda _: (400, "no previous container")):
        """Register the node, and answer for logs with `answer(pod name)`: a status and a text."""

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                query = dict(parse_qsl(urlsplit(self.path).query))
                pod = self.path.split("/")[3]  # /containerLogs/NS/POD/CONTAINER
                status, text = (previous if query.get("previous") else answer)(pod)
                lines = re.findall(rb"[^\n]*\n|[^\n]+", text.encode())
                body = b"".join(lines[-int(query.get("tailLines", 0)) :])
                with contextlib.suppress(OSError):  # the reader has given up
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(body[: int(query.get("limitBytes", len(body)))])

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.server.serving.cert, self.server.serving.key)
        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
            threading.Thread(target=http.serve_forever, args=[0.05], daemon=True).start()
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": http.server_port}},
            }
            self.server.create("/api/v1/nodes", {"metadata": {"name": self.node}, "status": status})
            try:
                yield
            finally:
                self.server.delete(f"/api/v1/nodes/{self.node}")
                http.shutdown()

    def _place(self, name):
        pod = self.pod(name)
        if not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.node}}
            self.server.create(f"{self.path}/{name}/binding", binding)
        return pod

    def _report(self, pod, phase, inits, mains):
        before = pod["status"]
        ready = bool(mains) and all(container["ready"] for container in mains)
        initialized = not any("waiting" in container["state"] for container in inits)
        holding = {"PodScheduled": True, "Initialized": initialized}
        holding |= {"ContainersReady": ready, "Ready": ready}
        others = [c for c in before.get("conditions", []) if c["type"] not in holding]
        host = next(_hosts)
        address = before.get("podIP") or f"10.244.{host // 250 % 250}.{host % 250 + 1}"
        status = {
            "phase": phase,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": before.get("startTime") or _now(),
            "conditions": others + [_condition(type_, holds) for type_, holds in holding.items()],
            "initContainerStatuses": inits,
            "containerStatuses": mains,
        }
        if self.skew:
            status = _skewed(status, self.skew)
        change = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self.server.patch(f"{self.path}/{pod['metadata']['name']}/status", change)


def _skewed(value, seconds):
    if isinstance(value, list):
        return [_skewed(each, seconds) for each in value]
    if not isinstance(value, dict) or value.get("type") == "DisruptionTarget":
        return value
    times = {"startedAt", "finishedAt", "lastTransitionTime"}
    return {
        key: (datetime.fromisoformat(each) + timedelta(seconds=seconds)).isoformat()
        if key in times
        else _skewed(each, seconds)
        for key, each in value.items()
    }


def _phase(mains):
    ends = [container["state"].get("terminated") for container in mains]
    if not all(ends):
        return "Running"
    return "Failed" if any(end["exitCode"] for end in ends) else "Succeeded"
