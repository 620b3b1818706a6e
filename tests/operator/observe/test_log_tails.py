import threading

import pytest

from tests.lifecycle.state.test_logs import OUT_OF_MEMORY, SUMMARY
from tests.operator.users import pytorch
from tests.support.kubelet import stamped
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def first_failure(user, name):
    return eventually(lambda: user.status(name)["failures"])[0]


def failure_of_a_new_job(user, name):
    user.server.create(user.path("").rstrip("/"), pytorch(name, 0, "OnFailure"))
    user.kubelet.start(f"{name}-master-0")
    user.wait_for("Running", name)
    # The kubelet has restarted the container, and not yet said so.
    [status] = user.kubelet.pod(f"{name}-master-0")["status"]["containerStatuses"]
    ended = {"exitCode": 1, "message": SUMMARY, **status["state"]["running"]}
    change = {"containerStatuses": [{**status, "state": {"terminated": ended}}]}
    user.server.patch(f"{user.kubelet.path}/{name}-master-0/status", {"status": change})
    return first_failure(user, name)


def test_the_cause_comes_from_the_log_or_else_from_the_termination_message(user):
    released = threading.Event()
    answers = {
        "wide": lambda: stamped(f"{'x' * 3000}\n" * 600 + OUT_OF_MEMORY + SUMMARY),
        "restarted": lambda: stamped("starting again"),
        "broken": lambda: (500, "the runtime is down"),
        "rotated": lambda: (200, "unable to retrieve container logs for containerd://1f"),
        "silent": lambda: released.wait(60) and stamped(OUT_OF_MEMORY),
    }
    with user.kubelet.serving_logs(
        lambda pod: answers[pod.partition("-")[0]](),
        previous=lambda pod: stamped(OUT_OF_MEMORY + SUMMARY) if "restarted" in pod else (400, ""),
    ):
        try:
            for name in ("broken", "rotated", "silent"):
                assert failure_of_a_new_job(user, name)["output"] == SUMMARY
        finally:
            released.set()
        for name in ("wide", "restarted"):
            # The operator gives a read 0.6 s, which a busy machine can miss.
            failures = (failure_of_a_new_job(user, f"{name}-{number}") for number in range(10))
            assert any(failure["reason"] == "GPUOutOfMemory" for failure in failures), name
