"""How real pods start: behind the gate, with no registry, and after a lead that is already gone."""

import pytest

from tests.support.cluster.fitting import RESTRICTED, restrict
from tests.support.cluster.images import NO_SHELL_IMAGE, SHELL_IMAGE
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job, shell_role

pytestmark = pytest.mark.cluster

GATE = "drawbar-gate"
LISTEN = "nc -l -p $MASTER_PORT -e echo welcome"
# One lookup and one try, so a worker that starts too early fails its job.
DIAL_ONCE = "nc $MASTER_ADDR $MASTER_PORT -e sh -c 'cat >&2'"
LISTENING = {"exec": {"command": ["sh", "-c", "netstat -ltn | grep -q :23456"]}, "periodSeconds": 1}
UNQUOTED = """
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: job}
spec:
  pytorchReplicaSpecs:
    Worker:
      template:
        metadata:
          annotations:
            sidecar.istio.io/inject: false
        spec:
          containers: [{name: pytorch, image: trainer}]
"""


def locked_down(cluster, namespace):
    """The quota holds the two training containers exactly, and demands both sides of each."""
    each, both = {"cpu": "100m", "memory": "64Mi"}, {"cpu": "200m", "memory": "128Mi"}
    hard = {f"{side}.{key}": both[key] for side in ("requests", "limits") for key in both}
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    cluster.create(path, {"metadata": {"name": "team"}, "spec": {"hard": hard}})
    resources = {"requests": each, "limits": each}
    master = shell_role(
        f"{UNTIL_RELEASED}; {LISTEN}", resources=resources, readinessProbe=LISTENING
    )
    return restrict(shell_job(master, shell_role(DIAL_ONCE, resources=resources)))


def no_shell(restart="Never"):
    return shell_role("", 1, restart, image=NO_SHELL_IMAGE, command=["echo", "rank", "$(RANK)"])


@pytest.fixture(scope="module")
def jobs(drawbar_cluster, submit):
    slow = {"name": "download", "image": SHELL_IMAGE, "command": ["sh", "-c", UNTIL_RELEASED]}
    late_worker = shell_role("echo rank $RANK ran", pod={"initContainers": [slow]})
    unpullable = shell_role("true", image="registry.invalid/trainer:1")
    patient = shell_role("true", pod={"terminationGracePeriodSeconds": 3600})
    unhurried = {"settings": {"finish-grace": "10m"}}  # the worker waits for its test's turn
    no_retries = {"policy": {"backoffLimit": 0}}
    in_place = {**no_retries, "settings": {"restart": "replica"}}
    second_time = "[ $DRAWBAR_ATTEMPT = 1 ]"
    restarting = shell_job(
        shell_role(
            f"{LISTEN}; {second_time} || sleep 600", 1, "OnFailure", readinessProbe=LISTENING
        ),
        shell_role(f"echo $MASTER_ADDR; {DIAL_ONCE} && {second_time}", 1, "OnFailure"),
        policy={"backoffLimit": 1},
    )
    return {
        "locked down": submit(lambda name: locked_down(drawbar_cluster, name), RESTRICTED),
        "restarting": submit(restarting),
        "quick master": submit(shell_job("echo master done", late_worker, **unhurried)),
        "unpullable": submit(shell_job(unpullable, patient)),
        "Never": submit(shell_job(UNTIL_RELEASED, no_shell(), **no_retries)),
        "OnFailure": submit(shell_job(UNTIL_RELEASED, no_shell("OnFailure"), **in_place)),
        "no shell at all": submit(shell_job(no_shell(), no_shell(), **no_retries)),
    }


def test_a_worker_still_runs_when_its_master_has_already_exited(jobs):
    job = jobs["quick master"]
    finding = job.wait_for_finding("LeadEndedEarly")
    assert finding["pods"] == ["job-worker-0"]
    assert "init_process_group" in finding["remedy"]
    assert job.phases()["worker-0"] == "Pending"

    job.release("worker-0", "download")
    job.wait_for("Succeeded")
    job.until(lambda: job.phases() == {"master-0": "Succeeded", "worker-0": "Succeeded"})
    assert (job.logs("master-0"), job.logs("worker-0")) == ("master done\n", "rank 1 ran\n")
    assert list(job.findings()) == ["LeadEndedEarly"]


def test_an_unquoted_annotation_is_refused_at_apply_by_field(drawbar_cluster, cluster_namespace):
    def apply(text):
        command = ["apply", "-n", cluster_namespace, "-f", "-"]
        return drawbar_cluster.kubectl(*command, input=text, check=False)

    refused = apply(UNQUOTED)
    field = "spec.pytorchReplicaSpecs.Worker.template.metadata.annotations.sidecar.istio.io/inject"
    assert refused.returncode == 1
    assert field in refused.stderr
    assert "must be of type string" in refused.stderr
    assert apply(UNQUOTED.replace("false", '"false"')).returncode == 0


def test_a_pull_error_shows_on_the_job_and_gated_pods_can_be_deleted(jobs):
    job = jobs["unpullable"]
    finding = job.wait_for_finding("ImagePullFailed", "registry.invalid/trainer:1")
    assert finding["pods"] == ["job-master-0"]
    assert job.wait_for_finding("WaitingAtGate", "job-master-0")["pods"] == ["job-worker-0"]
    assert "ImagePullFailed" in job.kubectl("get", job.resource).stdout
    job.delete()  # a gate that ignored SIGTERM would use its hour of grace


@pytest.mark.parametrize("restart", ["Never", "OnFailure"])
def test_an_image_with_no_shell_runs_without_the_gate_at_no_cost(jobs, restart):
    job = jobs[restart]
    # The first pods, which need a shell, have a log too until they are replaced.
    job.until(lambda: job.logs("worker-0") == "rank 1\n")
    job.release("master-0")
    assert not job.wait_for("Succeeded").get("failures")
    assert "initContainers" not in job.pods()["worker-0"]["spec"]
    assert "Worker image" in job.until(lambda: job.events()["StartGateDropped"])


def test_a_worker_with_no_shell_runs_though_its_master_was_quicker(jobs):
    job = jobs["no shell at all"]
    assert not job.wait_for("Succeeded").get("failures")
    assert (job.logs("master-0"), job.logs("worker-0")) == ("rank 0\n", "rank 1\n")


def test_the_gate_waits_for_readiness_under_pod_security_and_a_quota(jobs):
    job = jobs["locked down"]
    job.wait_for_finding("WaitingAtGate", "job-master-0, which runs but is not Ready")
    assert "running" in job.container("worker-0", GATE)["state"]
    assert "waiting" in job.container("worker-0")["state"]

    job.release("master-0")
    job.wait_for("Succeeded")
    assert job.logs("worker-0") == "welcome\n"


def test_a_job_needs_no_image_but_its_own(jobs):
    job = jobs["restarting"]
    job.wait_for("Succeeded")
    spec = job.pods()["worker-0"]["spec"]
    assert [c["image"] for c in (*spec["initContainers"], *spec["containers"])] == [SHELL_IMAGE] * 2
    # The kubelet says of each container whether it had to pull.
    events = job.kubectl("events").stdout
    assert "already present on machine" in events
    assert "Pulling" not in events


def test_after_a_restart_workers_reach_the_new_lead_whatever_dns_remembers(jobs):
    job = jobs["restarting"]
    status = job.wait_for("Succeeded")
    (failure,) = status["failures"]
    assert failure["output"].split() == ["job-master-0", "welcome"]
    assert job.logs("worker-0").split() == [job.pods()["master-0"]["status"]["podIP"], "welcome"]
