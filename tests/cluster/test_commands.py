"""A researcher's day on the real cluster: a script from `run` to `submit`, and its output."""

import contextlib
import json
import re

import pytest

from drawbar.client.connection import connect
from drawbar.client.jobs import find_job
from drawbar.client.logs.merging import Selection, follow_logs
from tests.local.project import said
from tests.support.cluster.images import (
    IMAGE_PATH,
    NON_ROOT_USER,
    Image,
    python_layer,
    shell_layer,
)
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job, shell_role
from tests.support.commands import Started, write_files
from tests.support.environments import environment
from tests.support.jobs import manifest

pytestmark = pytest.mark.cluster

ARGUMENTS = ["--log", "two  words", "$(RANK)", "$$", "${local_rank}", "", "--", "é'\""]
ODD_NAME = "data/..a b: é$(RANK).bin"
PROJECT = {
    "train.py": f"""\
import json, os, pathlib, subprocess, sys
import torch, torch.distributed as dist
from lib.model import START

dist.init_process_group("gloo")
total = torch.tensor([START + dist.get_rank()])
dist.all_reduce(total)
for path in ("checkpoint.pt", "data/cache.pt"):
    torch.save(total, path + os.environ["RANK"])
blob = pathlib.Path({ODD_NAME!r}).read_bytes()
tool = subprocess.check_output(["./bin/tool"], text=True)
print(json.dumps([total.item(), sys.argv[1:], blob.hex(), tool, os.environ["NOTE"]]))
print("secret", os.path.exists(".env"))
print("shm", os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize >> 20)
dist.destroy_process_group()
""",
    "lib/model.py": "START = 10\n",
    "bin/tool": "#!/bin/sh\necho ran\n",
    ODD_NAME: b"\x00\xff\r\n",
    ".env": "TOKEN=1\n",
    ".gitignore": "*.pt?\n.*.out\n.*.err\n",
}
COUNT = 'i=0; while [ $i -lt {0} ]; do i=$((i+1)); echo "$RUN $i"; sleep {1}; done'


def expected(runs, count):
    return [f"{run} {number + 1}" for run in runs for number in range(count)]


