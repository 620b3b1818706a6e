"""TrainJobs and runtimes as each of Kubeflow Trainer 2.0 to 2.3, and Kueue, writes them."""

import copy
import hashlib

import pytest

from drawbar.apis.registry import APIS, lint_job, read_job
from drawbar.model.code import Code
from drawbar.model.site import Site
from tests.frameworks.test_trainjob import GPUS, JOB_SET, objects, patch
from tests.support.jobs import env_of
from tests.support.trainjob import mpi_runtime, part, runtime, stored, trainjob, world_of

NODE = [{"name": "node"}]
CPUS = {"limits": {"cpu": 6}}
BOTH = {"limits": {"cpu": 6, "nvidia.com/gpu": 2}}


def pods(made):
    return [name for name, each in made.items() if each["kind"] == "Pod"]


def ignored(job, its_runtime):
    read = read_job(job, [its_runtime])
    assert read.problems == ()
    return [problem.path for problem in APIS["TrainJob"].framework.ignored_fields(read)]


@pytest.mark.parametrize(
    ("in_runtime", "in_job", "resources", "wanted"),
    [
        ("auto", None, CPUS, "6"),
        ("auto", None, BOTH, "auto"),
        ("cpu", None, BOTH, "6"),
        ("gpu", None, CPUS, "gpu"),
        (3, None, BOTH, "3"),
        (3, "auto", CPUS, "6"),
        ("cpu", 2, BOTH, "2"),
        (None, "cpu", {}, "1"),
        (None, None, {"limits": {"cpu": 6, "nvidia.com/gpu": 0}}, "6"),
        *(
            (None, None, {"limits": {"cpu": 6, name: 1}}, "auto")
            for name in ("nvidia.com/gpu.shared", "volcano.sh/vgpu-number", "a.example/GPU-mem")
        ),
    ],
)
def test_processes_per_node(in_runtime, in_job, resources, wanted):
    job = trainjob(numProcPerNode=in_job, resourcesPerNode=resources)
    made = objects(job, runtime(settings={"numProcPerNode": in_runtime}))
    assert env_of(made["node-0-1"])["PET_NPROC_PER_NODE"] == wanted


@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({"gpu.intel.com/xe": 2}, 2),
        ({"volcano.sh/vgpu-number": 3, "volcano.sh/vgpu-memory": 8000}, 3),
        ({"aliyun.com/gpu-mem": 16}, 1),
    ],
)
def test_shared_gpus_count_for_mpi_and_xgboost_and_their_memory_does_not(limits, count):
    job = trainjob(resourcesPerNode={"limits": limits})
    launcher = objects(job, mpi_runtime(runLauncherAsNode=True))["launcher-0-0"]
    assert env_of(launcher)["OMPI_MCA_orte_set_default_slots"] == str(count)
    node = objects(job, runtime(policy="xgboost"))["node-0-0"]
    assert env_of(node)["DMLC_NUM_WORKER"] == str(2 * count)


def test_an_elastic_policy_does_nothing_as_upstream():
    its_runtime = runtime(settings={"elasticPolicy": {"minNodes": 1, "maxNodes": 4}})
    assert ignored(trainjob(), its_runtime) == ["runtime.spec.mlPolicy.torch.elasticPolicy"]


PLACED = {
    "nodeSelector": {"pool": "b"},
    "tolerations": [{"key": "spot"}],
    "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}],
}


@pytest.mark.parametrize(
    "spec",
    [
        {"podSpecOverrides": [{"targetJobs": NODE, **PLACED}]},
        {"podTemplateOverrides": [{"targetJobs": NODE, "spec": PLACED}]},
        {"runtimePatches": [patch(**PLACED)]},
    ],
)
def test_each_version_of_kueue_places_the_role_that_it_names(spec):
    made = objects(trainjob(spec=spec), mpi_runtime())
    assert {key: made["node-0-1"]["spec"].get(key) for key in PLACED} == PLACED
    assert not set(PLACED) & set(made["launcher-0-0"]["spec"])


