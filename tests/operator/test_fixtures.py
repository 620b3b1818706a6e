"""Admission comes before storage, so a full quota refuses to make what is there already."""

import pytest

from tests.operator.test_mpi import JOB, ROLES
from tests.operator.users import role
from tests.support.apiserver import RequestFailed
from tests.support.trainjob import API, mpi_runtime, trainjob
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

NODES = ["job-node-0-0", "job-node-0-1"]
SIZE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def fill_quota(user, resource):
    """Allow no more of these than the namespace has."""
    plural = resource.removeprefix("count/")
    hard = {resource: str(len(user.names(plural)))}
    quota = {"metadata": {"name": "team"}, "spec": {"hard": hard}}
    user.server.create(f"{user.core}/resourcequotas", quota)
    eventually(
        lambda: user.server.get(f"{user.core}/resourcequotas/team")["status"]["used"] == hard
    )
    spec = {"spec": SIZE} if plural == "persistentvolumeclaims" else {}

    def is_enforced():
        try:
            user.server.create(
                f"{user.core}/{plural}?dryRun=All", {"metadata": {"name": "probe"}, **spec}
            )
        except RequestFailed as error:
            return "exceeded quota" in error.text
        return False

    eventually(is_enforced)


@pytest.mark.parametrize("resource", ["persistentvolumeclaims", "secrets"])
def test_a_job_restarts_though_its_own_claim_or_key_fills_the_quota(user, resource):
    runtime = mpi_runtime()
    claims = {"templates": [{"metadata": {"name": "data"}, "spec": SIZE}]}
    runtime["spec"]["template"]["spec"]["volumeClaimPolicies"] = [claims]
    user.apply(runtime, trainjob())
    user.kubelet.start(*NODES, "job-launcher-0-0")
    fill_quota(user, resource)
    user.kubelet.exit("job-launcher-0-0", 1)
    user.wait_for_attempt("1", *NODES)


def test_a_key_that_a_quota_keeps_from_being_made_holds_the_job_up(user):
    fill_quota(user, "secrets")
    user.apply(mpi_runtime(), trainjob())
    path = f"/apis/{API}/namespaces/{user.namespace}/trainjobs/job"
    eventually(lambda: user.server.get(path)["status"]["reason"] == "QuotaExceeded")
    assert user.names("pods") == []


def test_a_launchers_account_is_used_where_no_other_may_be_made(user):
    user.kubectl("create", "serviceaccount", "team")
    fill_quota(user, "count/serviceaccounts")
    launcher = role(container="mpi", serviceAccountName="team")
    user.apply({**JOB, "spec": {"mpiReplicaSpecs": {**ROLES, "Launcher": launcher}}})
    assert user.kubelet.pod("job-launcher")["spec"]["serviceAccountName"] == "team"


def test_an_account_that_is_missing_and_may_not_be_made_holds_the_job_up(user):
    fill_quota(user, "count/serviceaccounts")
    launcher = role(container="mpi", serviceAccountName="team")
    user.apply({**JOB, "spec": {"mpiReplicaSpecs": {**ROLES, "Launcher": launcher}}})
    eventually(lambda: user.status(plural="mpijobs")["reason"] == "QuotaExceeded")
