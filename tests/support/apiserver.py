"""A real etcd and kube-apiserver on loopback, for tests and benchmarks. It needs no root.

No kubelet or scheduler runs, so pods stay Pending until a test writes their status. Nothing
collects garbage or empties a deleted namespace unless `controllers` asks for it.
"""

import base64
import contextlib
import http.client
import json
import os
import secrets
import select
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pytest

from tests.support.pki import Authority
from tests.support.tools import conda_env
from tests.support.waiting import eventually

NEWEST = "1.34"
VERSION = os.environ.get("DRAWBAR_TEST_KUBERNETES", NEWEST)
PACKAGES = [f"kubernetes-server {VERSION}.*", f"kubernetes-client {VERSION}.*", "etcd"]

# Runs a server until it exits or this process does, however this process ends: the shell
# waits on a pipe that only we hold open. The server keeps the shell's process id.
_TIED_TO_US = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null'
_IDLE_SECONDS = 30  # the API server closes an idle connection after 90


def kubernetes_bin() -> Path:
    """The folder that holds etcd, kubectl and Kubernetes' servers."""
    return conda_env("kubernetes", PACKAGES) / "bin"


def go_settings() -> dict[str, str]:
    """For servers, which inherit nothing else of the environment."""
    return {name: os.environ[name] for name in ("GOGC", "GOMAXPROCS") if name in os.environ}


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _is_open(idle: socket.socket) -> bool:
    """An idle connection has something to read only once the other side has closed it."""
    poll = select.poll()
    poll.register(idle, select.POLLIN)
    return not poll.poll(0)


class RequestFailed(AssertionError):
    def __init__(self, request, code, text):
        super().__init__(f"{request}: {code} {text}")
        self.code = code
        self.text = text


