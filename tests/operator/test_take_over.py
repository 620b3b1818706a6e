"""The steps of the migration page, on a cluster that holds what Kubeflow left of every kind."""

import json
import subprocess

import pytest

from tests.operator.users import WRITES, User
from tests.support import kubeflow
from tests.support.apiserver import ApiServer, RequestFailed, free_ports
from tests.support.kubeflow import LAYOUTS, job_of
from tests.support.kubelet import is_gated
from tests.support.operator import DRAWBAR, Operator, install_crds
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

WEBHOOK = "validator.training-operator.kubeflow.org"
FLAGS = ["--mpi-kubectl-delivery-image=registry.example/drawbar:1"]


class Team(User):
    def __init__(self, server):
        super().__init__(server)
        self.jobs = {}

    def inherit(self, job, state):
        """Store a job with the children and the status that Kubeflow gave it."""
        del job["metadata"]["namespace"], job["metadata"]["uid"]
        name, plural = job["metadata"]["name"], f"{job['kind'].lower()}s"
        self.jobs[name] = job = self.server.create(self.path("", plural).rstrip("/"), job)
        for child in kubeflow.children(job) if state != "Suspended" else ():
            root = "api" if child["apiVersion"] == "v1" else "apis"
            where = f"/{root}/{child['apiVersion']}/namespaces/{self.namespace}"
            self.server.create(f"{where}/{child['kind'].lower()}s", child)
        if state in ("Running", "Succeeded"):
            self.kubelet.start(*self.pod_names(name))
        if state == "Succeeded":
            self.finish(name)
        self.server.patch(f"{self.job_path(name)}/status", {"status": kubeflow.status(job, state)})

    def job_path(self, name):
        return self.path(name, self.plural(name))

    def plural(self, name):
        return f"{self.jobs[name]['kind'].lower()}s"

    def pod_names(self, name):
        return [pod for pod, _, _ in kubeflow.replicas(self.jobs[name])]

    def reaches(self, name, state):
        return self.wait_for(state, name, self.plural(name))

    def start_in_turn(self, name):
        pods = sorted(self.pod_names(name), key=lambda pod: is_gated(self.kubelet.pod(pod)))
        self.kubelet.start(*pods)

    def finish(self, name):
        for pod in kubeflow.finishers(self.jobs[name]):
            self.kubelet.exit(pod)

    def versions(self):
        return {
            (plural, item["metadata"]["name"]): item["metadata"]["resourceVersion"]
            for plural in ("pods", "services")
            for item in self.server.get(f"{self.core}/{plural}")["items"]
        }


def apply_kubeflows_crds(server):
    crds = {"apiVersion": "v1", "kind": "List", "items": [*map(kubeflow.loose_crd, LAYOUTS)]}
    server.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=json.dumps(crds))
    for kind in LAYOUTS:
        eventually(lambda kind=kind: server.find(f"/apis/kubeflow.org/v1/{kind.lower()}s"))


