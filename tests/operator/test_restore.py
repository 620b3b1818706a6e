"""The restore of docs/operations.md, into another namespace, with the requests of Velero."""

import re
import shlex
from pathlib import Path

import pytest

from tests.operator.test_mpi import JOB
from tests.operator.users import User, pytorch
from tests.support.trainjob import API, initialized, trainjob
from tests.support.waiting import eventually

pytestmark = [pytest.mark.apiserver, pytest.mark.long]

PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text().replace("\\\n", "")
GROUPS = {
    "api/v1": ("persistentvolumeclaims", "serviceaccounts", "configmaps", "pods", "services"),
    "apis/rbac.authorization.k8s.io/v1": ("roles", "rolebindings"),
    "apis/kubeflow.org/v1": ("pytorchjobs", "mpijobs"),
    f"apis/{API}": ("trainingruntimes", "trainjobs"),
}
STEPS = ["tuned-dataset-initializer-0-0", "tuned-model-initializer-0-0"]
NODE = "tuned-node-0-0"


def documented(command):
    return [shlex.split(line) for line in re.findall(f"^{command} .*", PAGE, re.MULTILINE)]


def option(words, flag):
    return words[words.index(flag) + 1] if flag in words else ""


def restore(source, target, words):
    server, selector = source.server, option(words, "--selector")
    included = option(words, "--include-resources")
    for group, plurals in GROUPS.items():
        for plural in (each for each in plurals if not included or each in included.split(",")):
            saved = server.get(
                f"/{group}/namespaces/{source.namespace}/{plural}?labelSelector={selector}"
            )
            path = f"/{group}/namespaces/{target.namespace}/{plural}"
            for item in saved["items"]:
                old, status = item["metadata"], item.pop("status", None)
                if server.find(f"{path}/{old['name']}"):
                    continue
                labels = {**old.get("labels", {}), "velero.io/restore-name": "test"}
                kept = {"name": old["name"], "annotations": old.get("annotations")}
                made = server.create(path, {**item, "metadata": {**kept, "labels": labels}})
                if status and plural in option(words, "--status-include-resources").split(","):
                    server.replace(f"{path}/{old['name']}/status", {**made, "status": status})


def test_restored_jobs_keep_their_endings_and_the_others_carry_on(user, operator):
    user.run(pytorch("done", workers=0))
    user.kubelet.exit("done-master-0")
    user.run(pytorch("retried", workers=0, policy="OnFailure", backoffLimit=0))
    user.run(pytorch("once", workers=0))
    user.apply(JOB, initialized(), trainjob(1, name="tuned"))
    user.kubelet.start(*STEPS)
    for step in STEPS:
        user.kubelet.exit(step)
    user.kubelet.start(NODE)
    tuned = f"/apis/{API}/namespaces/{user.namespace}/trainjobs/tuned"
    eventually(lambda: user.server.get(tuned)["status"]["memory"]["runningTime"])
    ending = user.wait_for("Succeeded", "done")["conditions"]
    user.kubelet.pod("job-launcher")

    operator.stop()
    careful, hasty = User(user.server), User(user.server)
    claims, the_rest = documented("velero restore")
    restore(user, careful, claims)
    restore(user, careful, the_rest)
    restore(user, hasty, [word for word in the_rest if word != "--selector"])
    operator.start()

    assert hasty.wait_for_finding("NameTaken", "retried")
    [clean_up] = documented("kubectl delete")
    clean_up.remove("--all-namespaces")
    hasty.kubectl(*clean_up[1:], "--force")  # no kubelet runs here

    for each in (careful, hasty):
        pods = ["retried-master-0", "job-launcher", "job-worker-0", "job-worker-1", NODE]
        each.wait_for_pods(*pods)
        each.kubelet.start("retried-master-0")
        status = each.wait_for("Running", "retried")
        assert (status.get("retries", 0), status["disruptions"]) == (0, 1)
        assert each.wait_for("Failed", "once")["reason"] == "PodDeleted"
        assert each.status("done")["conditions"] == ending
        assert each.created("pods") == sorted(pods)
        assert each.created("persistentvolumeclaims") == []
