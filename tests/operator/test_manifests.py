"""Old and invalid manifests, as they reach the operator."""

import pytest

from tests.operator.users import pytorch, role, variables
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

V1ALPHA1_WITH_ENV = """
apiVersion: kubeflow.org/v1alpha1
kind: MXJob
metadata: {name: old}
spec:
  jobMode: dist
  replicaSpecs:
    - mxReplicaType: SCHEDULER
      replicas: 1
      PsRootPort: 9000
      template: &template
        spec:
          restartPolicy: OnFailure
          containers:
            - name: mxnet
              image: registry.example.com/mxnet:1
              env: [{name: PS_VERBOSE, value: "2"}]
    - {mxReplicaType: SERVER, replicas: 1, template: *template}
    - {mxReplicaType: WORKER, replicas: 1, template: *template}
"""
MX_PODS = ["old-scheduler-0", "old-server-0", "old-worker-0"]


def test_an_env_entry_in_a_v1alpha1_mxjob_is_kept_and_harms_no_other_job(user):
    user.apply(V1ALPHA1_WITH_ENV, pytorch(workers=0))
    pods = user.wait_for_pods(*MX_PODS, "job-master-0")
    worker = variables(pods["old-worker-0"])
    assert worker["PS_VERBOSE"] == "2"
    assert (worker["DMLC_ROLE"], worker["DMLC_PS_ROOT_PORT"]) == ("worker", "9000")
    user.kubelet.start(*MX_PODS)
    user.wait_for("Running", "old", "mxjobs")
    user.kubelet.exit("old-worker-0")
    user.wait_for("Succeeded", "old", "mxjobs")
    assert "Succeeded" in user.kubectl("get", "mxjobs.v1alpha1.kubeflow.org", "old").stdout


def test_a_v1beta1_mxjob_keeps_its_old_default_of_cleaning_up(user):
    roles = {name: role(container="mxnet") for name in ("Scheduler", "Server", "Worker")}
    head = {"apiVersion": "kubeflow.org/v1beta1", "kind": "MXJob", "metadata": {"name": "old"}}
    user.apply({**head, "spec": {"jobMode": "MXTrain", "mxReplicaSpecs": roles}})
    user.kubelet.start(*MX_PODS)
    user.kubelet.exit("old-worker-0")
    user.wait_for("Succeeded", "old", "mxjobs")
    user.wait_for_pods()


def test_a_job_that_can_never_work_fails_with_the_field_and_gets_no_pods(user):
    job = pytorch(pod_spec={"initContainers": [{"name": "pytorch", "image": "twin:1"}]})
    user.apply(job)
    message = user.wait_for("Failed")["conditions"][-1]["message"]
    assert "spec.pytorchReplicaSpecs.Master.template.spec.containers[0].name" in message
    assert user.names("pods") == []


def test_a_pod_that_the_api_server_finds_invalid_fails_the_job(user):
    job = pytorch(workers=0)
    [container] = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"]
    container["volumeMounts"] = [{"name": "missing", "mountPath": "/data"}]
    user.apply(job)
    assert "volumeMounts[0].name" in user.wait_for("Failed")["conditions"][-1]["message"]


def test_a_status_that_someone_else_garbled_does_not_stop_the_job(user):
    user.run(pytorch(workers=0))
    user.server.patch(f"{user.path()}/status", {"status": {"conditions": None, "ready": "?"}})
    eventually(lambda: user.status()["ready"] == "1/1")
    user.kubelet.exit("job-master-0")
    user.wait_for("Succeeded")