class ApiServer:
    """Use as `with ApiServer() as server:`, or call `start` and `close`.

    `controllers` names kube-controller-manager's controllers to run ("garbagecollector",
    "namespace", "resourcequota", "job"…). `audit` records every request; see `audit_events`.
    """

    def __init__(
        self,
        *,
        controllers: Sequence[str] = (),
        audit: bool = False,
        flags: Sequence[str] = (),
        controller_flags: Sequence[str] = (),
    ):
        self.bin = kubernetes_bin()
        self.folder = Path(tempfile.mkdtemp(prefix="drawbar-apiserver-"))
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.authority = Authority(self.folder / "pki")
        self.serving = self.authority.issue("apiserver", hosts=["127.0.0.1", "localhost"])
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig")
        self.audit_log = self.folder / "audit.log" if audit else None
        self.processes: dict[str, subprocess.Popen] = {}
        self._controllers = controllers
        self._controller_flags = controller_flags
        self._flags = [*self._own_flags(), *flags]
        self._tls = ssl.create_default_context(cafile=self.authority.cert)
        self._links: list[tuple[http.client.HTTPSConnection, float]] = []  # idle, and since when

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def start(self):
        try:
            self._start_etcd()
            self.start_apiserver()
            eventually(lambda: self.find("/api/v1/namespaces/default"))
            self._create_default_account("default")
            if self._controllers:
                self.start_controllers(self._controllers, self._controller_flags)
        except BaseException:
            self.close()
            raise
        return self

    def close(self):
        for name in reversed(list(self.processes)):
            self._kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start_apiserver(self):
        self._spawn("kube-apiserver", self._flags)
        eventually(self._is_ready, 180, interval=0.1)

    def stop_apiserver(self):
        """Kill the API server as a crash would. etcd keeps the data."""
        self._kill("kube-apiserver")

    def restart(self):
        self.stop_apiserver()
        self.start_apiserver()

    def start_controllers(self, names: Sequence[str], flags: Sequence[str] = ()):
        """Run kube-controller-manager, in place of any that runs. It is ready a little later."""
        self.stop_controllers()
        own = [f"--kubeconfig={self.kubeconfig}", f"--controllers={','.join(names)}"]
        own += ["--leader-elect=false", "--secure-port=0"]
        self._spawn("kube-controller-manager", [*own, *flags])

    def stop_controllers(self):
        self._kill("kube-controller-manager")

    def write_kubeconfig(self, path: Path, *, user=None, cluster=None, namespace=None) -> Path:
        """The administrator's kubeconfig, or one with another `user` or added `cluster` keys."""
        authority = base64.b64encode(self.authority.cert.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority, **(cluster or {})}
        context = {"cluster": "test", "user": "test"}
        if namespace:
            context["namespace"] = namespace
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {k: v for k, v in cluster.items() if v}}],
            "users": [{"name": "test", "user": {"token": self.token} if user is None else user}],
            "contexts": [{"name": "test", "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def token_for(self, namespace: str, account: str = "default") -> str:
        """A token of this ServiceAccount, which can do only what RBAC grants it."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.create(path, {"spec": {}})["status"]["token"]

    def create_namespace(self, name: str | None = None, labels=None) -> str:
        name = name or f"test-{secrets.token_hex(4)}"
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})
        self._create_default_account(name)
        return name

    def kubectl(self, *args, input=None, check=True) -> subprocess.CompletedProcess[str]:
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl'}"]
        done = subprocess.run(
            [self.bin / "kubectl", *own, *map(str, args)],
            input=input or "",
            capture_output=True,
            text=True,
            errors="backslashreplace",  # a pod may print anything
            timeout=120,
        )
        if check and done.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))}: {done.stderr}")
        return done

    def get(self, path: str):
        return self.request("GET", path)

    def find(self, path: str):
        """Like `get`, but None for an object that does not exist."""
        try:
            return self.get(path)
        except RequestFailed as error:
            if error.code != 404:
                raise
            return None

    def create(self, path: str, body):
        return self.request("POST", path, body)

    def replace(self, path: str, body):
        return self.request("PUT", path, body)

    def patch(self, path: str, body):
        """A merge patch, or a JSON patch if `body` is a list."""
        style = "json-patch" if isinstance(body, list) else "merge-patch"
        return self.request("PATCH", path, body, f"application/{style}+json")

    def delete(self, path: str, **options):
        """`options` are DeleteOptions, such as `gracePeriodSeconds=0`."""
        return self.request("DELETE", path, options)

    def request(self, method, path, body=None, content_type="application/json"):
        """One request as the administrator. Safe from any thread; raises RequestFailed."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        link = self._link()
        try:
            link.request(method, path, None if body is None else json.dumps(body), headers)
            response = link.getresponse()
            text = response.read().decode()
        except BaseException:
            link.close()
            raise
        self._links.append((link, time.monotonic()))
        if response.status >= 300:
            raise RequestFailed(f"{method} {path}", response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def _link(self):
        """Tests poll, and a handshake costs both sides several times what a request does."""
        with contextlib.suppress(IndexError):
            while True:
                link, used = self._links.pop()
                if link.sock and time.monotonic() - used < _IDLE_SECONDS and _is_open(link.sock):
                    return link
                link.close()
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, timeout=60)

    def audit_events(self) -> list[dict]:
        """One event for each finished request, with `verb`, `userAgent`, `objectRef` and more."""
        assert self.audit_log, "start the server with audit=True"
        whole_lines = self.audit_log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def compact(self, revision: int):
        """Have etcd forget its history before `revision`, as it does every five minutes."""
        code, text = self.etcd("compaction", {"revision": revision})
        assert code == 200 or "has been compacted" in text, text

    def etcd(self, verb: str, body: dict) -> tuple[int, str]:
        """The status and text of etcd's own answer. Keys and values are in base64."""
        link = http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=120)
        with contextlib.closing(link):
            link.request("POST", f"/v3/kv/{verb}", json.dumps(body))
            response = link.getresponse()
            return response.status, response.read().decode()

    def _own_flags(self):
        signer = self.authority.issue("service-accounts")
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        flags = [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.serving.cert}",
            f"--tls-private-key-file={self.serving.key}",
            f"--client-ca-file={self.authority.cert}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signer.cert}",
            f"--service-account-signing-key-file={signer.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--feature-gates=WatchList=false",  # it needs a newer etcd than conda-forge has
        ]
        if self.audit_log:
            policy = self.folder / "audit.json"
            rules = [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}]
            head = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy"}
            stages = ["RequestReceived", "ResponseStarted"]
            policy.write_text(json.dumps({**head, "omitStages": stages, "rules": rules}))
            flags += [f"--audit-policy-file={policy}", f"--audit-log-path={self.audit_log}"]
        return flags

    def _start_etcd(self):
        clients = f"http://127.0.0.1:{self._etcd_port}"
        peers = f"http://127.0.0.1:{self._peer_port}"
        flags = [
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=500",  # it has no peer, and an idle tick costs CPU
            "--election-timeout=2500",
        ]
        self._spawn("etcd", flags)
        self._leave_first_revision()

    def _leave_first_revision(self):
        """Else the API server may cache revision 1, and go on serving it after a compaction."""
        eventually(self._has_written, 60)

    def _has_written(self):
        with contextlib.suppress(ConnectionError):
            return self.etcd("put", {"key": "AA=="})[0] == 200

    def _create_default_account(self, namespace):
        try:
            path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
            self.create(path, {"metadata": {"name": "default"}})
        except RequestFailed as error:
            if error.code != 409:  # the serviceaccount controller may have been first
                raise

    def _is_ready(self):
        for name, process in self.processes.items():
            if process.poll() is not None:
                log = (self.folder / f"{name}.log").read_text()
                raise RuntimeError(f"{name} exited with {process.returncode}:\n{log[-2000:]}")
        try:
            return self.get("/readyz") == "ok"
        except OSError:
            return False

    def _spawn(self, name, flags):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                ["/bin/sh", "-c", _TIED_TO_US, "sh", self.bin / name, *flags],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={"PATH": os.defpath, **go_settings()},
                start_new_session=True,
            )

    def _kill(self, name):
        if process := self.processes.pop(name, None):
            process.kill()
            process.wait()
            process.stdin.close()


@pytest.fixture(scope="session")
def apiserver():
    """A shared server with none of Drawbar's CRDs. A test that restarts one starts its own."""
    with ApiServer() as server:
        yield server


@pytest.fixture
def namespace(apiserver):
    """The name of a new, empty namespace in which pods can be created."""
    return apiserver.create_namespace()
