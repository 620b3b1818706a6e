"""The other kinds' examples, each with its real framework and at least two workers."""

import json
import subprocess

import pytest

from tests.local.project import EXAMPLES
from tests.local.test_training import learned
from tests.support.environments import environment
from tests.support.jobs import manifest
from tests.support.world import World

pytestmark = pytest.mark.frameworks

FIND_OWN_ADDRESS = """
import json, os, sys
import tensorflow as tf

for os.environ["TF_CONFIG"] in json.load(sys.stdin):
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    print(resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id))
"""


@pytest.mark.parametrize(
    ("framework", "example", "ranks"),
    [
        ("tensorflow", "tensorflow/job.yaml", 2),
        ("xgboost", "xgboost/job.yaml", 3),
        ("xgboost", "xgboost/lightgbm.yaml", 3),
        ("jax", "jax/job.yaml", 2),
        pytest.param("paddle", "paddle/job.yaml", 2, marks=pytest.mark.long),
        pytest.param("torch", "pytorch/elastic.yaml", 2, marks=pytest.mark.long),
    ],
)
def test_every_rank_learns_the_same_model(project, framework, example, ranks):
    learned(project.run(EXAMPLES / example, "--python", environment(framework)).stdout, ranks)


@pytest.mark.long
def test_tensorflow_finds_every_role_in_its_sparse_config():
    configs, names = [], []
    for roles in ({"Chief": 1, "PS": 2, "Evaluator": 1}, {}):
        job = manifest("TFJob", Worker=2, spec={"enableDynamicWorker": True}, **roles)
        world = World(job).settle()
        names += world.names()
        configs += [world.env(name)["TF_CONFIG"] for name in world.names()]
    command = [environment("tensorflow") / "bin/python", "-c", FIND_OWN_ADDRESS]
    done = subprocess.run(command, input=json.dumps(configs), capture_output=True, text=True)
    assert done.stdout.split() == [f"job-{name}.ml.svc:2222" for name in names], done.stderr
