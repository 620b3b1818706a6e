"""Whatever happens between the operator and the API server, each job gets its pods, once."""

import socket
import subprocess
import time

import pytest

from tests.operator.users import User, pytorch
from tests.support.apiserver import free_ports
from tests.support.cluster.machine import debian_tool
from tests.support.fault_proxy import DROP, EXPIRE, HOLD, LOSE_RESPONSE, FaultProxy
from tests.support.operator import Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

PODS = MASTER, WORKER = ["job-master-0", "job-worker-0"]
ONE_KIND = "--enable-scheme=PyTorchJob"


@pytest.fixture(scope="module")
def proxied(server, shared_operator):
    shared_operator.kill()
    with FaultProxy(server) as proxy, Operator(server, kubeconfig=proxy.kubeconfig) as operator:
        yield proxy, operator
        assert [record for record in operator.records() if "traceback" in record] == []


@pytest.fixture
def proxy(proxied):
    proxy, operator = proxied
    if not operator.is_running:
        operator.start()
    yield proxy
    proxy.heal()


@pytest.fixture
def user(server, proxy):
    return User(server)


@pytest.fixture
def lone_user(server, proxied):
    proxied[1].kill()
    return User(server)


@pytest.mark.parametrize("fault", [LOSE_RESPONSE, DROP, 429, 500, 504])
def test_each_kind_of_write_may_fail_and_the_job_ends_the_same(user, proxy, fault):
    rules = [
        proxy.inject(fault, verb, f"{user.namespace}/{path}", times=times)
        for verb, path, times in [
            ("post", "pods", 2),
            ("post", "services", 1),
            ("patch", "pods", 1),
            ("patch", "pytorchjobs", 2),
            ("delete", "pods", 1),
        ]
    ]
    user.apply(pytorch(cleanPodPolicy="All"))
    user.wait_for_pods(*PODS)  # a worker that is made once the master runs has no gate to patch
    user.kubelet.start(*PODS)
    user.wait_for("Running")
    user.kubelet.exit(WORKER)
    user.kubelet.exit(MASTER)
    assert user.wait_for("Succeeded")["restarts"] == 0
    user.wait_for_pods()
    assert user.created("pods") == user.created("services") == PODS
    assert all(rule.hits for rule in rules)


def test_a_restart_whose_answer_is_lost_is_counted_once(user, proxy):
    user.run(pytorch(policy="OnFailure"))
    lost = proxy.inject(LOSE_RESPONSE, "patch", f"{user.namespace}/pytorchjobs", times=None)
    user.kubelet.exit(WORKER, 1)
    user.wait_for_attempt("1", *PODS)
    assert lost.hits
    assert user.status()["retries"] == 1


def test_a_429_is_waited_out_for_as_long_as_it_asks(user, proxy):
    proxy.inject(429, "post", f"{user.namespace}/pods", retry_after=1)
    user.apply(pytorch(workers=0))
    user.wait_for_pods(MASTER)
    refused, accepted = proxy.seen("post", f"{user.namespace}/pods")
    assert accepted.at - refused.at >= 1


def test_after_a_410_what_was_missed_is_acted_on_and_nothing_else(user, proxy):
    user.run(pytorch("steady"))
    user.run(pytorch())
    watched = "/(pods|pytorchjobs)[?]"
    proxy.freeze_watches(watched)
    user.server.delete(f"{user.core}/pods/{WORKER}", gracePeriodSeconds=0)
    user.apply(pytorch("new", workers=0))
    expired = [proxy.inject(EXPIRE, "watch", f"/{each}[?]") for each in ("pods", "pytorchjobs")]
    proxy.cut_watches(watched)
    assert user.wait_for("Failed")["failures"][0]["reason"] == "PodDeleted"
    user.kubelet.pod("new-master-0")
    eventually(lambda: [rule.hits for rule in expired] == [1, 1])
    assert "failures" not in user.wait_for("Running", "steady")


def test_a_crowd_of_jobs_that_hang_or_fail_starves_no_other(user, proxy):
    hanging, failing = User(user.server), User(user.server)
    held = proxy.inject(HOLD, "post", f"{hanging.namespace}/(pods|services)", times=None)
    refused = proxy.inject(500, "post", f"{failing.namespace}/(pods|services)", times=None)
    try:
        for number in range(70):  # together, more than the operator has workers or connections
            for other in (hanging, failing):
                user.server.create(other.path("").rstrip("/"), pytorch(f"job{number}"))
        eventually(lambda: held.hits and refused.hits)
        user.server.create(user.path("").rstrip("/"), pytorch("waiting"))
        # A turn comes about every 9 s, and on a busy machine one may not be enough.
        eventually(lambda: len(user.names("services")) == 2 and user.names("events"), 120)
        user.run(pytorch())
        assert hanging.names("pods") == failing.names("pods") == []
    finally:
        for other in (hanging, failing):
            user.server.delete(other.path("").rstrip("/"))


