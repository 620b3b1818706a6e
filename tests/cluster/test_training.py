"""The examples train for real across both nodes, with and without a service mesh."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.cluster.fitting import fit
from tests.support.cluster.mesh import MESHED
from tests.support.cluster.submitted import shell_job, shell_role
from tests.support.environments import environment
from tests.support.jobs import manifest

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

EXAMPLES = Path(__file__).parents[2] / "examples"
PROXY = "istio-proxy"
RANKS = {"pytorch": ["master-0", "worker-0"], "mxnet": ["worker-0", "worker-1"]}


@pytest.fixture
def example(drawbar_cluster, mesh, submit):
    """Submits an example. Several at once would starve one another on a small machine."""

    def example(framework, labels=None, mode=None):
        job = yaml.safe_load((EXAMPLES / framework / "job.yaml").read_text())
        if framework == "pytorch":
            job["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 1
        elif labels:  # as it was when its users met the mesh
            job["apiVersion"] = "kubeflow.org/v1beta1"
            job["spec"]["cleanPodPolicy"] = "None"
        if mode:
            job["metadata"]["annotations"] = {"drawbar/mesh": mode}
        packages = environment("torch" if framework == "pytorch" else framework)
        options = {"environment": packages, "folder": EXAMPLES / framework}
        return submit(lambda name: fit(drawbar_cluster, name, job, spread=True, **options), labels)

    return example


def trained(job, framework):
    """The digest of the weights, once the job has succeeded and its ranks agree on them."""
    job.wait_for("Succeeded")
    digests = set()
    for rank in RANKS[framework]:
        log = job.logs(rank)
        losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]
        assert losses[-1] < losses[0] / 2, log
        digests.add(re.search(r"weights (\w+)", log)[1])
    assert {pod["spec"]["nodeName"] for pod in job.pods().values()} == {"node1", "node2"}
    (digest,) = digests
    return digest


def proxied(job):
    def has_proxy(spec):
        return PROXY in [c["name"] for c in (*spec.get("initContainers", ()), *spec["containers"])]

    return {name for name, pod in job.pods().items() if has_proxy(pod["spec"])}


@pytest.mark.long
@pytest.mark.parametrize("framework", RANKS)
def test_an_example_trains_and_keeps_its_logs_until_it_is_deleted(example, framework):
    job = example(framework)
    trained(job, framework)
    job.until(lambda: set(job.phases().values()) == {"Succeeded"})
    assert "weights" in job.kubectl("logs", f"{job.name}-worker-0").stdout
    assert {kind for kind, _ in job.leftovers()} == {"Pod", "Service", "EndpointSlice"}
    assert "MeshBypassed" not in job.events()
    job.delete()


@pytest.mark.parametrize("framework", RANKS)
def test_in_a_mesh_the_same_manifest_trains_behind_a_fence(example, framework):
    job = example(framework, MESHED)
    trained(job, framework)
    assert not proxied(job)
    assert "drawbar/mesh: keep" in job.events()["MeshBypassed"]

    (fence,) = job.objects("NetworkPolicy")
    own = fence["spec"]["podSelector"]
    assert fence["spec"]["ingress"] == [{"from": [{"podSelector": own}]}]
    for pod in job.pods().values():
        assert own["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert fence["metadata"]["creationTimestamp"] <= pod["metadata"]["creationTimestamp"]
    job.delete()


@pytest.mark.long
def test_untouched_pytorch_has_its_connections_reset_and_is_told_why(example):
    job = example("pytorch", MESHED, "untouched")
    job.wait_for("Failed")
    assert any("Connection reset by peer" in job.logs(rank) for rank in RANKS["pytorch"])
    assert "drawbar/mesh: untouched" in job.findings()["ProxyInjected"]["remedy"]
    assert proxied(job) == {"master-0", "worker-0"}
    assert not job.objects("NetworkPolicy")


@pytest.mark.long
def test_untouched_mxnet_hangs_with_every_pod_running_and_is_told_why(example):
    job = example("mxnet", MESHED, "untouched")
    job.wait_for("Running")
    # The scheduler calls back once all have registered, and the proxy drops each of its tries.
    job.until(lambda: job.logs("worker-0", PROXY).count("inbound connection") > 20)
    assert set(job.phases().values()) == {"Running"}
    assert not any("loss" in job.logs(rank) for rank in RANKS["mxnet"])
    assert job.wait_for_finding("ProxyInjected", PROXY)["count"] == 4
    lines = (EXAMPLES / "mxnet/train.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "mx.kv.create(" in text)
    stuck = job.wait_for_finding("RendezvousStuck", "in kvstore.create at ")
    assert f"train.py:{line} in " in stuck["message"]
    job.delete()


@pytest.mark.long
def test_keep_trains_beside_the_proxy_and_behind_a_fence(example):
    job = example("pytorch", MESHED, "keep")
    trained(job, "pytorch")
    assert proxied(job) == {"master-0", "worker-0"}
    assert len(job.objects("NetworkPolicy")) == 1
    assert "ProxyInjected" not in job.findings()
    job.until(lambda: set(job.phases().values()) == {"Succeeded"})


def test_keep_succeeds_and_frees_its_pods_though_the_proxy_never_exits(mesh, submit):
    # As with an Istio older than native sidecars, the proxy is an ordinary container.
    classic = {"annotations": {"sidecar.istio.io/nativeSidecar": "false"}}
    roles = [shell_role("echo rank $RANK", metadata=classic) for _ in range(2)]
    job = submit(shell_job(*roles, settings={"mesh": "keep"}), MESHED)
    job.wait_for("Succeeded")
    for rank, name in enumerate(["master-0", "worker-0"]):
        job.wait_for_container(name, PROXY, "terminated")
        assert job.container(name, "pytorch")["state"]["terminated"]["exitCode"] == 0
        assert job.logs(name, "pytorch") == f"rank {rank}\n"
    job.until(lambda: {p["status"]["reason"] for p in job.pods().values()} == {"DeadlineExceeded"})
    status = job.wait_for("Succeeded")
    assert not status.get("failures")
    assert [counts.get("succeeded") for counts in status["replicaStatuses"].values()] == [1, 1]


def test_a_lone_replica_keeps_its_proxy_which_starts_first(mesh, submit):
    job = submit(manifest("PyTorchJob", Master=shell_role("netstat -ltn")), MESHED)
    job.wait_for("Succeeded")
    assert ":15006" in job.logs("master-0")
    assert not job.objects("NetworkPolicy")
