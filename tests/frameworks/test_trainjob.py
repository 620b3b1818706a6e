"""What a TrainJob and its runtime become: pods, variables, merging and what is refused."""

import copy
import random

import pytest

from drawbar.apis.registry import APIS, read_job
from drawbar.lifecycle.reconcile import first_objects
from drawbar.model.site import Site
from tests.support.jobs import env_of
from tests.support.trainjob import (
    initialized,
    mpi_runtime,
    part,
    runtime,
    stored,
    trainjob,
    world_of,
)

LEAD = "job-node-0-0.job"
GPUS = {"limits": {"nvidia.com/gpu": 4}}
JOB_SET = "runtime.spec.template.spec"
ROLE = f"{JOB_SET}.replicatedJobs[0]"


def objects(job, its_runtime):
    read = read_job(stored(job), [its_runtime])
    assert read.problems == ()
    made = first_objects(read, Site())
    return {each["metadata"]["name"].removeprefix("job-"): each for each in made}


def patch(manager="a.example/one", role="node", metadata=None, **pod):
    template = {"spec": pod, "metadata": metadata or {}}
    roles = [{"name": role, "template": {"spec": {"template": template}}}]
    return {
        "manager": manager,
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": roles}}},
    }


def test_pods_have_the_names_and_labels_that_the_sdk_and_dns_need():
    made = objects(trainjob(), runtime())
    assert [(name, each["kind"]) for name, each in made.items()] == [
        ("job", "Service"),
        ("node-0-0", "Pod"),
        ("node-0-1", "Pod"),
    ]
    pod, service = made["node-0-1"], made["job"]["spec"]
    wanted = {
        "jobset.sigs.k8s.io/jobset-name": "job",
        "jobset.sigs.k8s.io/replicatedjob-name": "node",
        "batch.kubernetes.io/job-completion-index": "1",
    }
    for place in ("labels", "annotations"):
        assert wanted.items() <= pod["metadata"][place].items()
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("job-node-0-1", "job")
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert [c["name"] for c in pod["spec"]["initContainers"]] == ["drawbar-gate"]
    assert "initContainers" not in made["node-0-0"]["spec"]


@pytest.mark.parametrize(
    ("policy", "trainer", "wanted"),
    [
        (
            "torch",
            {},
            {
                "PET_NNODES": "2",
                "PET_NPROC_PER_NODE": "1",
                "PET_NODE_RANK": "1",
                "PET_MASTER_ADDR": LEAD,
                "PET_MASTER_PORT": "29500",
                "JOB_COMPLETION_INDEX": "1",
                "RANK": None,
            },
        ),
        (
            "torch",
            {"command": ["python", "a.py"]},
            {"NODE_RANK": "1", "MASTER_ADDR": LEAD, "MASTER_PORT": "29500", "RANK": None},
        ),
        ("torch", {"command": ["torchrun", "a.py"]}, {"NODE_RANK": "1", "MASTER_ADDR": None}),
        ("torch", {"env": [{"name": "NODE_RANK", "value": "9"}]}, {"NODE_RANK": "9"}),
        ("torch", {"resourcesPerNode": GPUS}, {"PET_NPROC_PER_NODE": "auto"}),
        ("torch", {"resourcesPerNode": {"limits": {"cpu": "2500m"}}}, {"PET_NPROC_PER_NODE": "3"}),
        ("torch", {"resourcesPerNode": GPUS, "numProcPerNode": 2}, {"PET_NPROC_PER_NODE": "2"}),
        ("torch", {"env": [{"name": "PET_NNODES", "value": "9"}]}, {"PET_NNODES": "2"}),
        (
            "jax",
            {"env": [{"name": "JAX_NUM_PROCESSES", "value": "9"}]},
            {
                "JAX_NUM_PROCESSES": "9",
                "JAX_PROCESS_ID": "1",
                "JAX_COORDINATOR_ADDRESS": f"{LEAD}:29500",
            },
        ),
        (
            "xgboost",
            {"resourcesPerNode": GPUS},
            {
                "DMLC_TRACKER_URI": LEAD,
                "DMLC_TRACKER_PORT": "29500",
                "DMLC_TASK_ID": "1",
                "DMLC_NUM_WORKER": "8",
            },
        ),
        ("", {}, {"JOB_COMPLETION_INDEX": "1", "PET_NNODES": None}),
    ],
)
def test_each_policy_has_its_variables(policy, trainer, wanted):
    env = env_of(objects(trainjob(**trainer), runtime(policy=policy))["node-0-1"])
    assert {name: env.get(name) for name in wanted} == wanted


