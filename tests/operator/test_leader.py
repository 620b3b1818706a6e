"""Two operators and one Lease."""

import signal
import time

import pytest

from tests.operator.users import WRITES, pytorch
from tests.support.fault_proxy import FaultProxy
from tests.support.operator import Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

LEAD = "leader_election_master_status"
LEASE = "1ca428e5.training-operator.kubeflow.org"
SHORT_LEASE = "--leader-elect-lease-duration=10s"  # a leader that stalls for half of it may exit


def messages(operator):
    return [record["message"] for record in operator.records()]


def test_a_standby_is_ready_reads_no_job_and_takes_over(lone_user):
    user, server = lone_user, lone_user.server
    flags = ["-leader-elect=true", "-namespace", user.namespace, "-webhook-server-port=9443"]
    env = {"MY_POD_NAMESPACE": user.namespace}

    def lists_of_jobs():
        asked = ((r["verb"], r["objectRef"]["resource"]) for r in user.requests())
        return list(asked).count(("list", "pytorchjobs"))

    with Operator(server, *flags, env=env) as first, Operator(server, *flags, env=env) as second:
        assert messages(first)[0] == "--webhook-server-port has no effect: Drawbar has no webhook"
        user.run(pytorch(policy="OnFailure"))
        assert (first.metric(LEAD, name=LEASE), second.metric(LEAD, name=LEASE)) == (1, 0)
        assert lists_of_jobs() == 1
        assert first.metric("rest_client_requests_total", method="POST", code="201") >= 4
        for name in ("reconcile_total", "reconcile_time_seconds_count"):
            assert first.metric(f"controller_runtime_{name}", controller="pytorchjob-controller")
            assert not second.metric(f"controller_runtime_{name}")

        user.kubelet.exit("job-worker-0", 1)
        user.wait_for("Restarting")
        assert first.stop() == 0
        user.wait_for_attempt("1", "job-master-0", "job-worker-0")
        assert (second.metric(LEAD), lists_of_jobs(), user.status()["retries"]) == (1, 2, 1)

        lease = f"/apis/coordination.k8s.io/v1/namespaces/{user.namespace}/leases/{LEASE}"
        server.patch(lease, {"spec": {"holderIdentity": "another"}})
        assert second.process.wait(60) == 1
        assert "it is now held by another" in messages(second)[-1]


def test_a_frozen_leader_is_replaced_and_writes_nothing_when_thawed(lone_user):
    user, server = lone_user, lone_user.server
    flags = ["--leader-elect", SHORT_LEASE, "-n", user.namespace]
    env = {"MY_POD_NAMESPACE": user.namespace}
    with (
        FaultProxy(server) as proxy,
        Operator(server, *flags, env=env, kubeconfig=proxy.kubeconfig) as frozen,
        Operator(server, *flags, env=env) as standby,
    ):
        user.run(pytorch(policy="OnFailure"))
        eventually(lambda: user.events("SuccessfulCreatePod"))
        frozen.process.send_signal(signal.SIGSTOP)
        # All of this is waiting in its watches when it wakes.
        user.kubelet.exit("job-worker-0", 1)
        user.apply(pytorch("new", workers=0))
        user.server.delete(f"{user.core}/services/job-master-0")
        user.wait_for_attempt("1", "job-master-0", "job-worker-0")
        assert standby.metric(LEAD) == 1

        thawed = time.monotonic()
        frozen.process.send_signal(signal.SIGCONT)
        assert frozen.process.wait(60) == 1
        assert "lost the Lease" in messages(frozen)[-1]
        sent = [seen for seen in proxy.requests if seen.at > thawed]
        assert [seen for seen in sent if seen.verb in {*WRITES, "post", "put"}] == []
        assert user.status()["retries"] == 1


def test_a_killed_leaders_restart_is_finished_by_the_standby(lone_user):
    user, server = lone_user, lone_user.server
    flags = ["--leader-elect", SHORT_LEASE, "-n", user.namespace]
    env = {"MY_POD_NAMESPACE": user.namespace}
    with Operator(server, *flags, env=env) as first, Operator(server, *flags, env=env):
        user.run(pytorch(policy="OnFailure"))
        user.kubelet.exit("job-worker-0", 1)
        user.wait_for("Restarting")
        first.kill()
        user.wait_for_attempt("1", "job-master-0", "job-worker-0")
        assert user.status()["retries"] == 1
        eventually(lambda: len(user.created("pods")) == 4)


def test_an_operator_that_may_not_use_its_lease_is_not_ready_and_says_why(lone_user):
    user, server = lone_user, lone_user.server
    token = {"token": server.token_for(user.namespace)}
    path = server.folder / "no-lease"
    kubeconfig = server.write_kubeconfig(path, user=token, namespace=user.namespace)
    operator = Operator(
        server, "--leader-elect", kubeconfig=kubeconfig, env={"MY_POD_NAMESPACE": ""}
    )
    try:
        operator.start(wait=False)
        why = f'"leases" in API group "coordination.k8s.io" in the namespace "{user.namespace}"'
        eventually(lambda: why in operator.probe("/readyz")[1], 60)
        assert operator.probe("/readyz")[0] == 503
    finally:
        operator.kill()
