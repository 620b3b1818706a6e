"""A real two-node cluster: kubelets, containerd, runc, a bridge, kube-proxy and CoreDNS.

NetworkPolicies are accepted and not enforced. There is no registry, so any image that has not
been loaded fails to pull.
"""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.apiserver import ApiServer, go_settings
from tests.support.cluster import images, machine, settings
from tests.support.cluster.operator_image import OPERATOR_IMAGE, build_operator_image
from tests.support.cluster.sandbox import NODE1, NODE2, NODES, PROGRAMS, Sandbox
from tests.support.waiting import eventually

GPU = "nvidia.com/gpu"
GPUS_PER_NODE = 4

_TASKS = ("ctr", "--namespace=k8s.io", "tasks")


class Cluster(ApiServer):
    """Use as `with Cluster() as cluster:`. It offers all that `ApiServer` does.

    `kubeconfig` and `url` work for any process on this machine, through a relay on loopback.
    A node that is silent for `node_grace_seconds` counts as unreachable.
    """

    def __init__(self, *, node_grace_seconds=15, audit=False, flags=(), controller_flags=()):
        if reason := machine.why_no_cluster():
            raise RuntimeError(reason)
        debian = machine.debian_root()
        programs = [machine.node_programs() / "bin", debian / "wrappers", debian / "usr/bin"]
        super().__init__(controllers=["*"], audit=audit)
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        path = ":".join(map(str, [self.bin, *programs, machine.SYSTEM_PATH]))
        variables = {"PATH": path, "HOME": str(self.folder), "KUBECONFIG": str(self.kubeconfig)}
        self._sandbox = Sandbox(self.folder, variables | go_settings())

        names = ["127.0.0.1", "localhost", NODE1.address, "10.96.0.1", "kubernetes.default.svc"]
        self.serving = self.authority.issue("cluster", groups=["system:masters"], hosts=names)
        self._flags += [  # where a flag is given twice, the later one counts
            "--bind-address=0.0.0.0",
            f"--advertise-address={NODE1.address}",
            "--endpoint-reconciler-type=lease",
            f"--tls-cert-file={self.serving.cert}",
            f"--tls-private-key-file={self.serving.key}",
            f"--kubelet-client-certificate={self.serving.cert}",
            f"--kubelet-client-key={self.serving.key}",
            "--kubelet-preferred-address-types=InternalIP",
            *flags,
        ]
        self._controller_flags = [
            f"--root-ca-file={self.authority.cert}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
            f"--node-monitor-grace-period={node_grace_seconds}s",
            "--node-monitor-period=1s",
            "--node-eviction-rate=10",
            *controller_flags,
        ]

    def start(self):
        try:
            self._sandbox.start()
            with self._listener as listener:
                relay = [sys.executable, PROGRAMS / "relay.py", listener.fileno(), self.port]
                self.spawn("relay", relay, pass_fds=[listener.fileno()])
            for node in NODES:
                flags = settings.containerd(node, self.folder / node.name)
                self.spawn(f"containerd-{node.name}", ["containerd", *flags], node.name)
            super().start()
            self._start_nodes()
        except BaseException:
            self.close()
            raise
        return self

    def _leave_first_revision(self):
        """This etcd is out of reach, in the cluster's own network, and no test compacts it."""

    def close(self):
        self._listener.close()
        # The process namespace cannot end until each of these has collected its child.
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
        self._sandbox.close()
        while self.processes:
            self.processes.popitem()[1].wait()

    def run(self, *command, node="node1", **options) -> subprocess.CompletedProcess[str]:
        """Run a command on a node, where the addresses of pods and Services can be reached."""
        return self._sandbox.run(command, node, **options)

    def spawn(self, name, command, node="node1", **options):
        """Keep a server running on a node. Its output goes to `folder / NAME.log`."""
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = self._sandbox.popen(
                command, node, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    def load_image(self, image: images.Image) -> str:
        """Put an image on both nodes, in place of any of that name, and return the name."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as archive:
            image.write(archive)
            archive.flush()
            self.load_archive(archive.name)
        return image.name

    def load_archive(self, path):
        command = ["ctr", "--namespace=k8s.io", "images", "import", path]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: self.run(*command, node=node.name), NODES))

    @functools.cached_property
    def python_image(self) -> str:
        """A shell and this Python, with no packages. Loaded on first use."""
        return self.load_image(images.python_image())

    @functools.cached_property
    def operator_image(self) -> str:
        """What this checkout's Dockerfile gives. Built and loaded on first use."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            self.load_archive(build_operator_image(Path(scratch)))
        return OPERATOR_IMAGE

    def apply(self, namespace: str, *objects: dict):
        # As JSON, since PyYAML leaves text such as 1e5 bare, which kubectl reads as a number.
        self.kubectl("apply", "-n", namespace, "-f", "-", input="\n".join(map(json.dumps, objects)))

    def pod(self, namespace: str, name: str) -> dict:
        return self.get(f"/api/v1/namespaces/{namespace}/pods/{name}")

    def pods(self, namespace: str) -> dict[str, dict]:
        found = self.get(f"/api/v1/namespaces/{namespace}/pods")["items"]
        return {pod["metadata"]["name"]: pod for pod in found}

    def logs(self, namespace: str, pod: str, container: str = "") -> str:
        return self.get(f"/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}")

    def wait_for_phase(self, namespace: str, name: str, phase: str, timeout=120) -> dict:
        """Return the pod once it is in this phase. Fails at once if it ends in another."""

        def settled():
            pod = self.pod(namespace, name)
            assert pod["status"]["phase"] in (phase, "Succeeded", "Failed"), pod["status"]
            return pod

        pod = eventually(settled, timeout, interval=0.2)
        assert pod["status"]["phase"] == phase, f"{name} ended: {pod['status']}"
        return pod

    def signal(self, namespace: str, name: str, number=signal.SIGKILL, container: str = ""):
        """Signal the main process of a container (by default the pod's first) from its node.

        As process 1, it ignores all but SIGKILL, SIGSTOP and SIGCONT unless it has a handler.
        """
        task, node = self._task(namespace, name, container)
        self.run(*_TASKS, "kill", f"--signal={int(number)}", task, node=node)

    def lose_packets(self, namespace: str, name: str, container: str, *, to: str):
        """From now on, all that the pod of this running container sends to an address is lost."""
        task, node = self._task(namespace, name, container)
        rows = map(str.split, self.run(*_TASKS, "list", node=node).stdout.splitlines())
        (pid,) = (row[1] for row in rows if row[0] == task)
        entry = f"ip neighbour replace {to} lladdr 02:00:00:00:00:ff dev eth0 nud permanent"
        self.run("nsenter", f"--target={pid}", "--net", *entry.split(), node=node)

    def _task(self, namespace, name, container):
        pod = self.pod(namespace, name)
        container = container or pod["spec"]["containers"][0]["name"]
        statuses = pod["status"]["containerStatuses"]
        statuses += pod["status"].get("initContainerStatuses", [])
        (task,) = (each["containerID"] for each in statuses if each["name"] == container)
        return task.removeprefix("containerd://"), pod["spec"]["nodeName"]

    def delete_namespace(self, name: str):
        """Start to remove a namespace, without letting its pods use up their grace periods."""
        self.delete(f"/api/v1/namespaces/{name}")
        self.delete(f"/api/v1/namespaces/{name}/pods", gracePeriodSeconds=1)

    def freeze_node2(self):
        """Stop node2's kubelet and cut its network. Its containers run on, cut off.

        Returns once Kubernetes has marked the node unreachable.
        """
        os.killpg(self.processes["kubelet-node2"].pid, signal.SIGSTOP)
        self._sandbox.connect_node2(False)
        eventually(lambda: "node.kubernetes.io/unreachable" in self._taints(NODE2), 120)

    def thaw_node2(self):
        """Undo `freeze_node2`, and return once Kubernetes has lifted its own taints."""
        self._sandbox.connect_node2(True)
        os.killpg(self.processes["kubelet-node2"].pid, signal.SIGCONT)
        lost = {"node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"}
        eventually(lambda: not lost & self._taints(NODE2), 120)

    @contextlib.contextmanager
    def node2_frozen(self):
        try:
            self.freeze_node2()
            yield
        finally:
            self.thaw_node2()

    def _start_nodes(self):
        for image in (images.pause_image(), images.shell_image(), images.no_shell_image()):
            self.load_image(image)
        alone = ["--leader-elect=false", "--secure-port=0"]
        self._spawn("kube-scheduler", [f"--kubeconfig={self.kubeconfig}", *alone])
        self._spawn("kube-proxy", settings.kube_proxy(self.kubeconfig))
        self._spawn("coredns", settings.coredns(self.folder, self.kubeconfig))
        server = {"server": f"https://{NODE1.address}:{self.port}"}
        kubeconfig = self.write_kubeconfig(self.folder / "nodes.kubeconfig", cluster=server)
        for node in NODES:
            flags = settings.kubelet(node, self.folder / node.name, kubeconfig, self.authority.cert)
            self.spawn(f"kubelet-{node.name}", ["kubelet", *flags], node.name)
        for node in NODES:
            eventually(functools.partial(self._is_usable, node), 180, interval=0.2)
        eventually(lambda: "10.96.0.1" in self.run("iptables-save").stdout, 60, interval=0.2)

    def _is_usable(self, node):
        assert self._is_ready()  # this also reports any server that has exited
        path = f"/api/v1/nodes/{node.name}"
        status = self.get(path)["status"]
        if GPU not in status["capacity"]:
            self.patch(f"{path}/status", {"status": {"capacity": {GPU: str(GPUS_PER_NODE)}}})
        return GPU in status["allocatable"] and not self._taints(node)

    def _taints(self, node):
        taints = self.get(f"/api/v1/nodes/{node.name}")["spec"].get("taints", [])
        return {taint["key"] for taint in taints}

    def _spawn(self, name, flags):
        self.spawn(name, [name, *flags])

    def _kill(self, name):
        if process := self.processes.pop(name, None):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
