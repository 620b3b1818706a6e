"""`check` refuses the pods that the API server refuses, and no others."""

import copy
import json
import random
from pathlib import Path

import pytest
import yaml

from drawbar.apis.registry import read_job
from drawbar.checks.preflight.preview import preview
from drawbar.manifests.pod_lint import pod_errors
from drawbar.model.observed import Namespace
from tests.apis.samples import TRAINER, WORKER, pytorch
from tests.cli.test_files import drawbar, problems
from tests.manifests.test_mangled import JUNK, places
from tests.support import jobs
from tests.support.apiserver import NEWEST, VERSION, RequestFailed
from tests.support.mpi import mpi

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SHORTHAND = {
    "NODES": lambda terms: {f"spec.affinity.nodeAffinity.{_REQUIRED}.nodeSelectorTerms": terms},
    "PEERS": lambda terms: {f"spec.affinity.podAntiAffinity.{_REQUIRED}": terms},
    "VOLUME": lambda source: {"spec.volumes": [{"name": "data", **source}]},
    "SOURCE": lambda source: {".env": [{"name": "A", "valueFrom": source}]},
    "spec": lambda fields: {f"spec.{name}": value for name, value in fields.items()},
}
ROWS = yaml.safe_load(Path(__file__).with_name("refused_pods.yaml").read_text())


def job_with(field, value):
    changes = _SHORTHAND[field](value) if field in _SHORTHAND else {field: value}
    changes = {"spec.volumes": [{"name": "data"}], **changes}
    return pytorch(
        {
            (TRAINER if path.startswith(".") else f"{WORKER}.template.") + path: each
            for path, each in changes.items()
        }
    )


def errors(manifest):
    return [line.split(": ", 2)[1:] for line in problems(manifest) if line.startswith("error")]


@pytest.mark.parametrize(("field", "bad", "good", "end"), ROWS, ids=[row[3] for row in ROWS])
def test_the_mistake_is_named_and_its_correction_passes(field, bad, good, end):
    ((path, message),) = errors(job_with(field, bad))
    assert path.endswith(end)
    assert "; " in message  # before the remedy
    assert errors(job_with(field, good)) == []


def test_a_stored_job_is_not_failed_by_these_rules():
    job = read_job(job_with("spec.volumes", [{"name": "model_cache"}]))
    assert (job.problems, len(list(pod_errors(job)))) == ((), 1)


@pytest.mark.apiserver
@pytest.mark.skipif(VERSION != NEWEST, reason="the rules are those of the newest")
def test_the_api_server_agrees(apiserver, namespace):
    def is_refused(field, value):
        job = read_job(job_with(field, value))
        pod = preview(job, Namespace()).samples[-1].pod
        pod["metadata"]["namespace"] = namespace
        try:
            apiserver.create(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
        except RequestFailed as error:
            assert error.code == 422 or "service account" in error.text, (field, value, error)
            return True
        return False

    assert [(field, bad) for field, bad, _, _ in ROWS if not is_refused(field, bad)] == []
    assert [(field, good) for field, _, good, _ in ROWS if is_refused(field, good)] == []


def test_no_value_makes_a_rule_raise():
    rng = random.Random(3)
    for field, *values, _ in ROWS:
        for value in values * 3:
            manifest = job_with(field, value)
            template = manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
            parent, key = rng.choice(list(places(template)))
            parent[key] = copy.deepcopy(rng.choice(JUNK))
            assert all(each.path for each in pod_errors(read_job(manifest))), json.dumps(manifest)


@pytest.mark.parametrize(
    ("field", "value", "remedy"),
    [
        (".resources", {"limits": {"intel.com": 1}}, "as in intel.com/gpu"),
        (".resources", {"limits": {"memmory": 1}}, "did you mean memory?"),
        ("VOLUME", {"secret": {"secretName": "a", "defaultMode": 600}}, "0600, or 384 in JSON"),
    ],
)
def test_remedies(field, value, remedy):
    ((_, message),) = errors(job_with(field, value))
    assert message.endswith(remedy)


def test_what_only_newer_servers_take_is_no_error():
    assert problems(job_with("spec.tolerations", [{"key": "a", "operator": "Lt"}])) == []
    (warning,) = problems(job_with("spec.tolerations", [{"key": "a", "operator": "Between"}]))
    assert warning.startswith("warning") and "only a newer Kubernetes" in warning
    (warning,) = problems(job_with(".restartPolicy", "OnFailure"))
    assert warning.startswith("warning") and "before Kubernetes 1.35" in warning


def test_a_field_of_a_newer_kubernetes_reaches_the_pod_and_a_misspelled_one_is_an_error():
    newer = job_with("spec.fabricDomain", {"name": "rack-1"})
    (warning,) = problems(newer)
    assert warning.startswith("warning") and "is passed on" in warning
    assert "rack-1" in drawbar("render", "-", input=json.dumps(newer)).stdout
    assert errors(job_with("spec.nodeSelecter", {}))[0][1].endswith("did you mean nodeSelector?")


def test_volumes_that_a_kind_adds_can_be_mounted_and_not_declared():
    mounts = [{"name": "mpi-job-config", "mountPath": "/hosts"}]
    assert errors(mpi(Launcher=jobs.role(name="mpi", volumeMounts=mounts))) == []
    own = jobs.role(name="mpi", pod={"volumes": [{"name": "mpi-job-config"}]})
    ((_, message),) = errors(mpi(Launcher=own))
    assert "a volume that Drawbar adds" in message