def test_overrides_apply_in_order_to_each_of_their_roles():
    mount = {"name": "data", "mountPath": "/data"}
    own = {
        "targetJobs": [*NODE, {"name": "launcher"}],
        "metadata": {"annotations": {"a.example/note": "x"}},
        "spec": {
            "nodeSelector": {"pool": "a", "zone": "a"},
            "volumes": [{"name": "data", "emptyDir": {}}],
            "containers": [{"name": "node", "volumeMounts": [mount]}],
        },
    }
    later = {"targetJobs": NODE, "spec": {"nodeSelector": {"pool": "b"}}}
    made = objects(trainjob(spec={"podTemplateOverrides": [own, later]}), mpi_runtime())
    for name, pool in (("node-0-0", "b"), ("launcher-0-0", "a")):
        assert made[name]["spec"]["nodeSelector"] == {"pool": pool, "zone": "a"}
        assert made[name]["metadata"]["annotations"]["a.example/note"] == "x"
        assert mount in made[name]["spec"]["containers"][0]["volumeMounts"]


def test_a_jobs_labels_and_annotations_reach_its_pods_but_kueues_do_not():
    labels = {"team": "x", "kueue.x-k8s.io/queue-name": "q"}
    made = objects(trainjob(spec={"labels": labels, "annotations": {"note": "y"}}), runtime())
    pod = made["node-0-0"]["metadata"]
    assert (pod["labels"]["team"], pod["annotations"]["note"]) == ("x", "y")
    assert "kueue.x-k8s.io/queue-name" not in pod["labels"]
    assert labels.items() <= made["job"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (trainjob(numProcPerNode="auto"), "spec.trainer.numProcPerNode: got 'auto', and MPI"),
        (trainjob(numProcPerNode=0), "spec.trainer.numProcPerNode: got 0; write 1 or more"),
        (
            trainjob(spec={"podSpecOverrides": [{"targetJobs": [*NODE, {"name": "nod"}]}]}),
            "spec.podSpecOverrides[0].targetJobs[1].name: got 'nod'",
        ),
        (
            trainjob(
                spec={
                    "podTemplateOverrides": [
                        {"targetJobs": NODE, "spec": {"containers": [{"name": "x"}]}}
                    ]
                }
            ),
            "spec.podTemplateOverrides[0].spec.containers[0].name: got 'x'",
        ),
    ],
)
def test_a_mistake_in_an_older_field_is_named(job, words):
    (problem,) = read_job(job, [mpi_runtime()]).problems
    assert str(problem).startswith(words)


def test_roles_without_the_label_are_found_by_name():
    made = objects(trainjob(), mpi_runtime(launcher=part("launcher", "")))
    assert pods(made) == ["launcher-0-0", "node-0-0", "node-0-1"]
    assert "OMPI_MCA_orte_default_hostfile" in env_of(made["launcher-0-0"])

    job = trainjob(spec={"initializer": {"model": {"storageUri": "hf://a/b"}}})
    made = objects(job, runtime(part("model-initializer", ""), part(step="")))
    assert env_of(made["model-initializer-0-0"])["STORAGE_URI"] == "hf://a/b"
    assert env_of(made["node-0-1"])["PET_NNODES"] == "2"


def test_both_of_mpis_roles_may_have_the_label():
    made = objects(trainjob(image="mine:2"), mpi_runtime(node=part()))
    assert [made[name]["spec"]["containers"][0]["image"] for name in pods(made)] == ["mine:2"] * 3
    assert "OMPI_MCA_orte_default_hostfile" in env_of(made["launcher-0-0"])


def test_a_launcher_that_is_the_only_node_needs_no_other_role():
    alone = runtime(part("launcher"), policy="mpi", settings={"runLauncherAsNode": True})
    assert pods(objects(trainjob(1), alone)) == ["launcher-0-0"]
    assert "needs a role named node" in str(read_job(trainjob(2), [alone]).problems[0])


