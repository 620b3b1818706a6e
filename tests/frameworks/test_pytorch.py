import pytest

from drawbar.frameworks.registry import read_job
from tests.support.jobs import elastic, manifest, pytorch, role
from tests.support.world import World

METRICS = [{"type": "Resource", "resource": {"name": "cpu"}}]


def env(job, pod):
    return World(job).settle().env(pod)


def test_a_workers_variables():
    job = pytorch(Worker=role(2, command=["torchrun", "a.py"]), spec={"nprocPerNode": "4"})
    assert env(job, "worker-1") == {
        "DRAWBAR_ATTEMPT": "0",
        "PYTHONUNBUFFERED": "1",
        "MASTER_PORT": "23456",
        "PET_MASTER_PORT": "23456",
        "MASTER_ADDR": "job-master-0",
        "PET_MASTER_ADDR": "job-master-0",
        "WORLD_SIZE": "12",
        "RANK": "2",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "4",
        "PET_NNODES": "3",
    }


def test_without_a_launcher_the_world_is_as_large_as_the_ranks_reach():
    assert env(pytorch(spec={"nprocPerNode": "4"}), "worker-1")["WORLD_SIZE"] == "3"


def test_the_masters_port_is_the_one_to_dial():
    master = role(ports=[{"name": "pytorchjob-port", "containerPort": 29500}])
    assert env(pytorch(Master=master), "worker-0")["MASTER_PORT"] == "29500"


def test_workers_alone_get_what_the_user_has_not_set():
    own = [{"name": "MASTER_PORT", "value": "1234"}]
    world = World(manifest("PyTorchJob", Worker=role(2, env=own))).settle()
    variables = world.env("worker-1")
    assert [variables[n] for n in ("MASTER_ADDR", "MASTER_PORT", "RANK")] == [
        "job-worker-0",
        "1234",
        "1",
    ]
    assert world.pod("worker-0")["metadata"]["labels"]["training.kubeflow.org/job-role"] == "master"
    assert world.reasons == []


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (
            {"maxRestarts": 100, "rdzvId": "r1"},
            {
                "PET_RDZV_ENDPOINT": "job-worker-0:23456",
                "PET_RDZV_BACKEND": "c10d",
                "PET_NNODES": "2:4",
                "PET_MAX_RESTARTS": "100",
                "PET_RDZV_ID": "r1",
                "PET_RDZV_CONF": "is_host=0",
                "PET_NPROC_PER_NODE": "auto",
                "RANK": None,
            },
        ),
        (
            {"rdzvBackend": "etcd", "rdzvHost": "etcd.infra", "rdzvPort": 2379, "rdzvConf": []},
            {"PET_RDZV_ENDPOINT": "etcd.infra:2379", "PET_RDZV_CONF": None},
        ),
        (
            {"rdzvConf": [{"key": "timeout", "value": "9"}]},
            {"PET_RDZV_CONF": "timeout=9,is_host=0"},
        ),
        ({"standalone": True}, {"PET_STANDALONE": "1"}),
        ({"nProcPerNode": 2}, {"PET_NPROC_PER_NODE": "2"}),
        ({"minReplicas": None}, {"PET_NNODES": "4:4"}),
    ],
)
def test_elastic_variables(policy, expected):
    variables = env(elastic(elastic=policy), "worker-1")
    assert {name: variables.get(name) for name in expected} == expected


def test_only_the_rendezvous_host_is_told_to_keep_the_store():
    assert env(elastic(), "worker-0")["PET_RDZV_CONF"] == "is_host=1"


def test_a_master_counts_as_an_elastic_node():
    assert env(pytorch(spec={"elasticPolicy": {}}), "master-0")["PET_NNODES"] == "3:3"


@pytest.mark.parametrize(
    ("job", "path"),
    [
        (elastic(fewest=5, most=4), "spec.elasticPolicy.minReplicas"),
        (pytorch(0, spec={"elasticPolicy": {}}), "spec.elasticPolicy"),
        (pytorch(spec={"nprocPerNode": "0"}), "spec.nprocPerNode"),
        (
            pytorch(spec={"nprocPerNode": "2", "elasticPolicy": {"nProcPerNode": 2}}),
            "spec.elasticPolicy.nProcPerNode",
        ),
    ],
)
def test_problems(job, path):
    assert [problem.path for problem in read_job(job).problems] == [path]


@pytest.mark.parametrize(
    "end",
    [
        lambda world: world.suspend(),
        lambda world: world.edit(lambda spec: spec["elasticPolicy"].pop("metrics")),
        lambda world: world.exit("worker-0").wait(60),
    ],
)
def test_the_autoscaler_follows_the_policy_and_goes_when_it_has_no_use(end):
    world = World(elastic(elastic={"metrics": METRICS})).run()
    world.edit(lambda spec: spec["elasticPolicy"].update(maxReplicas=9)).settle()
    assert world.objects["HorizontalPodAutoscaler", "job"]["spec"] == {
        "scaleTargetRef": {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job"},
        "minReplicas": 2,
        "maxReplicas": 9,
        "metrics": METRICS,
    }
    assert end(world).settle().names("HorizontalPodAutoscaler") == []
