"""`check`, `render` and `convert` with TrainJobs."""

import pytest
import yaml

from tests.cli.test_files import drawbar
from tests.support.jobs import env_of, pytorch, role
from tests.support.trainjob import initialized, part, runtime, staged_mpi, trainjob

SHIPPED = {"runtimeRef": {"name": "torch-distributed"}}


def run(*arguments, given):
    return drawbar(*arguments, "-", input=yaml.safe_dump_all(given))


def pods(*given):
    made = yaml.safe_load_all(run("render", given=given).stdout)
    return [each for each in made if each["kind"] == "Pod"]


def test_the_runtime_comes_from_anywhere_in_the_file_or_is_shipped():
    own = {**runtime(name="torch-distributed"), "kind": "ClusterTrainingRuntime"}
    job = trainjob(spec=SHIPPED)
    images = [pods(*file)[0]["spec"]["containers"][0]["image"] for file in ([job, own], [job])]
    assert images[0] == "trainer:1" and images[1].startswith("pytorch/pytorch:")


def test_a_runtime_on_the_cluster_alone_stops_render_and_only_warns_in_check():
    rendered, checked = (run(command, given=[trainjob()]) for command in ("render", "check"))
    assert (rendered.exit_code, checked.exit_code) == (2, 0)
    for text in (rendered.stderr, checked.stdout):
        assert "TrainingRuntime shared is not in the file" in text


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            [trainjob(spec=SHIPPED, numNode=2)],
            "error: spec.trainer.numNode: unknown field; did you",
        ),
        ([trainjob(), runtime(part(imagee="a"))], "imagee: unknown field; did you mean image?"),
        ([trainjob(), runtime(policy="flux")], "error: runtime.spec.mlPolicy.flux"),
        (
            [trainjob(spec=SHIPPED, resourcesPerNode={"requests": {"nvidia.com/gpu": 1}})],
            "error: spec.trainer.resourcesPerNode.requests[nvidia.com/gpu]",
        ),
        (
            [trainjob(spec=SHIPPED, resourcesPerNode={"limits": {"memory": "1Gi"}})],
            "warning: spec.trainer.resourcesPerNode.limits: has no cpu or accelerator",
        ),
        (
            [trainjob(spec=SHIPPED, command=["python", "train.py"])],
            "warning: spec.trainer.command: runs plain python",
        ),
        (
            [trainjob(spec=SHIPPED, command=["torchrun", "--nnodes=3", "train.py"])],
            "warning: spec.trainer.command[1]: --nnodes=3 contradicts",
        ),
    ],
)
def test_check_names_the_field_as_it_was_written(given, words):
    assert words in run("check", given=given).stdout


def test_a_runtime_as_a_go_client_writes_it_gives_the_same_objects():
    written = initialized()
    job_set = written["spec"]["template"]
    (claim,) = job_set["spec"]["volumeClaimPolicies"][0]["templates"]
    jobs = [each["template"] for each in job_set["spec"]["replicatedJobs"]]
    for each in (written, job_set, claim, *jobs, *(job["spec"]["template"] for job in jobs)):
        each["metadata"] = {**each.get("metadata", {}), "creationTimestamp": None}
    claim["status"] = {}

    def claims(its_runtime):
        checked = run("check", given=[trainjob(), its_runtime])
        assert checked.exit_code == 0, checked.stdout
        made = yaml.safe_load_all(run("render", given=[trainjob(), its_runtime]).stdout)
        return checked.stdout, [each for each in made if each["kind"] == "PersistentVolumeClaim"]

    assert claims(written) == claims(initialized())
    assert claims(written)[1]