def test_only_the_containers_that_the_policy_names_get_its_variables():
    others = {"containers": [{"name": name, "image": "a"} for name in ("told", "untold")]}
    injection = {"envInjection": {"targets": [{"jobName": "node", "containerNames": ["told"]}]}}
    pod = objects(trainjob(), runtime(part(pod=others), settings=injection))["node-0-1"]
    assert env_of(pod, 1)["PET_NODE_RANK"] == "1"
    assert env_of(pod, 2) == {"JOB_COMPLETION_INDEX": "1"}


def test_patches_apply_in_order_and_then_the_trainer():
    own = part(
        command=["old"],
        args=["kept"],
        env=[{"name": "A", "value": "runtime"}, {"name": "B", "value": "runtime"}],
        resources={"limits": {"cpu": 1, "memory": "1Gi"}},
        pod={
            "nodeSelector": {"pool": "a", "zone": "a"},
            "tolerations": [{"key": "old"}],
            "volumes": [{"name": "data", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
        },
    )
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "big"}}
    patches = [
        patch(nodeSelector={"pool": "b"}, volumes=[claim], metadata={"labels": {"team": "x"}}),
        patch("a.example/two", nodeSelector={"pool": "c"}, tolerations=[{"key": "new"}]),
    ]
    job = trainjob(
        image="mine:2",
        command=["new"],
        env=[{"name": "B", "value": "job"}, {"name": "C", "value": "job"}],
        resourcesPerNode={"limits": {"cpu": 4}},
        spec={"runtimePatches": patches},
    )
    before = copy.deepcopy(job)
    pod = objects(job, runtime(own))["node-0-0"]
    spec, (main,) = pod["spec"], pod["spec"]["containers"]
    assert (spec["nodeSelector"], spec["tolerations"]) == (
        {"pool": "c", "zone": "a"},
        [{"key": "new"}],
    )
    assert spec["volumes"] == [claim, {"name": "tmp", "emptyDir": {}}]
    assert pod["metadata"]["labels"]["team"] == "x"
    assert (main["image"], main["command"], main["args"]) == ("mine:2", ["new"], ["kept"])
    assert main["resources"] == {"limits": {"cpu": 4, "memory": "1Gi"}}
    assert [env_of(pod)[name] for name in "ABC"] == ["runtime", "job", "job"]
    assert job == before


