"""The operator looks late, or while it is busy, and jobs still end by what their pods did."""

import contextlib
import signal
import time
from datetime import datetime

import pytest

from tests.operator.users import User, pytorch
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


@contextlib.contextmanager
def paused(operator):
    operator.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        operator.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def absent(operator):
    operator.kill()
    yield
    operator.start()


def exit_and_vanish(user, pod, code):
    user.kubelet.exit(pod, code)
    user.server.delete(f"{user.core}/pods/{pod}")


def cause(status):
    return status["failures"][-1]["reason"], status["failures"][-1].get("exitCode")


@pytest.mark.parametrize("away", [paused, absent])
def test_exits_count_in_the_order_reported_whatever_the_nodes_clocks_say(user, operator, away):
    for name in ("spoilt", "sound", "evicted"):
        user.run(pytorch(name, workers=0 if name == "evicted" else 1))
    with away(operator):
        user.kubelet.exit("spoilt-worker-0", 3)
        user.kubelet.exit("sound-master-0")
        user.kubelet.skew = -30
        user.kubelet.exit("spoilt-master-0")
        user.kubelet.exit("sound-worker-0", 3)
        user.kubelet.evict("evicted-master-0")
        user.kubelet.finish_deletions(code=0, remove=False)
    assert cause(user.wait_for("Failed", "spoilt")) == ("ReplicaFailed", 3)
    user.wait_for("Succeeded", "sound")
    assert cause(user.wait_for("Failed", "evicted"))[0] == "Evicted"


def test_a_paused_operator_judges_deleted_pods_and_deadlines_by_what_it_missed(user, operator):
    user.run(pytorch("bad", workers=0, policy="ExitCode", backoffLimit=0))
    for name in ("good", "in-time", "overdue"):
        user.run(pytorch(name, workers=0))
    with paused(operator):
        exit_and_vanish(user, "good-master-0", 0)
        exit_and_vanish(user, "bad-master-0", 137)
        exit_and_vanish(user, "in-time-master-0", 0)
        time.sleep(2)
        for name in ("in-time", "overdue"):
            began = datetime.fromisoformat(user.status(name)["startTime"]).timestamp()
            limit = {"activeDeadlineSeconds": int(time.time() - began)}
            user.server.patch(user.path(name), {"spec": {"runPolicy": limit}})
        exit_and_vanish(user, "overdue-master-0", 0)
    user.wait_for("Succeeded", "good")
    user.wait_for("Succeeded", "in-time")
    assert cause(user.wait_for("Failed", "bad")) == ("ReplicaFailed", 137)
    assert cause(user.wait_for("Failed", "overdue"))[0] == "DeadlineExceeded"


def test_a_pod_that_went_with_no_operator_is_said_not_to_have_been_seen(user, operator):
    user.run(pytorch(workers=0))
    with absent(operator):
        exit_and_vanish(user, "job-master-0", 0)
    user.wait_for_finding("its result was not seen")

    user.run(pytorch("watched", workers=0))
    user.server.delete(f"{user.core}/pods/watched-master-0", gracePeriodSeconds=0)
    assert "not seen" not in user.wait_for_finding("PodDeleted", "watched")["message"]


@pytest.mark.long
def test_small_jobs_end_rightly_while_ten_huge_ones_arrive():
    """On a server of its own, which is thrown away with the huge jobs' pods."""
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        user, neighbour = User(server), User(server)
        codes = {f"job{n}": n % 2 * 137 for n in range(20)}
        with Operator(server):
            user.apply(*(pytorch(name, 0, "ExitCode", backoffLimit=0) for name in codes))
            user.kubelet.start(*(f"{name}-master-0" for name in codes))
            for number, (name, code) in enumerate(codes.items()):
                if number % 2 == 0:
                    huge = pytorch(f"huge{number}", workers=16383)
                    server.create(neighbour.path("").rstrip("/"), huge)
                exit_and_vanish(user, f"{name}-master-0", code)
            for name, code in codes.items():
                status = eventually(
                    lambda n=name: user.status(n)["completionTime"] and user.status(n), 180
                )
                ending = status["conditions"][-1]["type"]
                assert (ending, status["restarts"]) == ("Failed" if code else "Succeeded", 0)
                assert not code or cause(status) == ("ReplicaFailed", code)
            assert eventually(lambda: server.get(f"{neighbour.core}/pods?limit=1")["items"], 120)
