import pytest

from drawbar.apis.registry import lint_job, read_job
from tests.support.jobs import manifest
from tests.support.world import World


def paddle(**fields):
    return manifest("PaddleJob", **fields)


def test_a_workers_variables():
    assert World(paddle(Worker=2)).settle().env("worker-1") == {
        "DRAWBAR_ATTEMPT": "0",
        "DRAWBAR_JOB_NAME": "job",
        "PYTHONUNBUFFERED": "1",
        "PADDLE_JOB_ID": "job",
        "PADDLE_NNODES": "2",
        "PADDLE_MASTER": "job-worker-0:36543",
    }


def test_the_lead_is_given_its_own_ip():
    assert list(World(paddle(Worker=2)).settle().env("worker-0").items())[-2:] == [
        ("POD_IP_DUMMY", {"fieldRef": {"fieldPath": "status.podIP"}}),
        ("PADDLE_MASTER", "$(POD_IP_DUMMY):36543"),
    ]


def test_masters_are_parameter_servers():
    world = World(paddle(Master=2, Worker=1)).settle()
    names = ("PADDLE_MASTER", "PADDLE_NNODES", "PADDLE_SERVER_NUM", "PADDLE_TRAINER_NUM")
    assert [*map(world.env("master-1").get, names)] == ["job-master-0:36543", "3", "1", None]
    assert [*map(world.env("worker-0").get, names)] == ["job-master-0:36543", "3", None, "1"]


@pytest.mark.parametrize(
    ("masters", "labelled"), [(0, ["worker-0"]), (2, ["master-0", "master-1"])]
)
def test_the_sdk_always_finds_a_pod_to_read_logs_from(masters, labelled):
    world = World(paddle(Master=masters, Worker=2)).settle()
    label = "training.kubeflow.org/job-role"
    assert [n for n in world.names() if label in world.pod(n)["metadata"]["labels"]] == labelled


@pytest.mark.parametrize(("masters", "role"), [(0, "worker"), (2, "master")])
def test_all_masters_decide_success_or_else_all_workers(masters, role):
    world = World(paddle(Master=masters, Worker=2)).run()
    assert world.exit(f"{role}-0").wait(600).state == "Running"
    assert world.exit(f"{role}-1").wait(60).state == "Succeeded"


def test_an_elastic_policy_is_said_to_have_no_effect():
    job = paddle(Worker=2, spec={"elasticPolicy": {"minReplicas": 1, "maxReplicas": 3}})
    assert [warning.path for warning in lint_job(read_job(job))] == ["spec.elasticPolicy"]
    world = World(job).run()
    assert (world.state, world.reasons) == ("Running", ["FieldIgnored"])
    assert "spec.elasticPolicy: has no effect" in world.finding("FieldIgnored").message