def test_an_initializer_gets_its_source_and_shares_a_claim_with_the_nodes():
    dataset = {"storageUri": "hf://a/b", "secretRef": {"name": "hub"}}
    made = objects(trainjob(spec={"initializer": {"dataset": dataset}}), initialized())
    fetcher = made["dataset-initializer-0-0"]
    assert env_of(fetcher)["STORAGE_URI"] == "hf://a/b"
    assert fetcher["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "hub"}}]
    assert "STORAGE_URI" not in env_of(made["model-initializer-0-0"])
    assert "initContainers" not in fetcher["spec"]
    volume = {"name": "initializer", "persistentVolumeClaim": {"claimName": "initializer-job"}}
    assert fetcher["spec"]["volumes"] == made["node-0-0"]["spec"]["volumes"] == [volume]
    assert made["initializer-job"]["metadata"]["ownerReferences"][0]["kind"] == "TrainJob"


@pytest.mark.parametrize(
    ("nodes", "is_node", "hosts"),
    [
        (2, False, ["node-0-0", "node-0-1"]),
        (2, True, ["node-0-0", "launcher-0-0"]),
        (1, True, ["launcher-0-0"]),  # with two pods, the SDK would never say Running
    ],
)
def test_mpi_lists_its_hosts(nodes, is_node, hosts):
    job = trainjob(nodes, numProcPerNode=3)
    made = objects(job, mpi_runtime(runLauncherAsNode=is_node))
    lines = [f"job-{host}.job slots=3" for host in hosts]
    assert made["mpi-hostfile"]["data"]["hostfile"].splitlines() == lines
    assert {name for name, each in made.items() if each["kind"] == "Pod"} == {
        *hosts,
        "launcher-0-0",
    }


def test_mpi_nodes_keep_their_sshd_and_the_plan_holds_no_key():
    job = trainjob(image="mine:2", command=["mpirun"], resourcesPerNode=GPUS)
    made = objects(job, mpi_runtime(runLauncherAsNode=True))
    (node,) = made["node-0-0"]["spec"]["containers"]
    assert (node["image"], node["command"], node["resources"]) == ("trainer:1", ["sshd"], GPUS)
    assert env_of(made["launcher-0-0"])["OMPI_MCA_orte_set_default_slots"] == "4"
    assert not {"data", "stringData"} & set(made["mpi-ssh-auth-11111111"])


def test_the_launcher_is_told_where_its_nodes_are():
    world = world_of(trainjob(), mpi_runtime()).run()
    assert world.pod("launcher-0-0")["spec"]["hostAliases"] == [
        {"ip": world.pod(name)["status"]["podIP"], "hostnames": [f"job-{name}.job"]}
        for name in ("node-0-0", "node-0-1")
    ]


def with_role(**fields):
    return runtime(part() | fields)


@pytest.mark.parametrize(
    ("its_runtime", "path"),
    [
        (runtime(policy="flux"), "runtime.spec.mlPolicy.flux: is not supported"),
        (runtime(settings={"numProcPerNode": "all"}), "runtime.spec.mlPolicy.torch.numProcPerNode"),
        (mpi_runtime(mpiImplementation="Intel"), "runtime.spec.mlPolicy.mpi.mpiImplementation"),
        (runtime(policy="mpi"), "runtime.spec.mlPolicy.mpi: needs a role named node"),
        (runtime(coordinator={}), f"{JOB_SET}.coordinator: is not supported"),
        (runtime(sucessPolicy={}), f"{JOB_SET}.sucessPolicy: is not supported by Drawbar; did you"),
        (runtime(network={"enableDNSHostnames": False}), f"{JOB_SET}.network.enableDNSHostnames"),
        (
            runtime(failurePolicy={"rules": [{"action": "RestartJob"}]}),
            f"{JOB_SET}.failurePolicy.rules[0].action",
        ),
        (
            runtime(successPolicy={"targetReplicatedJobs": ["nodes"]}),
            f"{JOB_SET}.successPolicy.targetReplicatedJobs[0]: got 'nodes'; did you mean node?",
        ),
        (
            runtime(
                failurePolicy={"rules": [{"action": "FailJobSet", "onJobFailureReasons": ["x"]}]}
            ),
            f"{JOB_SET}.failurePolicy.rules[0].onJobFailureReasons[0]: got 'x'",
        ),
        (with_role(replicas=2), f"{ROLE}.replicas: got 2"),
        (runtime(part(job={"podFailurePolicy": {}})), f"{ROLE}.template.spec.podFailurePolicy"),
        (runtime(part(job={"completions": 5})), f"{ROLE}.template.spec.completions"),
        (runtime(part(after={"node": "Ready"})), f"{ROLE}.dependsOn[0].name"),
        (runtime(replicatedJobs=[]), f"{JOB_SET}.replicatedJobs: has no role"),
        (runtime(part(image=" ")), f"{ROLE}.template.spec.template.spec.containers[0].image"),
        (runtime(part(command=["tune", "run"])), "spec.trainer.command: is `tune run`"),
    ],
)
def test_what_a_runtime_cannot_have_is_named(its_runtime, path):
    (problem,) = read_job(trainjob(), [its_runtime]).problems
    assert str(problem).startswith(path)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (trainjob(0), "spec.trainer.numNodes: got 0"),
        (trainjob(name="1st"), "cannot name a Service"),
        (trainjob(name="n" * 55), "shorten the job's name by 1"),
        (trainjob(spec={"runtimeRef": {}}), "spec.runtimeRef.name: is missing"),
        (trainjob(spec={"initializer": {"model": {}}}), "needs a role labelled model-initializer"),
        (trainjob(spec={"runtimePatches": [patch(role="nod")]}), "did you mean node?"),
        (trainjob(spec={"runtimePatches": [patch(containers=[{"name": "x"}])]}), "got 'x'"),
        (trainjob(spec={"runtimePatches": [patch(), patch()]}), "which another patch has"),
        (trainjob(spec={"runtimePatches": [patch(f"a/{n}") for n in range(17)]}), "has 17"),
    ],
)
def test_what_a_job_cannot_have_is_named(job, words):
    (problem,) = read_job(job, [runtime()]).problems
    assert words in str(problem)


