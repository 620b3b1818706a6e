"""Jobs from `kubectl apply` to their end: each restart policy and `runPolicy` field."""

from datetime import datetime

import pytest

from tests.operator.users import WRITES, User, pytorch, variables
from tests.support.kubelet import is_gated
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

MASTER, WORKER = "job-master-0", "job-worker-0"


def test_a_job_runs_to_success_within_its_budget_of_writes(user, operator):
    names = [MASTER, WORKER, "job-worker-1", "job-worker-2"]
    user.apply(pytorch(workers=3))
    pods = user.wait_for_pods(*names)
    assert [is_gated(pods[name]) for name in names] == [False, True, True, True]
    assert [variables(pods[name])["RANK"] for name in names] == ["0", "1", "2", "3"]
    [owner] = pods[WORKER]["metadata"]["ownerReferences"]
    assert owner["uid"] == user.server.get(user.path())["metadata"]["uid"]

    user.kubelet.start(*names)
    assert user.wait_for("Running")["replicaStatuses"]["Worker"]["active"] == 3
    assert user.names("services") == names
    for name in names:
        user.kubelet.exit(name)
    status = user.wait_for("Succeeded")

    assert status["completionTime"] and status["replicaStatuses"]["Worker"]["succeeded"] == 3
    [ending] = eventually(lambda: user.events("PyTorchJobSucceeded"))
    assert ending["source"] == {"component": "pytorchjob-controller"}
    assert ending["involvedObject"]["uid"] == owner["uid"] and ending["firstTimestamp"]
    [creation] = eventually(lambda: user.events("SuccessfulCreatePod"))
    assert "4 pods" in creation["message"] and MASTER in creation["message"]
    assert user.names("pods") == names, "finished pods and their logs stay"
    made = min(datetime.fromisoformat(p["metadata"]["creationTimestamp"]) for p in pods.values())

    def is_about_a_slow_start(request):
        """The Events of a pod that the test took 5 s to start are rightly read."""
        age = datetime.fromisoformat(request["requestReceivedTimestamp"]) - made
        asked = request["verb"], request["objectRef"]["resource"]
        return asked == ("list", "events") and age.total_seconds() >= 5

    verbs = [request["verb"] for request in user.requests() if not is_about_a_slow_start(request)]
    assert set(verbs) <= WRITES
    assert len(verbs) <= 3 * len(names) + 8
    for counter, count in {"created": 1, "successful": 1, "failed": 0, "restarted": 0}.items():
        name = f"training_operator_jobs_{counter}_total"
        assert operator.metric(name, job_namespace=user.namespace, framework="pytorch") == count


def test_never_fails_the_job_and_keeps_the_evidence(user, operator):
    user.run(pytorch(policy="Never"))
    user.kubelet.exit(WORKER, 3, output="ValueError: no such data set")
    [failure] = user.wait_for("Failed")["failures"]
    assert (failure["pod"], failure["exitCode"]) == (WORKER, 3)
    assert "no such data set" in failure["output"]
    assert user.names("pods") == [MASTER, WORKER] and not user.kubelet.terminating()
    failed = "training_operator_jobs_failed_total"
    eventually(lambda: operator.metric(failed, job_namespace=user.namespace) == 1)


@pytest.mark.parametrize(("policy", "code"), [("OnFailure", 1), ("Always", 1), ("ExitCode", 137)])
def test_a_failure_restarts_the_group_until_the_backoff_limit(user, operator, policy, code):
    user.run(pytorch(policy=policy, backoffLimit=1))
    user.kubelet.exit(WORKER, code)
    assert user.wait_for("Restarting")["retries"] == 1
    eventually(lambda: MASTER in user.kubelet.terminating())
    eventually(lambda: WORKER not in user.names("pods") or WORKER in user.kubelet.terminating())

    user.wait_for_attempt("1", MASTER, WORKER)
    user.kubelet.start(MASTER, WORKER)
    user.wait_for("Running")
    user.kubelet.exit(WORKER, code)
    assert "backoff" in user.wait_for("Failed")["conditions"][-1]["message"].lower()
    restarts = "training_operator_jobs_restarted_total"
    assert operator.metric(restarts, job_namespace=user.namespace) == 1
    eventually(lambda: len(user.events("SuccessfulCreatePod")) == 2)
    assert len(eventually(lambda: user.events("SuccessfulDeletePod"))) == 1


def test_exit_code_does_not_retry_an_ordinary_error(user):
    user.run(pytorch(policy="ExitCode"))
    user.kubelet.exit(MASTER, 1)
    assert user.wait_for("Failed")["attempt"] == 0


