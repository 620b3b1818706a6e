"""`check`, `render` and `convert` with TrainJobs."""

import pytest
import yaml

from tests.cli.test_files import drawbar
from tests.support.jobs import env_of, pytorch, role
from tests.support.trainjob import part, runtime, trainjob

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
    assert run("check", given=converted).stdout == "Checked 1 job: no problems.\n"
    last = pods(*converted)[-1]
    assert (env_of(last)["PET_NODE_RANK"], env_of(last)["RANK"]) == ("2", "$(PET_NODE_RANK)")
    assert last["spec"]["containers"][0]["command"] == ["python", "train.py"]
    assert [line.split(": ")[2] for line in result.stderr.splitlines()] == [
        "spec.pytorchReplicaSpecs.Master.template",
        "spec.runPolicy.ttlSecondsAfterFinished",
        "spec.pytorchReplicaSpecs.Worker.template",
    ]


def test_flags_of_submit_go_to_the_trainer():
    flags = ["--dry-run", "--image=mine:2", "--env=A=1"]
    done = drawbar("submit", "-", *flags, "--", "train", input=yaml.safe_dump(trainjob()))
    trainer = yaml.safe_load(done.stdout)["spec"]["trainer"]
    assert (trainer["image"], trainer["command"]) == ("mine:2", ["train"])
    assert trainer["env"] == [{"name": "A", "value": "1"}]