def test_a_field_that_does_nothing_is_told_and_the_job_runs():
    its_runtime = runtime(policy="jax", ttlSecondsAfterFinished=5)
    world = world_of(trainjob(numProcPerNode=2), its_runtime).run()
    message = world.finding("FieldIgnored").message
    assert world.state == "Running"
    assert "ttlSecondsAfterFinished" in message and "numProcPerNode" in message


EXPORT = part("export", "", after={"node": "Complete"})
POD = "template.spec.template.spec"


@pytest.mark.parametrize(
    ("its_runtime", "paths"),
    [
        (with_role(groupName="default"), []),  # which upstream's CRD gives every role
        (with_role(groupName="workers"), ["[0].groupName"]),
        (runtime(part(job={"parallelism": 4})), ["[0].template.spec.parallelism"]),
        (runtime(part(job={"parallelism": 2}), part("more", "", job={"parallelism": 4})), []),
        (
            mpi_runtime(launcher=part("launcher", job={"parallelism": 2})),
            ["[1].template.spec.parallelism"],
        ),
        (
            runtime(part(pod={"hostname": "a", "subdomain": "b"})),
            [f"[0].{POD}.hostname", f"[0].{POD}.subdomain"],
        ),
        (runtime(part(), EXPORT), []),
        (runtime(part(), EXPORT, successPolicy={"targetReplicatedJobs": ["export"]}), []),
        (runtime(part(), EXPORT, successPolicy={"targetReplicatedJobs": ["node"]}), ["[1]"]),
        (initialized(successPolicy={"operator": "Any"}), ["[2]"]),
        (initialized(successPolicy={"operator": "Any", "targetReplicatedJobs": ["node"]}), []),
    ],
)
def test_what_is_overridden_or_never_runs_is_told(its_runtime, paths):
    job = read_job(trainjob(), [its_runtime])
    told = [problem.path for problem in APIS["TrainJob"].framework.ignored_fields(job)]
    assert (job.problems, told) == ((), [f"{JOB_SET}.replicatedJobs{path}" for path in paths])


def test_every_shipped_runtime_makes_a_valid_job():
    for shipped in APIS["TrainJob"].shipped_runtimes():
        job = read_job(trainjob(spec={"runtimeRef": {"name": shipped["metadata"]["name"]}}), [])
        assert (job.problems, len(job.members("launcher", "node"))) == ((), 2)
        assert list(APIS["TrainJob"].framework.ignored_fields(job)) == []


def places(value):
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_no_mangled_job_or_runtime_breaks_the_lifecycle():
    rng, junk = random.Random(0), [None, "", "node", -1, 0, True, [], {}, [{}], [None], {"name": 1}]
    spec = {"runtimePatches": [patch(containers=[{"name": "node"}])], "initializer": {"model": {}}}
    override = {"targetJobs": [{"name": "node"}], "spec": {"containers": [{"name": "node"}]}}
    older = {"labels": {"a": "b"}, "podTemplateOverrides": [override]}
    pairs = [
        (trainjob(spec=older, numProcPerNode="cpu"), runtime(part(step=""))),
        (trainjob(spec=spec), initialized(failurePolicy={"rules": [{"action": "FailJobSet"}]})),
        (trainjob(resourcesPerNode=GPUS), mpi_runtime(runLauncherAsNode=True)),
    ]
    states = set()
    for _ in range(600):
        job, its_runtime = copy.deepcopy(rng.choice(pairs))
        parent, key = rng.choice([*places(job["spec"]), *places(its_runtime["spec"])])
        parent[key] = copy.deepcopy(rng.choice(junk))
        states.add(world_of(job, its_runtime).run().state)
    assert states == {"Created", "Running", "Failed"}
