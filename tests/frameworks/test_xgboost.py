import pytest

from drawbar.apis.registry import read_job
from drawbar.model.job import Replica
from drawbar.model.site import Loopback, Site
from tests.support.jobs import manifest, role
from tests.support.world import World


def xgboost(workers=2, restart=None):
    return manifest("XGBoostJob", Master=role(1, restart), Worker=role(workers, restart))


def test_a_workers_variables():
    assert World(xgboost()).settle().env("worker-1") == {
        "DRAWBAR_ATTEMPT": "0",
        "DRAWBAR_JOB_NAME": "job",
        "MASTER_PORT": "9999",
        "MASTER_ADDR": "job-master-0",
        "WORLD_SIZE": "3",
        "RANK": "2",
        "PYTHONUNBUFFERED": "1",
        "WORKER_PORT": "9999",
        "WORKER_ADDRS": "job-worker-0,job-worker-1",
    }


def test_a_master_alone_gets_no_list_of_workers():
    variables = World(xgboost(0)).settle().env("master-0")
    assert (variables["RANK"], variables["WORLD_SIZE"]) == ("0", "1")
    assert not [name for name in variables if name.startswith("WORKER_")]


def test_on_one_machine_each_worker_has_a_port_of_its_own():
    ports = {Replica("Master", 0): 7000, Replica("Worker", 0): 7001, Replica("Worker", 1): 7002}
    variables = World(xgboost(), Site(loopback=Loopback(ports))).settle().env("master-0")
    assert variables["WORKER_ADDRS"] == "127.0.0.1,127.0.0.1"
    assert (variables["WORKER_PORT"], variables["DRAWBAR_WORKER_PORTS"]) == ("7001", "7001,7002")


@pytest.mark.parametrize(
    ("roles", "remedy"), [({"Worker": 2}, "has no Master"), ({"Master": 2}, "must be 1")]
)
def test_there_is_exactly_one_master(roles, remedy):
    (problem,) = read_job(manifest("XGBoostJob", **roles)).problems
    assert remedy in problem.message


def test_workers_wait_for_the_master_which_decides_success():
    world = World(xgboost()).settle()
    assert [world.is_gated(name) for name in world.names()] == [False, True, True]
    assert world.run().exit("worker-0").exit("worker-1").wait(600).state == "Running"
    ending = world.exit("master-0").settle().status.conditions[-1]
    assert ending.message == "XGBoostJob job is successfully completed."


@pytest.mark.parametrize("policy", ["OnFailure", "Always", "ExitCode"])
def test_an_eviction_restarts_the_job_and_does_not_fail_it(policy):
    world = World(xgboost(restart=policy)).run().fail_pod("worker-1", "Evicted").settle()
    assert world.state == "Restarting"
    assert (world.recover().state, world.status.attempt) == ("Running", 1)