def test_events_that_hang_are_given_up_at_a_clean_stop(user, proxy, proxied):
    held, operator = proxy.inject(HOLD, "post", f"{user.namespace}/events", times=None), proxied[1]
    user.apply(pytorch(workers=0))
    eventually(lambda: held.hits)
    assert operator.stop() == 0
    said = [record["message"] for record in operator.records()[-3:]]
    assert "dropping Events: the operator is stopping" in said


def test_a_crd_that_arrives_after_the_start_is_served(lone_user):
    user, server = lone_user, lone_user.server
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    path = f"{crds}/jaxjobs.kubeflow.org"

    def serve(is_served):
        server.patch(path, [{"op": "add", "path": "/spec/versions/0/served", "value": is_served}])
        eventually(lambda: bool(server.find("/apis/kubeflow.org/v1/jaxjobs")) == is_served)

    roles = {"Worker": pytorch()["spec"]["pytorchReplicaSpecs"]["Worker"]}
    job = {**pytorch(), "kind": "JAXJob", "spec": {"jaxReplicaSpecs": roles}}
    serve(False)
    try:
        with Operator(server, "-n", user.namespace) as operator:
            assert any("jaxjobs" in record["message"] for record in operator.records())
            assert operator.metric("drawbar_watch_failing") == 0
            serve(True)
            server.create(user.path("", "jaxjobs").rstrip("/"), job)
            user.wait_for_pods(WORKER)
    finally:
        serve(True)


def test_a_token_that_is_revoked_is_replaced_from_its_file(lone_user, tmp_path):
    user, server, token = lone_user, lone_user.server, tmp_path / "token"
    token.write_text(server.token)
    login = {"tokenFile": str(token)}
    with FaultProxy(server) as proxy:
        path, cluster = tmp_path / "config", {"server": proxy.url}
        kubeconfig = server.write_kubeconfig(path, user=login, cluster=cluster)
        account = f"--serviceaccount={user.namespace}:default"
        user.kubectl("create", "rolebinding", "all", "--clusterrole=cluster-admin", account)
        with Operator(server, "-n", user.namespace, kubeconfig=kubeconfig):
            token.write_text(server.token_for(user.namespace))
            proxy.inject(401, "post", "/services")  # a revoked token is trusted for 10 s more
            user.run(pytorch())
    creators = {r["user"]["username"] for r in user.requests() if r["verb"] == "create"}
    assert creators == {f"system:serviceaccount:{user.namespace}:default"}


def test_a_job_runs_through_an_http_proxy_that_is_restarted(lone_user, tmp_path):
    user, server, [port] = lone_user, lone_user.server, free_ports(1)
    settings, log = tmp_path / "tinyproxy.conf", tmp_path / "log"
    settings.write_text(
        f"Port {port}\nListen 127.0.0.1\nConnectPort {server.port}\nBasicAuth me hunter2\n"
        f'MaxClients 100\nTimeout 600\nLogLevel Connect\nLogFile "{log}"\n'
    )

    def start():
        log.write_text("")
        return subprocess.Popen([debian_tool("tinyproxy-bin", "tinyproxy"), "-d", "-c", settings])

    def listens():
        with socket.socket() as link:
            return link.connect_ex(("127.0.0.1", port)) == 0

    cluster = {"proxy-url": f"http://me:hunter2@127.0.0.1:{port}"}
    kubeconfig = server.write_kubeconfig(tmp_path / "config", cluster=cluster)
    tinyproxy = start()
    try:
        eventually(listens)
        with Operator(server, ONE_KIND, "-n", user.namespace, kubeconfig=kubeconfig) as operator:
            user.run(pytorch(workers=0))
            tinyproxy.kill()
            tinyproxy.wait()
            eventually(lambda: "through the proxy" in operator.probe("/readyz")[1])
            assert operator.probe("/healthz")[0] == 200
            assert operator.metric("drawbar_watch_failing", resource="pods") == 1
            user.kubelet.exit(MASTER)
            tinyproxy = start()
            user.wait_for("Succeeded")
            assert "hunter2" not in operator.log.read_text()
    finally:
        tinyproxy.kill()
        tinyproxy.wait()
    assert f"CONNECT 127.0.0.1:{server.port}" in log.read_text()


def test_the_rate_limit_holds_for_the_whole_operator(lone_user):
    user, server, rate = lone_user, lone_user.server, 20
    flags = [ONE_KIND, "-n", user.namespace, f"--kube-api-qps={rate}", "--kube-api-burst=1"]
    with Operator(server, *flags):
        began = time.monotonic()
        server.create(user.path("").rstrip("/"), pytorch(workers=15))
        eventually(lambda: len(user.names("services")) == 16)
        assert time.monotonic() - began >= 31 / rate  # as many pods as Services
