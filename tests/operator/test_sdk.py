"""Kubeflow's Python SDK reads what Drawbar's CRDs and operator store."""

import pytest

from tests.support.kubeflow import LAYOUTS, job_of
from tests.support.sdk import with_sdk
from tests.support.waiting import eventually

pytestmark = [pytest.mark.apiserver, pytest.mark.frameworks]


def test_a_job_of_any_kind_written_without_a_run_policy_can_be_listed(user):
    names = {kind: kind.lower() for kind in LAYOUTS if kind != "MXJob"}  # the SDK has dropped it
    for kind, name in names.items():
        job = job_of(kind, name)
        del job["spec"]["runPolicy"], job["metadata"]["namespace"], job["metadata"]["uid"]
        user.server.create(user.path("", f"{name}s").rstrip("/"), job)
    eventually(lambda: all(user.status(name, f"{name}s") for name in names.values()))

    seen = with_sdk("list_every_kind", user.server, user.namespace)
    assert {kind: jobs[names[kind]][0] for kind, jobs in seen.items()} == dict.fromkeys(
        names, "Created"
    )
