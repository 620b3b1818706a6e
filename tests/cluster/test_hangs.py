"""Real PyTorch hangs on real pods, under restricted Pod Security and the shipped RBAC."""

import itertools
import json
import re
import shutil
from functools import partial

import pytest

from tests.cluster.troubles import FOREVER, pytorch, shell
from tests.support import hangs
from tests.support.cluster.fitting import RESTRICTED, fit
from tests.support.cluster.images import SHELL_IMAGE
from tests.support.cluster.submitted import UNTIL_RELEASED
from tests.support.commands import Started
from tests.support.environments import environment
from tests.support.jobs import role

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks]

LAUNCH = 'set -e\necho launching\ntorchrun --nproc-per-node 1 hangs.py "$1"\necho done\n'
AT_ONCE = 6


@pytest.fixture(scope="module")
def hanging(drawbar_cluster, submit, tmp_path_factory):
    """`hanging(case)` submits a job that goes wrong in that way."""
    folder = tmp_path_factory.mktemp("code")
    folder.chmod(0o755)
    shutil.copy(hangs.__file__, folder)
    (folder / "launch.sh").write_text(LAUNCH)
    options = {"environment": environment("torch"), "folder": folder, "restricted": True}

    def start(case, launcher="python hangs.py", workers=1, **worker_pod):
        command = [*launcher.split(), case]
        worker = role(workers, "Never", command=command, pod=worker_pod)
        job = pytorch(role(1, "Never", command=command), worker, name="train")
        return submit(
            partial(fit, drawbar_cluster, manifest=job, spread=True, **options), RESTRICTED
        )

    return start


@pytest.fixture(scope="module")
def jobs(submit, hanging):
    held = {"name": "held", "image": SHELL_IMAGE, "command": ["sh", "-c", UNTIL_RELEASED]}
    return {
        "lock": hanging("lock"),
        "cut": hanging("lock", initContainers=[held]),
        "no python": submit(pytorch(shell(FOREVER), shell(FOREVER))),
    }


@pytest.fixture
def command(drawbar_cluster, tmp_path):
    def run(job, *words, status=0):
        with Started(tmp_path, drawbar_cluster.kubeconfig, *words, "-n", job.namespace) as started:
            started.finish(status)
            return started.stdout + started.stderr

    return run


def named(job, case):
    reason, pattern = hangs.expected(case)

    def is_named():
        found = job.findings()
        assert re.search(pattern, found.get(reason, {}).get("message", "")), (case, job.status())
        return found[reason]

    return job.until(is_named)


@pytest.mark.long
def test_a_cut_network_is_named_from_the_side_that_cannot_reach_the_lead(jobs):
    job = jobs["cut"]
    job.wait_for_container("master-0")
    job.wait_for_container("worker-0", "held")
    lead = job.until(lambda: job.pods()["master-0"]["status"]["podIP"])
    job.cluster.lose_packets(job.namespace, "train-worker-0", "held", to=lead)
    job.release("worker-0", "held")
    finding = job.wait_for_finding(
        "RendezvousStuck", "resolves, but its port 23456 does not answer"
    )
    print(finding["message"])
    assert finding["pods"] == ["train-worker-0"]
    job.kubectl("delete", job.resource)


def test_a_hang_is_named_everywhere_and_ended_by_its_time_out(jobs, command):
    job = jobs["lock"]
    finding = named(job, "lock")
    assert finding["pods"] == ["train-worker-0"]
    assert "RankStuck" in job.kubectl("get", job.resource).stdout
    assert "RankStuck" in command(job, "list")
    why = command(job, "why", "train")
    assert re.match(r"PyTorchJob train is Running, but stuck for \w+: RankStuck\n", why)
    assert "Note:" not in why
    print(why, command(job, "stacks", "train"))

    assert re.match(
        r"Rank 1 .*\n  \S*hangs.py:\d+ in load_batch\n", command(job, "stacks", "train")
    )
    guilty, waiting = json.loads(command(job, "stacks", "train", "-o", "json"))["groups"]
    assert (guilty["ranks"], guilty["frames"][0]["function"]) == ([1], "load_batch")
    assert (waiting["ranks"], waiting["waits"]) == ([0], True)

    job.kubectl("annotate", job.resource, "drawbar/hang-timeout=5s")
    (failure,) = job.wait_for("Failed")["failures"]
    assert (failure["reason"], failure["pod"]) == ("RankStuck", "train-worker-0")
    assert finding["message"] in failure["message"]
    job.delete()


def test_an_image_with_no_python_runs_and_is_told_how_to_get_the_monitor(jobs, command):
    job = jobs["no python"]
    job.wait_for("Running")
    job.until(lambda: "It needs Python 3.8" in command(job, "why", job.name))
    assert "It needs Python 3.8" in command(job, "stacks", job.name, status=2)
    assert not job.findings()
    assert job.logs("worker-0") == "training\n"
    job.delete()


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["python hangs.py", "sh launch.sh"])
@pytest.mark.parametrize("first", range(0, len(hangs.CASES), AT_ONCE))
def test_every_kind_of_hang_is_named(hanging, first, launcher):
    cases = list(itertools.islice(hangs.CASES, first, first + AT_ONCE))
    if launcher.startswith("python"):  # its container ends with the rank, so the peers fail at once
        cases = [case for case in cases if case != "exited"]
    started = {case: hanging(case, launcher, 2 if case == "chain" else 1) for case in cases}
    try:
        for case, job in started.items():
            print(case, named(job, case)["message"])
            job.kubectl("delete", job.resource)
    finally:
        for job in started.values():
            job.kubectl("delete", job.resource, "--ignore-not-found")
