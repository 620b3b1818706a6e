"""What cannot work here is refused before anything starts, with the flag that would help."""

import pytest

from tests.local.project import container, job, role

SECRET = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}]
MOUNT = [{"name": "v", "mountPath": "/code"}]


def mounted(command, **volume):
    return role(container(command, volumeMounts=MOUNT), volumes=[{"name": "v", **volume}])


@pytest.mark.parametrize(
    ("worker", "arguments", "advice"),
    [
        ({"name": "pytorch", "image": "example:1"}, [], "FILE -- python train.py"),
        (["python", "-u", "/opt/absent/mnist.py"], [], "--map /opt/absent=DIR"),
        ("python /absent.py && echo done", [], "--map /absent.py=FILE"),
        (["python", "train.py"], [], "train.py is not in"),
        (["absent-launcher"], [], "--python PATH"),
        (container("true", env=SECRET), [], "--env TOKEN=VALUE"),
        (mounted("true", secret={"secretName": "hub"}), [], "--with FILE"),
        (mounted(["sh", "/code/a.sh"], persistentVolumeClaim={"claimName": "c"}), [], "/code=DIR"),
        (role("true", initContainers=[{"name": "sync", "image": "a:1"}]), [], "--skip sync"),
        (role("true", replicas=1000), [], "--workers N"),
        ("true", ["--python", "absent"], "--python: 'absent'"),
        ("true", ["--map", "app"], "/app=./src"),
        ("true", ["--log-dir", "job.yaml/logs"], "--log-dir DIR"),
    ],
)
def test_refusal_names_the_flag(project, worker, arguments, advice):
    result = project.run(job("touch ran", worker), *arguments, status=2)
    assert advice in result.stderr
    assert not (project.root / "ran").exists()


def test_a_script_that_an_init_container_brings_is_not_refused(project):
    inits = [container("echo 'echo fetched' > run.sh", name="fetch")]
    assert "fetched" in project.run(job(role(["sh", "run.sh"], initContainers=inits))).stdout


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["python", "-c", "import absent_module"], "--python PATH"),
        (["python", "-c", "open('/absent/data')"], "--map /absent=DIR"),
    ],
)
def test_a_failure_for_want_of_the_image_gets_a_local_remedy(project, command, advice):
    assert advice in " ".join(project.run(job(command), status=1).stdout.split())
