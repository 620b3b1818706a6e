"""The examples for Lightning and accelerate. The Trainer's runs in `tests/cluster`."""

import re

import pytest

from tests.local.project import EXAMPLES
from tests.support.environments import environment
from tests.support.wheels import OFFLINE

pytestmark = pytest.mark.frameworks
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("script", "flags", "size"),
    [
        ("accelerate/launch.sh", "--processes 2", 2),
        pytest.param("lightning/train.py", "--processes 2", 2, marks=LONG),
        pytest.param(
            "lightning/train.py", "--nodes 2 --requirements requirements.txt", 2, marks=LONG
        ),
        pytest.param("accelerate/train.py", "--nodes 2 --processes 2", 4, marks=LONG),
        pytest.param(
            "accelerate/launch.sh", "--nodes 2 --requirements requirements.txt", 2, marks=LONG
        ),
    ],
)
def test_the_processes_of_an_example_train_as_one_group(project, script, flags, size):
    python = ["--python", environment("huggingface")]
    variables = {**OFFLINE, "HF_HOME": str(project.root)}
    out = project.run(EXAMPLES / script, *python, *flags.split(), environ=variables).stdout
    results = sorted(set(re.findall(r"rank \d of \d: slope \d\.\d\d", out)))
    assert results == [f"rank {rank} of {size}: slope 3.00" for rank in range(size)]
