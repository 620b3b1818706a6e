"""A plan says what it has had to assume, and stops asking once that is known."""

import pytest

from drawbar.lifecycle.actions import Reads
from drawbar.model.env_sources import with_keys_from
from tests.support.jobs import manifest, pytorch, role
from tests.support.trainjob import part, runtime, trainjob, world_of
from tests.support.world import World

SOURCES = [
    {"configMapRef": {"name": "own"}},
    {"configMapRef": {"name": "extra", "optional": True}},
    {"configMapRef": {"name": "Not/valid"}},
    {"secretRef": {"name": "token"}},
]
FETCH = {"initContainers": [{"name": "fetch", "image": "i", "envFrom": SOURCES}]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: World(manifest("PyTorchJob", Worker=role(2, envFrom=SOURCES))),
        lambda: World(manifest("PyTorchJob", Worker=role(2, pod=FETCH))),
        lambda: world_of(trainjob(), runtime(part(envFrom=SOURCES))),
    ],
)
def test_new_pods_need_the_config_maps_that_are_not_known_yet(make):
    world = make()
    assert world.think().read_first == Reads(config_maps={"own": False, "extra": True})
    world.job = with_keys_from(world.job, [{"kind": "ConfigMap", "metadata": {"name": "own"}}])
    assert world.think().read_first == Reads(config_maps={"extra": True})
    assert world.settle().plan.read_first == Reads()


def test_a_pod_that_vanished_is_looked_up_only_until_its_failure_is_stored():
    world = World(pytorch()).run()
    assert world.think().read_first == Reads()
    world.delete("worker-0", force=True)
    assert world.think().read_first == Reads(missing_pods=("job-worker-0",))
    world.step()
    assert world.think().read_first == Reads()
