"""TrainJobs on the real cluster: through Kubeflow's SDK, unmodified, and over a real sshd."""

import json
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.cli.test_files import drawbar
from tests.local.test_training import learned
from tests.support.cluster import images
from tests.support.cluster.fitting import fit, shell_pod
from tests.support.environments import environment
from tests.support.mpi import mpi_environment
from tests.support.tools import conda_env
from tests.support.trainjob import SHIPPED, part, runtime, trainjob
from tests.support.waiting import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

EXAMPLE = Path(__file__).parents[2] / "examples/trainjob"
NOTEBOOK = Path(__file__).parents[1] / "support/trainer_notebook.py"
NODES = {"matchLabels": {"jobset.sigs.k8s.io/replicatedjob-name": "node"}}
APART = {"labelSelector": NODES, "topologyKey": "kubernetes.io/hostname"}
ONE_ON_EACH = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
PASSWD = "root:x:0:0::/root:/bin/sh\ntrainer:*:1000:1000::/home/trainer:/bin/sh\n"


@pytest.fixture(scope="module")
def image(drawbar_cluster):
    bash = Path(shutil.which("bash"))  # the SDK's command begins with it
    more = {"/bin/bash": bash, **images.libraries_of([bash]), "/etc/passwd": PASSWD}
    layers = [*images.python_image().layers, more]
    return drawbar_cluster.load_image(images.Image("localhost/trainjob:1", layers))


def mpi_example(cluster, namespace, image, library, **settings):
    shared, job = yaml.safe_load_all((EXAMPLE / "mpi.yaml").read_text())
    shared["spec"]["mlPolicy"]["mpi"] |= settings
    roles = shared["spec"]["template"]["spec"]["replicatedJobs"]
    node, launcher = (role["template"]["spec"]["template"]["spec"] for role in roles)
    ssh, mpi = conda_env("openssh", ["openssh"]), mpi_environment(library)
    for pod in (node, launcher):
        pod["containers"][0]["image"] = image
    node["affinity"] = ONE_ON_EACH
    node["containers"][0]["command"][0] = str(ssh / "bin/sshd")
    path = f"{mpi}/bin:{ssh}/bin:{images.IMAGE_PATH}"
    node["containers"][0]["args"] += ["-o", f"SetEnv=PATH={path}"]
    launcher["containers"][0]["env"].append({"name": "PATH", "value": path})
    shared = fit(cluster, namespace, shared, environment=mpi, folder=EXAMPLE)
    for role in shared["spec"]["template"]["spec"]["replicatedJobs"]:
        pod = role["template"]["spec"]["template"]["spec"]
        pod["volumes"].append({"name": "ssh", "hostPath": {"path": str(ssh)}})
        mount = {"name": "ssh", "mountPath": str(ssh), "readOnly": True}
        pod["containers"][0]["volumeMounts"].append(mount)
    cluster.apply(namespace, shared)
    return job


