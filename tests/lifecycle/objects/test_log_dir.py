"""Which pods get a folder for their whole output, and what a job is told if one cannot."""

import json

import pytest

from tests.support.jobs import manifest, role
from tests.support.monitored import COMMAND, SITE
from tests.support.mpi import over_ssh
from tests.support.world import World

CLAIM = {"persistentVolumeClaim": {"claimName": "out"}}


def mounting(source=CLAIM, command=COMMAND, **mount):
    mounts = [{"name": "out", "mountPath": "/Out", **mount}]
    more = {"command": command} if command else {}
    return role(1, pod={"volumes": [{"name": "out", **source}]}, volumeMounts=mounts, **more)


def job(master=None, worker=None, path="/Out/Logs/", **settings):
    roles = {"Master": master or mounting(), "Worker": worker or mounting()}
    return manifest("PyTorchJob", **roles, settings={"log-dir": path, **settings})


def bad_setting(world):
    return " ".join(f.message for f in world.status.findings if f.reason == "BadSetting")


def test_each_pod_is_told_the_jobs_own_folder():
    world = World(job(), SITE).run()
    for name in ("master-0", "worker-0"):
        assert world.env(name)["DRAWBAR_MONITOR_LOG_DIR"] == "/Out/Logs/job"
    assert not bad_setting(world)


@pytest.mark.parametrize(
    ("written", "why"),
    [
        (job(path="logs"), "write a whole path"),
        (job(path="/Out/../tmp"), "is not on a volume that Master and Worker can write"),
        (job(worker=mounting({"emptyDir": {}})), "is not on a volume that Worker can write"),
        (job(worker=mounting(readOnly=True)), "is not on a volume that Worker can write"),
        (job(worker=mounting(command=None)), "cannot start Worker"),
        (job(monitor="false"), "and it is off"),
        (over_ssh(Launcher=mounting(), settings={"log-dir": "/Out"}), "MPI job with Workers"),
    ],
)
def test_a_job_that_cannot_have_it_runs_and_is_told_why(written, why, drawbar, tmp_path):
    world = World(written, SITE).run()
    assert why in bad_setting(world)
    assert "DRAWBAR_MONITOR_LOG_DIR" not in world.env("worker-0")
    (tmp_path / "job.json").write_text(json.dumps(written))
    done = drawbar("check", "job.json", status=1)
    assert why in done.stdout + done.stderr


def test_submit_refuses_a_folder_that_would_go_with_the_pod(drawbar, tmp_path):
    (tmp_path / "train.py").touch()
    words = ["submit", "train.py", "--image", "i", "--dry-run", "--log-dir", "/out/logs"]
    assert "--log-dir: /out/logs is not on a volume" in drawbar(*words, status=2).stderr
    assert "drawbar/log-dir: /out/logs" in drawbar(*words, "--volume", "out:/out").stdout