def claim_for(cluster, namespace, name, folder):
    size = {"storage": "1Gi"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    claim = {"namespace": namespace, "name": name}
    volume = {**shared, "hostPath": {"path": str(folder)}, "capacity": size, "claimRef": claim}
    cluster.create(
        "/api/v1/persistentvolumes", {"metadata": {"name": f"{namespace}-{name}"}, "spec": volume}
    )
    body = {"metadata": claim, "spec": {**shared, "resources": {"requests": size}}}
    cluster.create(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", body)


@pytest.mark.frameworks
def test_one_script_goes_from_run_to_submit(drawbar_cluster, cluster_namespace, tmp_path):
    cluster, torch = drawbar_cluster, environment("torch")
    write_files(tmp_path, PROJECT)
    (tmp_path / "bin/tool").chmod(0o755)
    job = ["train.py", "--code", ".", "--nodes", 2, "--env", "NOTE=$(RANK) $$"]
    result = [21, ARGUMENTS, "00ff0d0a", "ran\n", "$(RANK) $$"]

    def start(*args):
        return Started(tmp_path, cluster.kubeconfig, *args)

    with start("run", *job, "--python", torch, "--", *ARGUMENTS) as here:
        # A gigabyte of PyTorch reaches the pods faster through a claim than in an image.
        variables = {"PATH": f"{torch}/bin:{IMAGE_PATH}", "OMP_NUM_THREADS": "1"}
        layers = [shell_layer(), python_layer()]
        image = cluster.load_image(Image("localhost/torch:1", layers, env=variables))
        claim_for(cluster, cluster_namespace, "torch", torch)
        here.finish()
    there = ["--image", image, "--volume", f"torch:{torch}:ro", "-n", cluster_namespace]
    with start("submit", *job, *there, "--follow", "--", *ARGUMENTS) as followed:
        followed.finish()

    for command in (here, followed):
        for replica in ("worker-0", "worker-1"):
            (line,) = (line for line in said(command.stdout, replica) if line.startswith("[21"))
            assert json.loads(line) == result
        assert command.stdout.splitlines()[-1].startswith("PyTorchJob train Succeeded")
    assert "likely secrets: .env" in followed.stderr
    assert "secret False" in said(followed.stdout, "worker-0")
    assert int(re.search(r"shm (\d+)", followed.stdout)[1]) > 64

    with start("delete", "train", "-n", cluster_namespace) as deleting:
        deleting.finish()
    selector = "--selector=drawbar/code"
    cluster.kubectl("-n", cluster_namespace, "wait", "--for=delete", "configmaps", selector)


def test_follow_gives_each_line_once_through_a_restart_and_fails_with_the_job(
    drawbar_cluster, cluster_namespace, tmp_path
):
    """The image's user is not root, and may still write beside the code."""
    image = Image("localhost/non-root:1", [shell_layer()], user=str(NON_ROOT_USER))
    script = f"set -e; RUN=$DRAWBAR_ATTEMPT; touch new; {COUNT.format(20, 0.1)}; echo >> go.sh"
    write_files(tmp_path, {"go.sh": script})
    flags = ["--image", drawbar_cluster.load_image(image), "--retries", 1, "-n", cluster_namespace]
    with Started(tmp_path, drawbar_cluster.kubeconfig, "submit", "go.sh", "-f", *flags) as command:
        command.finish(1)
    lines = said(command.stdout, "worker-0")
    assert [line for line in lines if "go.sh" not in line] == expected("01", 20)
    assert "were sent to /code are read-only" in command.stdout
    assert "again, as attempt 1" in command.stderr
    assert "PyTorchJob go Failed" in command.stdout.splitlines()[-1]


async def test_streamed_and_polled_replicas_lose_nothing_to_a_restart_in_place(submit):
    script = (
        "RUN=first; [ -e /state/ran ] && RUN=second; touch /state/ran; "
        f"{COUNT.format(30, 0.1)}; [ $RUN = second ]"
    )
    state = {"volumes": [{"name": "state", "emptyDir": {}}]}
    mounts = [{"name": "state", "mountPath": "/state"}]
    workers = shell_role(script, 3, "OnFailure", pod=state, volumeMounts=mounts)
    job = submit(manifest("PyTorchJob", Worker=workers, settings={"restart": "replica"}))
    async with connect(job.cluster.kubeconfig, None, job.namespace) as connection:
        found = await find_job(connection, job.name)
        outputs = follow_logs(connection, found, Selection(), max_streams=1)
        async with contextlib.aclosing(outputs):
            batches = [output async for output in outputs]
    lines = [line for output in batches for line in output.lines]
    assert any("read in turn" in note for output in batches for note in output.notes)
    whole = expected(["first", "second"], 30)
    for replica in ("worker-0", "worker-1", "worker-2"):
        assert [line.text for line in lines if line.replica == replica] == whole


def test_logs_merges_by_time_and_a_tail_is_followed_from_where_it_ends(submit, drawbar, tmp_path):
    master = f"echo one; {UNTIL_RELEASED}; printf 'three\\n1%%\\r100%%\\n\\033[2Jlast'"
    job = submit(shell_job(master, f"echo zero; echo two >&2; sleep 1; echo end; {UNTIL_RELEASED}"))
    scope = ["--kubeconfig", job.cluster.kubeconfig, "-n", job.namespace]
    job.until(lambda: "end" in job.logs("worker-0"))
    with Started(tmp_path, "", "logs", "job", "-f", "--tail", 1, *scope) as following:
        following.wait_for("end")
        job.release("master-0")
        job.release("worker-0")
        following.finish()
    assert said(following.stdout, "master-0") == ["one", "three", "100%", "last"]
    assert said(following.stdout, "worker-0") == ["end"]

    merged = re.findall(r"\| (.*)", drawbar("logs", "job", *scope).stdout)
    assert (merged[0], merged[3:]) == ("one", ["end", "three", "100%", "last"])
    chosen = drawbar("logs", "job", "-r", "master", "--tail", 1, *scope).stdout
    assert chosen == "master-0 | last\n"
