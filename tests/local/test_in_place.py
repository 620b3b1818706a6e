"""`drawbar run --restart in-place`, with real processes."""

import sys

import pytest

from tests.local.project import container, job, role, said

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the monitor needs Linux")

SCRATCH = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
BEGIN = "echo $DRAWBAR_ATTEMPT $(ls /scratch); touch /scratch/kept; "


def ranks(master, worker, **spec):
    volumes = [{"name": "scratch", "emptyDir": {}}]
    roles = (
        role(container(BEGIN + script, **SCRATCH), restart="OnFailure", volumes=volumes)
        for script in (master, worker)
    )
    return job(*roles, {"drawbar/monitor": "true"}, **spec)


def test_the_programs_start_again_with_their_empty_dirs(project):
    master = "[ $DRAWBAR_ATTEMPT = 1 ] || { touch waiting; sleep 300; }"
    waits = "until [ -e waiting ]; do sleep 0.05; done"
    worker = f"[ $DRAWBAR_ATTEMPT = 1 ] || {{ {waits}; python -c 'import no_such_package'; }}"
    result = project.run(ranks(master, worker), "--restart", "in-place")
    assert said(result.stdout, "master-0") == ["0", "--- drawbar: attempt 1 ---", "1 kept"]
    assert "demo-worker-0 exited with code 1: ModuleNotFoundError" in result.stderr
    assert "Restarting all replicas in place, as attempt 1." in result.stderr


def test_a_crash_loop_gets_new_pods_and_ends_at_its_limit_with_the_last_cause(project):
    worker = "echo error $DRAWBAR_ATTEMPT; exit 3"
    manifest = ranks("sleep 300", worker, runPolicy={"backoffLimit": 2})
    result = project.run(manifest, "--restart", "in-place", status=1)
    lines = [line for line in said(result.stdout, "worker-0") if line[0].isdigit()]
    assert lines == ["0", "1 kept", "2"]
    assert "the last restart in place failed within 30s" in result.stderr
    assert "error 1" not in result.stdout.partition("Last lines of demo-worker-0:")[2]


def test_an_unknown_way_is_refused(project):
    result = project.run(job("true"), "--restart", "inplace", status=2)
    assert "--restart: got 'inplace'; write one of auto, group, replica, in-place" in result.stderr
