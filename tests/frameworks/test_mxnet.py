import json

import pytest

from drawbar.apis.registry import read_job
from tests.support.jobs import manifest, mxnet, role
from tests.support.world import World


def test_a_workers_variables():
    assert World(mxnet(1, name="mx")).settle().env("worker-0") == {
        "DRAWBAR_ATTEMPT": "0",
        "DRAWBAR_JOB_NAME": "mx",
        "MX_CONFIG": '{"cluster":{"scheduler":[{"url":"mx-scheduler-0","port":9091}],'
        '"server":[{"url":"mx-server-0","port":9091}],'
        '"worker":[{"url":"mx-worker-0","port":9091}]},'
        '"labels":{"scheduler":"","server":"","worker":""},"task":{"type":"worker","index":0}}',
        "DMLC_PS_ROOT_PORT": "9091",
        "DMLC_PS_ROOT_URI": "mx-scheduler-0",
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": "1",
        "DMLC_ROLE": "worker",
        "DMLC_USE_KUBERNETES": "1",
        "DMLC_WORKER_ID": "0",
    }


def test_only_workers_get_the_id_that_byteps_reads():
    world = World(mxnet()).settle()
    assert [world.env(name).get("DMLC_WORKER_ID") for name in world.names()] == [
        None,
        None,
        "0",
        "1",
    ]


def test_tuning_passes_the_device_key():
    server = role(metadata={"annotations": {"tuner-server-key": "jetson"}})
    job = manifest("MXJob", TunerTracker=1, TunerServer=server, Tuner=1, spec={"jobMode": "MXTune"})
    variables = World(job).settle().env("tuner-0")
    config = json.loads(variables["MX_CONFIG"])
    assert config["labels"] == {"tuner": "", "tunerserver": "jetson", "tunertracker": ""}
    assert config["cluster"]["tunertracker"] == [{"url": "job-tunertracker-0", "port": 9091}]
    assert (variables["DMLC_PS_ROOT_URI"], variables["DMLC_PS_ROOT_PORT"]) == ("", "0")


def test_the_master_label_is_on_the_worker_that_logs_the_metrics():
    world = World(mxnet()).settle()
    label = "training.kubeflow.org/job-role"
    assert [n for n in world.names() if label in world.pod(n)["metadata"]["labels"]] == ["worker-0"]


@pytest.mark.parametrize(
    ("roles", "remedy"),
    [
        ({"Scheduler": 1, "Server": 1}, "add a Worker"),
        ({"Server": 1, "Worker": 1}, "Scheduler"),
        ({"Scheduler": 2, "Server": 1, "Worker": 1}, "Scheduler.replicas"),
        ({"Scheduler": 1, "Server": 1, "Worker": 5000}, "MX_CONFIG"),
    ],
)
def test_problems(roles, remedy):
    (problem,) = read_job(manifest("MXJob", **roles)).problems
    assert remedy in str(problem)


def test_a_new_scheduler_gives_its_peers_its_address_and_not_its_name():
    roles = {name: role(1, "OnFailure") for name in ("Scheduler", "Server", "Worker")}
    world = World(manifest("MXJob", **roles)).run().evict("scheduler-0").recover()
    variables = {
        each["name"]: each for each in world.pod("scheduler-0")["spec"]["containers"][0]["env"]
    }
    assert variables["DMLC_PS_ROOT_URI"]["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"
