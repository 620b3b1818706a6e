"""The annotation `drawbar/ttl`."""

import pytest

from drawbar.model.settings import Settings
from drawbar.model.site import Site
from tests.support.jobs import pytorch, role
from tests.support.trainjob import part, runtime, trainjob, world_of
from tests.support.world import World


def ended(settings, code=0, site=None):
    its_runtime = runtime(part(job={"backoffLimit": 0}))
    world = world_of(trainjob(1, settings=settings), its_runtime, site).run().wait(600)
    assert not world.is_deleted
    return world.exit("node-0-0", code).settle()


@pytest.mark.parametrize("code", [0, 1])
def test_a_job_is_deleted_that_long_after_its_end(code):
    world = ended({"ttl": "1m"}, code)
    assert not world.wait(58).is_deleted and world.wait(4).is_deleted


def test_zero_deletes_at_once_and_none_overrides_the_operators_default():
    assert ended({"ttl": "0"}).is_deleted
    site = Site(defaults=Settings(ttl=5))
    assert ended({}, site=site).wait(10).is_deleted
    assert not ended({"ttl": "none"}, site=site).wait(10).is_deleted


def test_an_unreadable_one_deletes_nothing():
    assert not ended({"ttl": "60"}).wait(600).is_deleted


def test_the_jobs_own_field_comes_first():
    job = pytorch(Worker=role(2, "Never"), policy={"ttlSecondsAfterFinished": 60})
    job["metadata"]["annotations"] = {"drawbar/ttl": "0"}
    world = World(job).run().exit("worker-0", 1).settle()
    assert not world.wait(58).is_deleted and world.wait(4).is_deleted