def test_a_runtime_with_no_trainer_runs_as_written():
    its_runtime = runtime(part("work", "", job={"parallelism": 3}))
    assert len(pods(objects(trainjob(), its_runtime))) == 3
    assert ignored(trainjob(), its_runtime) == ["spec.trainer"]


def test_an_unknown_step_is_told():
    (path,) = ignored(trainjob(), runtime(part(), part("export", "exporter")))
    assert path.startswith(f"{JOB_SET}.replicatedJobs[1].template.metadata.labels")


def test_without_a_policy_parallelism_holds_unless_the_job_has_begun_with_one_pod():
    its_runtime = runtime(part(job={"parallelism": 3}), policy="")
    begun = world_of(trainjob(None), its_runtime).run()
    del its_runtime["spec"]["mlPolicy"]
    assert len(world_of(trainjob(None), its_runtime).run().names()) == 3
    status = {"memory": {"roles": begun.written["memory"]["roles"]}}
    assert read_job({**stored(trainjob(None)), "status": status}, [its_runtime]).size == 1


@pytest.mark.parametrize(
    ("pod", "container", "folder", "mode"),
    [
        ({}, {}, "/root/.ssh", 0o600),
        ({"runAsUser": 7}, {"runAsUser": 0}, "/home/a/.ssh", 0o600),
        ({}, {"runAsUser": 7}, "/root/.ssh", 0o644),
        ({"runAsUser": 7}, {}, "/root/.ssh", 0o644),
        ({"runAsNonRoot": True}, {}, "/root/.ssh", 0o644),
        ({}, {}, "/home/a/.ssh", 0o644),
        ({"fsGroup": 7}, {"runAsUser": 7}, "/home/a/.ssh", 0o640),
    ],
)
def test_the_user_can_read_the_key_and_ssh_accepts_it(pod, container, folder, mode):
    launcher = part("launcher", pod={"securityContext": pod}, securityContext=container)
    made = objects(trainjob(), mpi_runtime(launcher=launcher, sshAuthMountPath=folder))
    (secret,) = (v["secret"] for v in made["launcher-0-0"]["spec"]["volumes"] if "secret" in v)
    assert {item["path"]: item["mode"] for item in secret["items"]}["id_rsa"] == mode


@pytest.mark.parametrize(("user", "count"), [(0, 1), (7, 0)])
def test_check_warns_that_an_fs_group_spoils_roots_key(user, count):
    launcher = part("launcher", pod={"securityContext": {"fsGroup": 7, "runAsUser": user}})
    job = read_job(trainjob(), [mpi_runtime(launcher=launcher)])
    paths = [each.path for each in lint_job(job) if "remove fsGroup" in each.message]
    pod = "replicatedJobs[1].template.spec.template.spec"
    assert [path.endswith(f"{pod}.securityContext.fsGroup") for path in paths] == [True] * count


@pytest.mark.parametrize(("own", "queue"), [(None, "usual"), ("own", "own")])
def test_volcanos_group_has_the_annotated_queue_and_the_pods_priority(own, queue):
    key = "scheduling.volcano.sh/queue-name"
    its_runtime = runtime(part(pod={"priorityClassName": "high"}), gang={"volcano": {}})
    its_runtime["spec"]["template"]["metadata"] = {"annotations": {key: "usual"}}
    job = trainjob(spec={"annotations": {key: own}})
    world = world_of(job, its_runtime, Site(gang_scheduler="volcano")).settle()
    group = world.objects["PodGroup", "job"]["spec"]
    assert (group["queue"], group["priorityClassName"]) == (queue, "high")