def test_a_pytorchjob_converts_to_a_job_of_the_same_ranks_and_lists_what_is_lost():
    original = pytorch(
        Master=role(1, "Never", command=["python", "lead.py"]),
        Worker=role(2, "Never", command=["python", "train.py"]),
        policy={"activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 5},
    )
    result = run("convert", "--to=trainjob", given=[original])
    converted = list(yaml.safe_load_all(result.stdout))
    assert [each["kind"] for each in converted] == ["TrainingRuntime", "TrainJob"]
    assert converted[1]["spec"]["activeDeadlineSeconds"] == 60
    assert converted[1]["metadata"]["annotations"]["drawbar/ttl"] == "5s"
    assert run("check", given=converted).stdout == "Checked 1 job: no problems.\n"
    last = pods(*converted)[-1]
    assert (env_of(last)["PET_NODE_RANK"], env_of(last)["RANK"]) == ("2", "$(PET_NODE_RANK)")
    assert last["spec"]["containers"][0]["command"] == ["python", "train.py"]
    assert [line.split(": ")[2] for line in result.stderr.splitlines()] == [
        "spec.pytorchReplicaSpecs.Master.template",
        "spec.pytorchReplicaSpecs.Worker.template",
    ]


def converted(spec=None, **worker):
    """The last pod's spec, if the result is valid, and what `convert` said."""
    original = pytorch(Worker=role(2, "Never", **worker), spec=spec or {})
    result = run("convert", "--to=trainjob", given=[original])
    made = pods(*yaml.safe_load_all(result.stdout))
    return made[-1] if made else None, result.stderr


def test_world_size_still_counts_processes_where_it_did():
    command = ["accelerate", "launch", "--num_processes=$(WORLD_SIZE)", "train.py"]
    pod, said = converted(spec={"nprocPerNode": "4"}, command=command)
    assert env_of(pod)["WORLD_SIZE"] == "12"
    assert "WORLD_SIZE is fixed at 12" in said


def test_variables_reach_whatever_refers_to_them():
    sidecar = {"name": "watch", "image": "a", "args": ["--rank=$(RANK)"]}
    pod, _ = converted(
        command=["torchrun", "train.py"],
        env=[{"name": "SHARD", "value": "$(RANK)"}],
        pod={"containers": [sidecar]},
    )
    for container in (0, 1):
        env = env_of(pod, container)
        assert (env["PET_NODE_RANK"], env["RANK"]) == ("2", "$(PET_NODE_RANK)")
        assert list(env).index("PET_NODE_RANK") < list(env).index("RANK")


def test_references_to_the_training_container_follow_its_new_name():
    source = {"resourceFieldRef": {"containerName": "pytorch", "resource": "limits.cpu"}}
    original = pytorch(Worker=role(1, env=[{"name": "CPUS", "valueFrom": source}]))
    original["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["metadata"] = {
        "annotations": {
            "kubectl.kubernetes.io/default-container": "pytorch",
            "container.apparmor.security.beta.kubernetes.io/pytorch": "unconfined",
            "framework": "pytorch",
        }
    }
    *_, pod = pods(*yaml.safe_load_all(run("convert", "--to=trainjob", given=[original]).stdout))
    cpus = pod["spec"]["containers"][0]["env"][-1]
    assert cpus["valueFrom"]["resourceFieldRef"]["containerName"] == "node"
    assert pod["metadata"]["annotations"].items() >= {
        ("kubectl.kubernetes.io/default-container", "node"),
        ("container.apparmor.security.beta.kubernetes.io/node", "unconfined"),
        ("framework", "pytorch"),
    }


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            {"args": ["--store=job-worker-0:6379"]},
            "names the host job-worker-0, which becomes job-node-0-1.job",
        ),
        ({"pod": {"containers": [{"name": "node", "image": "a"}]}}, "which another container has"),
        ({"pod": {"hostname": "fixed"}}, "hostname: has no effect"),
    ],
)
def test_what_would_break_after_conversion_is_said(given, words):
    assert words in converted(**given)[1]


def test_flags_of_submit_go_to_the_trainer():
    flags = ["--dry-run", "--image=mine:2", "--env=A=1"]
    done = drawbar("submit", "-", *flags, "--", "train", input=yaml.safe_dump(trainjob()))
    trainer = yaml.safe_load(done.stdout)["spec"]["trainer"]
    assert (trainer["image"], trainer["command"]) == ("mine:2", ["train"])
    assert trainer["env"] == [{"name": "A", "value": "1"}]


def submitted(folder, *given):
    (folder / "code/bin").mkdir(parents=True)
    (folder / "code/train.py").write_text("print(1)")
    (folder / "code/bin/start").touch(0o755)
    (folder / "job.yaml").write_text(yaml.safe_dump_all(given))
    return drawbar("submit", str(folder / "job.yaml"), f"--code={folder}/code", "--dry-run")


def test_code_reaches_the_roles_that_train_of_a_runtime_that_submit_never_saw(tmp_path):
    config_map, job = yaml.safe_load_all(submitted(tmp_path, trainjob(1)).stdout)
    assert "drawbar/code" not in run("check", given=[job, staged_mpi()]).stdout
    specs = {pod["metadata"]["name"]: pod["spec"] for pod in pods(job, staged_mpi())}
    folders = {name: spec["containers"][0].get("workingDir") for name, spec in specs.items()}
    assert folders == {
        "job-dataset-initializer-0-0": None,
        "job-node-0-0": "/code",
        "job-launcher-0-0": "/code",
        "job-export-0-0": None,
    }
    (source,) = (v["configMap"] for v in specs["job-node-0-0"]["volumes"] if "code" in v["name"])
    assert source["name"] == config_map["metadata"]["name"]
    files = {i["path"]: (config_map["data"][i["key"]], i.get("mode")) for i in source["items"]}
    assert files == {"files/bin/start": ("", 0o755), "files/train.py": ("print(1)", None)}


def test_a_mount_in_the_codes_way_is_refused(tmp_path):
    mounts = [{"name": "own", "mountPath": "/code"}]
    its_runtime = runtime(part(volumeMounts=mounts, pod={"volumes": [{"name": "own"}]}))
    result = submitted(tmp_path, trainjob(), its_runtime)
    assert result.exit_code == 2 and "mounts a volume at /code" in result.stderr


@pytest.mark.parametrize("text", ["", "./src", '{"configMap": "a", "paths": []}'])
def test_a_code_annotation_written_by_hand_is_refused(text):
    result = run("check", given=[trainjob(settings={"code": text}), runtime()])
    assert result.exit_code and "drawbar submit --code" in result.stdout