def leave_a_dead_webhook(server):
    rule = {"apiGroups": ["kubeflow.org"], "apiVersions": ["v1"], "resources": ["pytorchjobs"]}
    hook = {
        "name": "validator.pytorchjob.training-operator.kubeflow.org",
        "clientConfig": {"url": f"https://127.0.0.1:{free_ports(1)[0]}/validate"},
        "rules": [{**rule, "operations": ["CREATE", "UPDATE"]}],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    server.create(path, {"metadata": {"name": WEBHOOK}, "webhooks": [hook]})


def why_not_editable(team, name):
    try:
        team.server.patch(f"{team.job_path(name)}?dryRun=All", {"metadata": {"labels": {"a": "b"}}})
    except RequestFailed as error:
        return error.text
    return ""


def dry_run(server, *flags, kubeconfig=None):
    command = [*DRAWBAR, "operator", "--dry-run", f"--kubeconfig={kubeconfig or server.kubeconfig}"]
    return subprocess.run([*command, *FLAGS, *flags], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def team():
    with ApiServer(audit=True) as server:
        apply_kubeflows_crds(server)
        team = Team(server)
        for kind in LAYOUTS:
            name = kind.lower().removesuffix("job")
            team.inherit(job_of(kind, f"{name}-running"), "Running")
            team.inherit(job_of(kind, f"{name}-done"), "Succeeded")
            team.inherit(job_of(kind, f"{name}-held", policy={"suspend": True}), "Suspended")
        team.inherit(
            job_of("PyTorchJob", "flaky", "OnFailure", policy={"backoffLimit": 4}), "Running"
        )
        for _ in range(3):
            team.kubelet.exit("flaky-worker-0", 1)
        team.inherit(job_of("PyTorchJob", "starting"), "Created")
        team.kubelet.start("starting-master-0")
        team.kubelet.hold("starting-worker-0", "ErrImagePull", "alpine:3.10: no route to host")
        team.inherit(job_of("PyTorchJob", "lax", policy={"cleanPodPolicy": "none"}), "Running")
        team.inherit(job_of("TFJob", "unseen"), "Running")
        team.kubelet.exit("unseen-worker-1", 3)
        team.inherit(job_of("JAXJob", "expired", policy={"ttlSecondsAfterFinished": 60}), "Failed")
        leave_a_dead_webhook(server)
        yield team


def test_a_dry_run_without_the_rights_to_see_everything_says_so(team, tmp_path):
    token = {"token": team.server.token_for(team.namespace)}
    done = dry_run(team.server, kubeconfig=team.server.write_kubeconfig(tmp_path / "k", user=token))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith("drawbar: cannot list pods: ")


def test_no_pod_is_disturbed_and_every_job_ends_correctly(team):
    server, before = team.server, team.versions()
    running, done, held = (
        [name for name in team.jobs if name.endswith(end)] for end in ("running", "done", "held")
    )
    endings = {name: team.status(name, team.plural(name)) for name in done}

    said = dry_run(server)
    assert (said.returncode, said.stderr) == (0, "")
    for text in (
        "PyTorchJob NS/flaky: Running, left as it is\n",
        "PyTorchJob NS/lax: Running, left as it is\n  InvalidJob: spec.runPolicy.cleanPodPolicy",
        "TFJob NS/unseen: Running -> Failed\n",
        "JAXJob NS/expired: Failed\n  delete JAXJob expired\n",
        "MPIJob NS/mpi-running: Running\n  update ConfigMap mpi-running-config\n",
        "Of 26 jobs, Drawbar would delete 1. It would create 0 pods, and delete or stop 0.",
    ):
        assert text in said.stdout.replace(team.namespace, "NS")
    ours = [e for e in server.audit_events() if e.get("userAgent", "").startswith("drawbar")]
    assert ours and not WRITES & {event["verb"] for event in ours}

    eventually(lambda: "failed calling webhook" in why_not_editable(team, "flaky"))
    saved = server.kubectl("get", "validatingwebhookconfiguration", WEBHOOK, "-o", "yaml").stdout
    server.kubectl("delete", "validatingwebhookconfiguration", WEBHOOK)
    eventually(lambda: not why_not_editable(team, "flaky"))
    install_crds(server)
    with Operator(server, *FLAGS) as operator:
        for name in (*running, "flaky", "lax"):
            eventually(lambda name=name: team.status(name, team.plural(name))["attempt"] == 0)
            assert team.reaches(name, "Running")["startTime"] == kubeflow.THEN
        assert team.reaches("unseen", "Failed")["failures"][0]["exitCode"] == 3
        team.wait_for_finding("alpine:3.10", "starting")
        eventually(lambda: server.find(team.job_path("expired")) is None)
        roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{team.namespace}/roles"
        eventually(lambda: server.find(f"{roles}/mpi-done-launcher") is None)
        eventually(
            lambda: "'list'" not in str(server.get(f"{roles}/mpi-running-launcher")["rules"])
        )
        assert "mpi-running-worker-1" in str(server.get(f"{roles}/mpi-running-launcher")["rules"])
        assert team.versions() == before and team.status("flaky")["restarts"] == 0

        team.kubelet.start("starting-worker-0", "starting-worker-1")
        for name in held:
            team.reaches(name, "Suspended")
            server.patch(team.job_path(name), {"spec": {"runPolicy": {"suspend": False}}})
        for name in held:
            team.start_in_turn(name)
        live = [*running, *held, "flaky", "lax", "starting"]
        for name in live:
            team.finish(name)
        for name in live:
            assert team.reaches(name, "Succeeded")["restarts"] == 0
        assert {name: team.status(name, team.plural(name)) for name in done} == endings
        assert before.keys() <= team.versions().keys() and team.kubelet.terminating() == []
        counted = "training_operator_jobs_{}_total".format
        eventually(lambda: operator.metric(counted("successful")) == len(live))
        assert (operator.metric(counted("created")), operator.metric(counted("failed"))) == (0, 1)
        server.delete(team.job_path(done[0]))
        eventually(lambda: operator.metric(counted("deleted")) == 2)  # and the one past its TTL
        assert [record for record in operator.records() if record["level"] != "info"] == []

    apply_kubeflows_crds(server)  # the way back
    assert all(team.reaches(name, "Succeeded") for name in live)
    server.kubectl("create", "-f", "-", input=saved)
    eventually(lambda: "failed calling webhook" in why_not_editable(team, "flaky"))