def test_pods_have_the_rest_of_jobsets_labels_and_annotations():
    pod = objects(trainjob(), mpi_runtime())["launcher-0-0"]["metadata"]
    wanted = {
        "job-global-index": "1",
        "global-replicas": "2",
        "replicatedjob-replicas": "1",
        "job-key": hashlib.sha1(b"ml/job-launcher-0").hexdigest(),
    }
    for place in ("labels", "annotations"):
        assert {key: pod[place][f"jobset.sigs.k8s.io/{key}"] for key in wanted} == wanted
    assert pod["labels"]["batch.kubernetes.io/job-name"] == "job-launcher-0"


def test_a_templates_name_and_namespace_are_ignored_as_upstream():
    named = {"name": "other", "namespace": "other"}
    its_runtime = runtime(volumeClaimPolicies=[{"templates": [{"metadata": named, "spec": {}}]}])
    its_runtime["spec"]["template"]["metadata"] = named
    made = objects(trainjob(spec={"runtimePatches": [patch(metadata=named)]}), its_runtime)
    assert set(made) == {"job", "other-job", "node-0-0", "node-0-1"}
    assert {each["metadata"]["namespace"] for each in made.values()} == {"ml"}


def queued(job):
    return {**job, "metadata": {"name": "job", "labels": {"kueue.x-k8s.io/queue-name": "q"}}}


OLDER = trainjob(numProcPerNode="auto", spec={"labels": {"a": "b"}})
UNLABELLED_MPI = mpi_runtime(launcher=part("launcher", ""))


@pytest.mark.parametrize(
    ("job", "its_runtime", "paths"),
    [
        (OLDER, runtime(), ["spec.trainer.numProcPerNode"]),
        (trainjob(numProcPerNode=2), runtime(settings={"numProcPerNode": "auto"}), []),
        (queued(OLDER), runtime(), ["spec.trainer.numProcPerNode", "spec.labels"]),
        (trainjob(), UNLABELLED_MPI, []),
        (trainjob(image="a"), UNLABELLED_MPI, [f"{JOB_SET}.replicatedJobs[1].template"]),
        (trainjob(), runtime(part(step="")), [f"{JOB_SET}.replicatedJobs[0].template"]),
        (trainjob(resourcesPerNode={"limits": {"cpu": 1}}), runtime(part(resources=CPUS)), []),
        (
            trainjob(resourcesPerNode={"limits": {"memory": "1Gi"}}),
            runtime(part(resources=CPUS)),
            ["spec.trainer.resourcesPerNode"],
        ),
        (trainjob(1), mpi_runtime(runLauncherAsNode=True), ["spec.trainer.numNodes"]),
        (trainjob(2), mpi_runtime(runLauncherAsNode=True), []),
    ],
)
def test_check_tells_where_trainer_or_kueue_would_differ(job, its_runtime, paths):
    assert [problem.path for problem in lint_job(read_job(job, [its_runtime]))] == paths


@pytest.mark.parametrize(
    ("in_job", "in_runtime", "its_runtime", "ours", "theirs"),
    [
        (None, 4, mpi_runtime(), "1 launcher and 4 nodes", "4 launchers and 1 node"),
        (None, 4, UNLABELLED_MPI, "1 launcher and 4 nodes", "1 launcher and 1 node"),
        (3, 2, mpi_runtime(), "1 launcher and 3 nodes", "2 launchers and 3 nodes"),
        (
            None,
            3,
            mpi_runtime(runLauncherAsNode=True),
            "1 launcher and 2 nodes",
            "3 launchers and 1 node",
        ),
        (
            None,
            1,
            mpi_runtime(node=part("node", "", job={"parallelism": 3})),
            "1 launcher and 1 node",
            "1 launcher and 3 nodes",
        ),
        (None, 1, mpi_runtime(), "", ""),
        (3, 4, UNLABELLED_MPI, "", ""),
        (None, 4, mpi_runtime(node=part(), launcher=part("launcher", "")), "", ""),
    ],
)
def test_check_tells_when_trainer_sizes_an_mpi_job_otherwise(
    in_job, in_runtime, its_runtime, ours, theirs
):
    its_runtime = copy.deepcopy(its_runtime)
    its_runtime["spec"]["mlPolicy"]["numNodes"] = in_runtime
    job = read_job(trainjob(in_job), [its_runtime])
    told = [problem.message for problem in lint_job(job) if "Kueue charges" in problem.message]
    assert len(told) == bool(ours)
    assert all(f"has {ours}, where" in each and f"for {theirs};" in each for each in told)