def test_a_lone_replica_is_restarted_in_place_and_counted(user):
    user.run(pytorch(workers=0, policy="OnFailure", backoffLimit=1))
    uid = user.kubelet.pod(MASTER)["metadata"]["uid"]
    user.kubelet.exit(MASTER, 1)
    eventually(lambda: user.status()["retries"] == 1)
    assert user.kubelet.pod(MASTER)["metadata"]["uid"] == uid
    user.kubelet.exit(MASTER, 1)
    user.wait_for("Failed")


def test_an_eviction_costs_no_retry(user):
    user.run(pytorch(policy="OnFailure", backoffLimit=0))
    user.kubelet.evict(WORKER)
    user.wait_for_attempt("1", MASTER, WORKER)
    status = user.status()
    assert (status["disruptions"], status.get("retries", 0)) == (1, 0)


@pytest.mark.parametrize(("policy", "kept"), [("Running", [MASTER]), ("All", [])])
def test_clean_pod_policy(user, policy, kept):
    user.run(pytorch(cleanPodPolicy=policy))
    user.kubelet.exit(MASTER, 1)
    user.wait_for("Failed")
    user.wait_for_pods(*kept)
    eventually(lambda: user.names("services") == kept)


def test_suspension_counts_pods_until_they_are_gone_and_resumes_with_new_templates(user):
    user.run(pytorch())
    user.apply(pytorch(suspend=True))
    user.wait_for("Suspended")
    eventually(lambda: user.kubelet.terminating() == [MASTER, WORKER])
    assert user.status()["replicaStatuses"]["Worker"]["active"] == 1
    user.wait_for_pods()
    eventually(lambda: not any(r.get("active") for r in user.status()["replicaStatuses"].values()))
    eventually(lambda: user.names("services") == [])

    user.apply(pytorch(suspend=False, pod_spec={"nodeSelector": {"pool": "spot"}}))
    user.kubelet.start(MASTER, WORKER)
    status = user.wait_for("Running")
    assert user.kubelet.pod(WORKER)["spec"]["nodeSelector"] == {"pool": "spot"}
    assert not status.get("retries")


def test_a_job_managed_elsewhere_is_left_alone(user):
    user.apply(
        pytorch("theirs", managedBy="kueue.x-k8s.io/multikueue"),
        pytorch("ours", workers=0, managedBy="kubeflow.org/training-operator"),
    )
    user.wait_for("Created", "ours")
    user.wait_for_pods("ours-master-0")
    assert user.status("theirs") == {}


def test_deadline_and_ttl_fire_on_a_quiet_job(user, operator):
    user.apply(pytorch(activeDeadlineSeconds=1, ttlSecondsAfterFinished=1))
    eventually(lambda: user.server.find(user.path()) is None)
    [ending] = eventually(lambda: user.events("PyTorchJobFailed"))
    assert "deadline" in ending["message"].lower()
    deleted = "training_operator_jobs_deleted_total"
    eventually(lambda: operator.metric(deleted, job_namespace=user.namespace) == 1)


def test_a_job_made_again_under_its_name_starts_afresh(user):
    user.apply(pytorch(workers=0))
    user.wait_for_pods(MASTER)
    user.kubectl("delete", "pytorchjob", "job")
    user.apply(pytorch(workers=0))
    user.wait_for_finding(MASTER)  # no garbage collector runs here, so the old children stay
    user.kubectl("delete", "pod,service", MASTER)
    uid = user.server.get(user.path())["metadata"]["uid"]
    assert user.kubelet.pod(MASTER)["metadata"]["ownerReferences"][0]["uid"] == uid


def test_a_meshed_namespace_gets_a_fence_that_follows_the_job(server, operator):
    # Labelled from birth: the operator could hear of a later label only after the job.
    user = User(server, labels={"istio-injection": "enabled"})
    user.apply(pytorch())
    assert user.kubelet.pod(WORKER)["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    path = f"/apis/networking.k8s.io/v1/namespaces/{user.namespace}/networkpolicies"
    assert len(user.server.get(path)["items"]) == 1
    user.apply(pytorch(settings={"open-ports": "6006"}))
    eventually(lambda: "'port': 6006" in str(user.server.get(path)["items"][0]["spec"]))


def test_an_elastic_job_gets_an_autoscaler_and_scales(user):
    job = pytorch(workers=1, policy="OnFailure")
    del job["spec"]["pytorchReplicaSpecs"]["Master"]
    target = {"type": "Utilization", "averageUtilization": 80}
    metrics = [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]
    job["spec"]["elasticPolicy"] = {"minReplicas": 1, "maxReplicas": 3, "metrics": metrics}
    user.run(job)
    path = f"/apis/autoscaling/v2/namespaces/{user.namespace}/horizontalpodautoscalers/job"
    assert user.server.get(path)["spec"]["maxReplicas"] == 3
    user.kubectl("scale", "pytorchjob", "job", "--replicas=2")
    user.wait_for_pods(WORKER, "job-worker-1")
