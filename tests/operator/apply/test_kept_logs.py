import re
import subprocess
import threading

import pytest

from drawbar.model.labels import OPERATOR_NAME
from tests.operator.users import pytorch
from tests.support.kubelet import stamped
from tests.support.operator import DRAWBAR
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

PODS = ("job-master-0", "job-worker-0")


def drawbar(user, *args, status=0):
    where = ["-n", user.namespace, f"--kubeconfig={user.server.kubeconfig}"]
    done = subprocess.run([*DRAWBAR, *args, "job", *where], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def config_maps(user):
    return user.server.get(f"{user.core}/configmaps?labelSelector=drawbar/kept-logs")["items"]


def fail_and_restart(user, attempt):
    user.kubelet.exit("job-worker-0", 137, output="from the status\n")
    user.wait_for_attempt(str(attempt), *PODS)
    user.kubelet.start(*PODS)
    user.wait_for("Running")


def test_logs_outlast_a_restart_and_a_suspension(user):
    def log(pod):
        attempt = user.kubelet.pods()[pod]["metadata"]["labels"]["drawbar/attempt"]
        return stamped("a line of filler\n" * 3000 + f"{pod} in attempt {attempt}")

    with user.kubelet.serving_logs(log):
        user.run(pytorch(policy="ExitCode"))
        assert "has not been restarted" in drawbar(user, "logs", "-p", status=2).stderr
        fail_and_restart(user, 1)
        previous = drawbar(user, "logs", "--previous", "--tail=1").stdout.splitlines()
        assert sorted(previous) == [f"{pod[4:]} | {pod} in attempt 0" for pod in PODS]
        user.server.patch(user.path(), {"spec": {"runPolicy": {"suspend": True}}})
        user.wait_for_pods()
    [stored] = eventually(lambda: len((found := config_maps(user))[0]["binaryData"]) == 3 and found)
    assert [owner["name"] for owner in stored["metadata"]["ownerReferences"]] == ["job"]
    assert OPERATOR_NAME not in stored["metadata"]["labels"]
    assert drawbar(user, "logs").stdout.endswith("master-0 | job-master-0 in attempt 1\n")
    first = drawbar(user, "logs", "--attempt=0", "-r", "worker").stdout
    assert first.endswith("job-worker-0 in attempt 0\n") and "master" not in first
    missing = drawbar(user, "logs", "--attempt=1", "-r", "worker", status=2).stderr
    assert "only the output of master-0 (container pytorch) was kept" in missing
    told = drawbar(user, "why").stdout
    assert re.search(r"1 +job-master-0 +job-master-0 in attempt 1\nLogs: .* --attempt 1", told)


def test_a_quota_on_config_maps_costs_only_the_tails(user):
    with user.kubelet.serving_logs(lambda _: stamped("step 1\nfrom the status")):
        user.run(pytorch(policy="ExitCode"))
        quota = {"metadata": {"name": "few"}, "spec": {"hard": {"count/configmaps": "0"}}}
        user.server.create(f"{user.core}/resourcequotas", quota)
        eventually(lambda: user.server.get(f"{user.core}/resourcequotas/few")["status"]["used"])
        fail_and_restart(user, 1)
    [event] = eventually(lambda: user.events("LogsNotKept"))
    assert "exceeded quota: few" in event["message"]
    shown = drawbar(user, "logs", "--previous")
    assert shown.stdout.endswith("worker-0 | from the status\n")
    assert "attempt 0 was not kept" in shown.stderr


def test_a_node_that_does_not_answer_does_not_stop_a_restart(user):
    released = threading.Event()
    with user.kubelet.serving_logs(lambda _: released.wait(60) and (500, "")):
        try:
            user.run(pytorch(policy="ExitCode"))
            fail_and_restart(user, 1)
        finally:
            released.set()
    assert config_maps(user) == []
