import pytest

from drawbar.apis.registry import read_job
from tests.support.jobs import elastic, manifest, pytorch, role
from tests.support.world import World

METRICS = [{"type": "Resource", "resource": {"name": "cpu"}}]


def env(job, pod):
    return World(job).settle().env(pod)


def test_a_workers_variables():
    job = pytorch(Worker=role(2, command=["torchrun", "a.py"]), spec={"nprocPerNode": "4"})
    assert env(job, "worker-1") == {
        "DRAWBAR_ATTEMPT": "0",
        "DRAWBAR_JOB_NAME": "job",
        "PYTHONUNBUFFERED": "1",
        "MASTER_PORT": "23456",
        "PET_MASTER_PORT": "23456",
        "MASTER_ADDR": "job-master-0",
        "PET_MASTER_ADDR": "job-master-0",
        "WORLD_SIZE": "12",
        "RANK": "2",
        "PET_NODE_RANK": "2",
        "NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "4",
        "PET_NNODES": "3",
    }


def commands(master, worker, **spec):
    """A Master, unless its command is None, and two Workers."""
    lines = {"Master": (1, master), "Worker": (2, worker)}
    roles = {k: role(n, command=line.split()) for k, (n, line) in lines.items() if line is not None}
    return manifest("PyTorchJob", spec=spec, **roles)


@pytest.mark.parametrize(
    ("master", "worker", "size"),
    [
        ("torchrun a.py", "sh go.sh", "12"),
        ("sh go.sh", "sh go.sh", "12"),
        ("", "", "12"),
        ("accelerate launch a.py", "python a.py", "12"),
        ("sh -c python fetch.py && ./go.sh", "sh -c python fetch.py && ./go.sh", "12"),
        ("python a.py", "python3 -u -m lab.a", "3"),
        ("python a.py --deepspeed z.json", "python a.py --deepspeed z.json", "3"),
        (None, "torchrun a.py", "8"),
        (None, "sh go.sh", "2"),
    ],
)
def test_every_pod_gets_the_same_world_size(master, worker, size):
    world = World(commands(master, worker, nprocPerNode="4")).settle()
    assert {world.env(name)["WORLD_SIZE"] for name in world.names()} == {size}


def test_the_elastic_policys_process_count_is_not_in_the_world_size():
    job = commands("torchrun a.py", "torchrun a.py", elasticPolicy={"nProcPerNode": 2})
    assert env(job, "worker-0")["WORLD_SIZE"] == "3"


@pytest.mark.parametrize(
    ("job", "rank"),
    [
        (commands(None, "python a.py"), "1"),
        (commands("python a.py", "python a.py", elasticPolicy={}), "2"),
        (commands("torchrun a.py", "torchrun a.py", elasticPolicy={}), None),
        (pytorch(Worker=role(2, env=[{"name": "NODE_RANK", "value": "7"}])), "7"),
    ],
)
def test_the_node_rank_that_lightning_reads(job, rank):
    assert env(job, "worker-1").get("NODE_RANK") == rank


UNTOLD = [None, None, None]
FIRST_WORKER = ["is_host=0", "is_host=1", "is_host=0"]


@pytest.mark.parametrize(
    ("line", "ungated", "told"),
    [
        ("torchrun --rdzv_endpoint ${MASTER_ADDR}:7 a.py", ["master-0"], UNTOLD),
        ("torchrun --rdzv-endpoint=job-master-0.ml.svc:7 a.py", ["master-0"], UNTOLD),
        ("torchrun --rdzv-endpoint=store:7 a.py", ["master-0", "worker-0", "worker-1"], UNTOLD),
        ("torchrun --rdzv-endpoint=$(PET_RDZV_ENDPOINT) a.py", ["worker-0"], FIRST_WORKER),
        ("torchrun a.py --rdzv-endpoint=store:7", ["worker-0"], FIRST_WORKER),
        ("sh go.sh", ["worker-0"], [None, *FIRST_WORKER[1:]]),
    ],
)
def test_a_command_may_name_its_own_rendezvous(line, ungated, told):
    world = World(commands(line, line, elasticPolicy={})).settle()
    names = ["master-0", "worker-0", "worker-1"]
    assert [name for name in names if not world.is_gated(name)] == ungated
    assert [world.env(name).get("PET_RDZV_CONF") for name in names] == told
    assert world.env("worker-1")["PET_RDZV_ENDPOINT"] == "job-worker-0:23456"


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
