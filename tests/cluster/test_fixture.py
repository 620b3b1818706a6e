"""What other tests take on trust from the cluster and from the stand-in mesh."""

import json
from pathlib import Path

import pytest

from tests.support.apiserver import RequestFailed
from tests.support.cluster.fitting import shell_pod
from tests.support.cluster.machine import debian_program
from tests.support.cluster.mesh import MESHED
from tests.support.cluster.sandbox import NODES, POD_NETWORK, SERVICE_NETWORK
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster

INJECT = "sidecar.istio.io/inject"
REVISION = {"istio.io/rev": "default"}
EXCLUDE = "traffic.sidecar.istio.io/excludeInboundPorts"
INCLUDE = "traffic.sidecar.istio.io/includeInboundPorts"


def admitted(cluster, namespace, labels=None, annotations=None, **spec):
    pod = shell_pod("pod", "true", **spec)
    pod["metadata"] |= {"labels": labels, "annotations": annotations}
    return cluster.create(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)


def names(pod, key="containers"):
    return [container["name"] for container in pod["spec"].get(key, [])]


@pytest.mark.parametrize("node", [node.name for node in NODES])
def test_a_node_has_no_route_out(cluster, node):
    routes = json.loads(cluster.run("ip", "-json", "route", node=node).stdout)
    assert {route["dst"] for route in routes} == {POD_NETWORK, SERVICE_NETWORK}


def test_servers_stay_below_the_callers_cgroups(cluster):
    def cgroups(pid):
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        return [Path(line.split(":", 2)[2]) for line in lines if not line.startswith("0:")]

    kubelet = cgroups(cluster.processes["kubelet-node2"].pid)
    assert [group.parent for group in kubelet] == cgroups("self")


@pytest.mark.parametrize(
    ("on_namespace", "labels", "annotations", "injected"),
    [
        (MESHED, {}, {}, True),
        (MESHED, {INJECT: "false"}, {}, False),
        (MESHED, {}, {INJECT: "false"}, False),
        (MESHED, {}, {INJECT: "False"}, True),
        (MESHED, {INJECT: "true"}, {INJECT: "false"}, True),
        (REVISION, {}, {}, True),
        ({"istio.io/rev": "unknown"}, {}, {}, False),
        ({"istio-injection": "disabled", **REVISION}, {INJECT: "true"}, {}, False),
        ({}, {}, {}, False),
        ({}, {INJECT: "true"}, {}, True),
        ({}, REVISION, {}, True),
        ({}, {}, {INJECT: "true"}, False),
    ],
)
def test_the_mesh_injects_the_pods_that_istio_would(
    cluster, mesh, new_namespace, on_namespace, labels, annotations, injected
):
    pod = admitted(cluster, new_namespace(on_namespace), labels, annotations)
    assert ("istio-proxy" in names(pod)) == injected
    assert ("sidecar.istio.io/status" in pod["metadata"].get("annotations", {})) == injected


def test_the_mesh_leaves_the_hosts_network_alone(cluster, meshed_namespace):
    assert names(admitted(cluster, meshed_namespace, hostNetwork=True)) == ["main"]


@pytest.mark.parametrize(
    ("annotations", "inits", "containers"),
    [
        ({}, ["istio-init"], ["main", "istio-proxy"]),
        ({"sidecar.istio.io/nativeSidecar": "true"}, ["istio-init", "istio-proxy"], ["main"]),
        (
            {"proxy.istio.io/config": "holdApplicationUntilProxyStarts: true"},
            ["istio-init"],
            ["istio-proxy", "main"],
        ),
    ],
)
def test_the_proxy_starts_when_asked(cluster, meshed_namespace, annotations, inits, containers):
    pod = admitted(cluster, meshed_namespace, annotations=annotations)
    assert (names(pod, "initContainers"), names(pod)) == (inits, containers)


def test_the_mesh_refuses_a_range_of_ports(cluster, meshed_namespace):
    with pytest.raises(RequestFailed, match="excludeInboundPorts invalid"):
        admitted(cluster, meshed_namespace, annotations={EXCLUDE: "1024-65535"})


@pytest.mark.long
@pytest.mark.parametrize("annotations", [{EXCLUDE: "82"}, {INCLUDE: "80,81"}])
def test_captured_ports_are_served_from_loopback(cluster, meshed_namespace, annotations):
    script = """
        echo hello > /tmp/index.html; cd /tmp
        httpd -p 127.0.0.1:80; httpd -p $(hostname -i):81; httpd -p $(hostname -i):82
        echo listening; sleep 600
    """
    pod = shell_pod("server", script, nodeName="node2")
    hold = {"proxy.istio.io/config": "holdApplicationUntilProxyStarts: true"}
    pod["metadata"]["annotations"] = annotations | hold
    cluster.apply(meshed_namespace, pod)
    address = cluster.wait_for_phase(meshed_namespace, "server", "Running")["status"]["podIP"]
    eventually(lambda: "listening" in cluster.logs(meshed_namespace, "server", "main"))

    def fetch(port):
        url = f"http://{address}:{port}"
        done = cluster.run(debian_program("busybox"), "wget", "-qO-", url, check=False)
        return done.stdout + done.stderr

    assert fetch(80) == "hello\n"
    assert "Connection reset by peer" in fetch(81)
    assert fetch(82) == "hello\n"


def test_a_command_run_from_outside_reaches_a_service_by_name(cluster, cluster_namespace):
    pod = shell_pod("web", "httpd -f -h /tmp", nodeName="node2")
    pod["metadata"]["labels"] = {"app": "web"}
    service = {"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}}
    service["spec"]["ports"] = [{"port": 80}]
    cluster.create(f"/api/v1/namespaces/{cluster_namespace}/services", service)
    cluster.apply(cluster_namespace, pod)
    cluster.wait_for_phase(cluster_namespace, "web", "Running")

    script = "cat > /tmp/index.html; timeout 5 wget -qO- http://web"
    command = ["exec", "-i", "-n", cluster_namespace, "web", "--", "sh", "-c", script]
    assert eventually(lambda: cluster.kubectl(*command, input="hello").stdout) == "hello"