@pytest.fixture
def notebook(drawbar_cluster, cluster_namespace, image, tmp_path):
    """It has a researcher's rights: the role `edit`, in one namespace."""
    cluster, namespace = drawbar_cluster, cluster_namespace
    account = f"--serviceaccount={namespace}:default"
    cluster.kubectl("-n", namespace, "create", "rolebinding", "own", "--clusterrole=edit", account)
    token = {"token": cluster.token_for(namespace, "default")}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", user=token)
    pod = fit(cluster, namespace, shell_pod("any", ""), environment=environment("torch"))["spec"]
    fittings = {
        "image": image,
        "env": {each["name"]: each["value"] for each in pod["containers"][0]["env"]},
        "volumes": pod["volumes"],
        "mounts": pod["containers"][0]["volumeMounts"],
        "affinity": ONE_ON_EACH,
    }
    python = environment("trainer-sdk") / "bin/python"
    command = [python, "-I", NOTEBOOK, kubeconfig, namespace, json.dumps(fittings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield lambda: json.loads(process.stdout.readline())
        process.kill()


@pytest.mark.long
def test_the_sdk_trains_on_two_nodes_through_a_killed_rank(
    drawbar_cluster, cluster_namespace, notebook
):
    cluster, namespace, running = drawbar_cluster, cluster_namespace, notebook()
    assert running["runtimes"] == SHIPPED
    assert running["steps"] == {"node-0": "Running", "node-1": "Running"}
    pods = cluster.pods(namespace)
    assert {pod["spec"]["nodeName"] for pod in pods.values()} == {"node1", "node2"}
    victim = f"{running['name']}-node-0-1"
    eventually(lambda: "joined attempt 0" in cluster.logs(namespace, victim), 300, interval=0.5)
    cluster.signal(namespace, victim)

    ended = notebook()
    assert ended["status"] == "Complete"
    assert ended["steps"] == {"node-0": "Succeeded", "node-1": "Succeeded"}
    for rank in range(2):
        assert f"rank {rank} joined attempt 1" in ended["logs"][f"node-{rank}"]
        assert f"rank {rank} of 2: slope 3.00, offset 1.00" in ended["logs"][f"node-{rank}"]
    assert {"TrainJobRestarting", "TrainJobSucceeded"} <= set(ended["events"])
    assert (ended["listed"], ended["left"]) == ([running["name"]], [])
    eventually(lambda: not cluster.pods(namespace), 60)


@pytest.mark.parametrize("library", [pytest.param("openmpi4", marks=pytest.mark.long), "openmpi5"])
def test_the_mpi_example_all_reduces_over_sshd(drawbar_cluster, submit, image, library):
    job = submit(lambda name: mpi_example(drawbar_cluster, name, image, library))
    status = job.wait_for("Complete")
    output = job.logs("launcher-0-0")
    learned(output.replace("rank ", "| rank "), 4)
    hosts = re.findall(r"rank \d runs on (\S+)", output)
    assert hosts == [f"allreduce-node-0-{rank // 2}" for rank in range(4)]
    assert status["restarts"] == 0
    job.until(lambda: list(job.pods()) == ["launcher-0-0"])  # each sshd is stopped


@pytest.mark.long
@pytest.mark.parametrize("library", ["openmpi4", "openmpi5"])
def test_the_launcher_is_the_first_node_as_in_the_shipped_runtimes(
    drawbar_cluster, submit, image, library
):
    def example(nodes, namespace):
        job = mpi_example(drawbar_cluster, namespace, image, library, runLauncherAsNode=True)
        job["spec"]["trainer"]["numNodes"] = nodes
        return job

    for nodes, job in [(nodes, submit(partial(example, nodes))) for nodes in (1, 2)]:
        job.until(lambda job=job: job.status().get("restarts") or job.status()["conditions"])
        assert job.status()["restarts"] == 0, job.status()["failures"]
        hosts = re.findall(r"rank \d runs on (\S+)", job.logs("launcher-0-0"))
        assert hosts == [*["allreduce-launcher-0-0"] * 2, *["allreduce-node-0-0"] * 2][: nodes * 2]


FIND_READERS = """
for job in 0 1; do
  until ping -c 1 -W 1 job-reader-$job-0.job > /dev/null 2>&1; do sleep 1; done
done
touch beside && echo "node $JOB_COMPLETION_INDEX found both from $PWD"
"""


@pytest.mark.long
def test_sent_code_finds_each_job_of_a_role_and_the_ttl_removes_all(
    drawbar_cluster, cluster_namespace, tmp_path, capfd
):
    cluster, namespace = drawbar_cluster, cluster_namespace
    shell = {"image": images.SHELL_IMAGE, "pod": {"terminationGracePeriodSeconds": 1}}
    readers = {**part("reader", "", command=["sleep", "300"], **shell), "replicas": 2}
    success = {"operator": "All", "targetReplicatedJobs": ["node"]}
    cluster.apply(namespace, runtime(readers, part(**shell), successPolicy=success))
    (tmp_path / "find.sh").write_text(FIND_READERS)
    job = trainjob(command=["sh", "find.sh"], settings={"start-timeout": "2m"})
    job["spec"]["activeDeadlineSeconds"] = 90
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    there = ["-n", namespace, "--kubeconfig", cluster.kubeconfig]
    sent = drawbar("submit", str(tmp_path / "job.yaml"), f"--code={tmp_path}", "--follow", *there)
    assert sent.exit_code == 0, sent.output
    assert "node 1 found both from /code" in capfd.readouterr().out
    cluster.kubectl("-n", namespace, "annotate", "trainjob/job", "drawbar/ttl=1s")
    left = ("-n", namespace, "get", "trainjobs,pods,configmaps", "-o", "name")
    eventually(lambda: "/job" not in cluster.kubectl(*left).stdout, 60, interval=0.5)
