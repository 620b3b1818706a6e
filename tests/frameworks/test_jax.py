from tests.support.jobs import manifest
from tests.support.world import World


def test_a_workers_variables():
    assert World(manifest("JAXJob", Worker=2)).settle().env("worker-1") == {
        "DRAWBAR_ATTEMPT": "0",
        "DRAWBAR_JOB_NAME": "job",
        "PYTHONUNBUFFERED": "1",
        "COORDINATOR_PORT": "6666",
        "COORDINATOR_ADDRESS": "job-worker-0",
        "NUM_PROCESSES": "2",
        "PROCESS_ID": "1",
    }


def test_every_worker_must_succeed():
    world = World(manifest("JAXJob", Worker=2)).run()
    assert world.exit("worker-0").wait(600).state == "Running"
    ending = world.exit("worker-1").settle().status.conditions[-1]
    assert ending.message == "JAXJob ml/job successfully completed."


def test_scaling_tells_every_process_the_new_size():
    world = World(manifest("JAXJob", Worker=2)).run().scale(3).recover()
    assert [world.env(name)["NUM_PROCESSES"] for name in world.names()] == ["3"] * 3
    assert "replica-type=worker" in world.status.replica_statuses["Worker"].selector


def test_a_job_handed_to_multikueue_is_left_alone():
    job = manifest("JAXJob", Worker=2, policy={"managedBy": "kueue.x-k8s.io/multikueue"})
    world = World(job).settle()
    assert (world.objects, world.status.conditions) == ({}, ())