TUNER = "torchtune-own2.5-1.5b"
LORA = "model.lora_attn_modules=[q_proj]"
MEET = "--rdzv_endpoint=job-node-0-0.job:29500"
ONE_GPU = {"limits": {"nvidia.com/gpu": 1}}


@pytest.mark.parametrize(
    ("nodes", "resources", "args", "words"),
    [
        (1, ONE_GPU, [], "full_finetune_single_device --config own2_5/1.5B_full_single_device"),
        (1, GPUS, [], f"{MEET} full_finetune_distributed --config own2_5/1.5B_full"),
        (2, GPUS, [], f"{MEET} full_finetune_distributed --config own2_5/1.5B_full_multinode"),
        (1, GPUS, [LORA], f"{MEET} lora_finetune_distributed --config own2_5/1.5B_lora"),
        (
            1,
            {},
            [LORA, "model.quantize_base=True"],
            "lora_finetune_single_device --config own2_5/1.5B_qlora_single_device",
        ),
    ],
)
def test_tune_run_gets_its_recipe_and_the_runtimes_paths(nodes, resources, args, words):
    its_runtime = runtime(
        part(command=["tune", "run", "x", "epochs=1", "output_dir=/out"]), name=TUNER
    )
    job = trainjob(
        nodes, uses=TUNER, command=["tune", "run"], args=args, resourcesPerNode=resources
    )
    (container,) = objects(job, its_runtime)["node-0-0"]["spec"]["containers"]
    assert " ".join(container["command"]) == f"tune run {words} output_dir=/out"
    assert container["args"] == args


def test_tune_run_is_started_with_the_requirements():
    job = trainjob(1, uses=TUNER, command=["tune", "run"])
    job["metadata"]["annotations"] = Code("code", parts=1, requirements="r.txt").annotation
    (container,) = objects(job, runtime(name=TUNER))["node-0-0"]["spec"]["containers"]
    assert container["command"][:3] == ["/drawbar-requirements/run", "tune", "run"]


@pytest.mark.parametrize(("name", "words"), [("shared", "names no model"), (TUNER, "LoRA")])
def test_tune_run_that_cannot_be_completed_is_refused(name, words):
    job = trainjob(uses=name, command=["tune", "run"], args=[LORA])
    (problem,) = read_job(job, [runtime(name=name)]).problems
    assert words in problem.message


QLORA = [LORA, "model.quantize_base=True"]


def stock_tuning(model, nodes, gpus, args):
    return trainjob(
        nodes,
        spec={"runtimeRef": {"name": f"torchtune-{model}"}},
        command=["tune", "run"],
        args=args,
        resourcesPerNode={"limits": {"nvidia.com/gpu": gpus}},
    )


@pytest.mark.parametrize(
    ("model", "nodes", "gpus", "args", "refused"),
    [
        ("llama3.2-1b", 2, 2, [], ["numNodes"]),
        ("qwen2.5-1.5b", 2, 1, [], ["numNodes"]),
        ("llama3.2-3b", 1, 2, QLORA, ["resourcesPerNode"]),
        ("llama3.2-3b", 1, 1, QLORA, []),
        ("qwen2.5-1.5b", 1, 1, QLORA, ["args"]),
        ("qwen2.5-1.5b", 1, 2, [*QLORA, "model.use_dora=True"], []),
    ],
)
def test_a_config_that_torchtune_lacks_is_refused_at_once(model, nodes, gpus, args, refused):
    job = read_job(stock_tuning(model, nodes, gpus, args), [])
    assert [each.path for each in job.problems] == [f"spec.trainer.{key}" for key in refused]
