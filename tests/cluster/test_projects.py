"""A researcher's week on the real cluster, as `docs/first-project.md` tells it."""

import json
import random
import re
import shutil

import pytest

from tests.cluster.test_commands import claim_for
from tests.local.project import EXAMPLES, said
from tests.support.cluster.images import (
    IMAGE_PATH,
    NON_ROOT_USER,
    Image,
    python_layer,
    shell_layer,
)
from tests.support.cluster.submitted import PATIENCE
from tests.support.commands import Started, write_files
from tests.support.environments import environment
from tests.support.waiting import eventually
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

# The package that pip must install. It also keeps the first attempt from ending before the kill.
PACE = """\
import itertools, os, time
from torch.optim.optimizer import register_optimizer_step_post_hook
steps = itertools.count()
if (os.environ["DRAWBAR_JOB_NAME"], os.environ["DRAWBAR_ATTEMPT"]) == ("sums", "0"):
    register_optimizer_step_post_hook(lambda *_: time.sleep(2 if next(steps) > 20 else 0))
"""


class Researcher:
    def __init__(self, cluster, namespace, folder, drawbar):
        self.cluster, self.namespace, self.folder = cluster, namespace, folder
        self._drawbar = drawbar
        self._scope = ["--kubeconfig", cluster.kubeconfig, "-n", namespace]
        # A gigabyte of libraries reaches the pods faster through a claim than in an image.
        libraries = environment("huggingface")
        claim_for(cluster, namespace, "libraries", libraries.parent)
        variables = {"PATH": f"{libraries}/bin:{IMAGE_PATH}", "OMP_NUM_THREADS": "1"}
        variables |= {"HOME": "/tmp", "PIP_NO_INDEX": "1"}
        layers, user = [shell_layer(), python_layer()], str(NON_ROOT_USER)
        image = cluster.load_image(Image("localhost/trainer:1", layers, env=variables, user=user))
        self.image = ["--image", image, "--volume", f"libraries:{libraries.parent}:ro"]

    def __call__(self, *words, status=0):
        return self._drawbar(*self._scope, *words, status=status)

    def follow(self, *words, status=0):
        with Started(self.folder, "", *self._scope, *words) as command:
            return command.finish(status)

    def until(self, fn):
        return eventually(fn, PATIENCE, interval=1)

    def code(self):
        path = f"/api/v1/namespaces/{self.namespace}/configmaps?labelSelector=drawbar/code"
        return self.cluster.get(path)["items"]


@pytest.fixture
def researcher(drawbar_cluster, cluster_namespace, tmp_path, drawbar):
    return Researcher(drawbar_cluster, cluster_namespace, tmp_path, drawbar)


@pytest.mark.timeout(3 * PATIENCE)
@pytest.mark.long
def test_a_project_goes_through_the_trainer_a_lost_rank_and_a_rerun(researcher, tmp_path):
    you, cluster = researcher, researcher.cluster
    shutil.copytree(EXAMPLES / "huggingface", tmp_path, dirs_exist_ok=True)
    wheel = write_wheel(tmp_path, "pace", source=PACE)
    for file, line in (("requirements.txt", wheel.name), ("sums/__init__.py", "import pace")):
        write_files(tmp_path, {file: f"{(tmp_path / file).read_text()}{line}\n"})
    (models := cluster.folder / you.namespace).mkdir()
    models.chmod(0o777)
    claim_for(cluster, you.namespace, "models", models)

    flags = ["--name", "sums", "--nodes", 2, "--retries", 1, "--requirements", "requirements.txt"]
    flags += ["--volume", "models:/models", "--label", "sweep=lr", *you.image]
    arguments = ["--output", "/models", "--steps", 100, "--lr", "0.01"]
    you("submit", "-m", "sums.train", *flags, "--", *arguments)
    you.until(lambda: (models / "sums/checkpoint-20/trainer_state.json").exists())
    you.until(lambda: re.search(r"sums .* Running .* \d+% .* \d\.\d+", you("list").stdout))
    you.follow("exec", "sums", "--", "python", "-c", "import pace")
    cluster.signal(you.namespace, "sums-worker-1")
    assert "sums Succeeded" in you.follow("wait", "sums").stdout

    assert "rank 0 of 2: lr 0.01, from the start" in you("logs", "sums", "--previous").stdout
    assert "rank 1 of 2: lr 0.01, from checkpoint-" in you("logs", "sums").stdout

    you.follow("cp", "sums:/models/sums/final", "model")
    saved = (models / "sums/final/model.safetensors").read_bytes()
    assert (tmp_path / "model/model.safetensors").read_bytes() == saved
    shutil.rmtree(tmp_path / "sums")  # a rerun needs none of the files here

    again = you.follow("rerun", "sums", "--follow", "--", "--lr", "0.003").stdout
    assert "rank 1 of 2: lr 0.003, from the start" in said(again, "worker-1")
    assert (models / "sums-2/final/model.safetensors").exists()
    assert len(you.code()) == 2  # one archive and its owner, for both jobs

    you("delete", "sums")
    you.until(lambda: len(you.code()[0]["metadata"]["ownerReferences"]) == 1)
    you("delete", "-l", "sweep=lr")
    you.until(lambda: not you.code())


@pytest.mark.long
def test_a_package_that_does_not_exist_fails_the_job_with_its_name(researcher, tmp_path):
    write_files(tmp_path, {"train.py": "", "requirements.txt": "torch\ntransfromers"})
    flags = ["--requirements", "requirements.txt", *researcher.image]
    researcher.follow("submit", "train.py", "--follow", *flags, status=1)
    report = json.loads(researcher("why", "train", "-o", "json", status=1).stdout)
    assert report["findings"][0]["reason"] == "RequirementsFailed"
    assert report["cause"].endswith("No matching distribution found for transfromers.")


@pytest.mark.long
def test_accelerate_launch_joins_two_nodes_with_an_archive_of_several_parts(researcher, tmp_path):
    shutil.copytree(EXAMPLES / "accelerate", tmp_path / "code")
    write_files(tmp_path, {"code/noise": random.Random(0).randbytes(9 << 20)})
    flags = ["--code", "code", "--nodes", 2, "--requirements", "requirements.txt"]
    out = researcher.follow("submit", "launch.sh", "-f", *flags, *researcher.image).stdout
    assert "rank 1 of 2: slope 3.00" in said(out, "worker-1")
    assert len(researcher.code()) == 11
