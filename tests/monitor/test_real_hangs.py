"""Real frameworks hang under real supervisors, and the lead's report is diagnosed."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from drawbar.findings.hangs import Replica, diagnose
from drawbar.model.monitor import decode_report
from tests.monitor import programs
from tests.support import hangs
from tests.support.environments import environment
from tests.support.monitor import ask, link, unused_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.frameworks


class Job:
    """A supervisor for each replica, which is named with its command and its variables."""

    def __init__(self, pods, framework, replicas):
        sizes = {name.rpartition("-")[0]: int(name.rpartition("-")[2]) + 1 for name in replicas}
        shared = {"lead": next(iter(replicas)), "replicas": sizes, "star_port": unused_port()}
        self.links = {name: link(name, **shared) for name in replicas}
        self.replicas = {name: Replica(f"train-{name}") for name in replicas}
        path = {"PATH": f"{environment(framework)}/bin:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
        self.log = pods.scratch / f"{shared['star_port']}.log"
        with self.log.open("a") as log:
            self.processes = [
                pods.start(run, to=self.links[name], env={**path, **env}, stdout=log, stderr=log)
                for name, (run, env) in replicas.items()
            ]
        self._pods = pods

    def diagnoses(self):
        if any(process.poll() for process in self.processes):
            pytest.fail(self.log.read_text())
        answer = ask(next(iter(self.links.values())).control_port, "watch")
        return diagnose(decode_report(answer["report"]), self.replicas) if answer else []

    def check(self, reason, pattern):
        (found,) = eventually(self.diagnoses, timeout=240, interval=0.5)
        print(found.message, file=sys.stderr)
        assert found.reason.name == reason, found.message
        assert re.search(pattern, found.message), found.message
        for process in self.processes:
            self._pods.kill(process)
        return found


def ranks(command, count):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused_port())}
    return {
        f"worker-{rank}": (command, {**meeting, "RANK": str(rank), "WORLD_SIZE": str(count)})
        for rank in range(count)
    }


def pytorch(pods, case):
    shutil.copy(hangs.__file__, pods.scratch)
    command = ["python", "hangs.py", case]
    if case == "exited":
        command = ["sh", "-c", "python hangs.py exited; sleep 600"]
    return Job(pods, "torch", ranks(command, 3 if case == "chain" else 2))


@pytest.mark.long
@pytest.mark.parametrize(
    "cases",
    [
        "lock loop heartbeat read",
        "gil stopped loader raised",
        "left exited chain everyone",
        "operation size absent",
        "world name slow",
    ],
)
def test_each_kind_of_hang_is_named(pods, cases):
    jobs = {case: pytorch(pods, case) for case in cases.split()}
    for case, job in jobs.items():
        found = job.check(*hangs.expected(case))
        assert found.pods[:1] == (() if case in ("everyone", "world") else ("train-worker-1",))


@pytest.mark.long
def test_ranks_are_told_from_their_launchers(pods):
    shutil.copy(hangs.__file__, pods.scratch)
    torchrun = "torchrun --master-addr 127.0.0.1 --master-port {} --nnodes {} --node-rank 0"
    script = f"{torchrun.format(unused_port(), 1)} --nproc-per-node 2 hangs.py lock; exit $?"
    behind_shell = Job(pods, "torch", {"worker-0": (["sh", "-c", script], {})})
    alone = f"{torchrun.format(unused_port(), 2)} hangs.py lock".split()
    too_many_nodes = Job(pods, "torch", {"worker-0": (alone, {})})
    (pods.scratch / "spawn.py").write_text(
        "import os, time, torch, torch.distributed as dist\n"
        "def train(rank):\n"
        "    dist.init_process_group('gloo', rank=rank, world_size=2)\n"
        "    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))\n"
        "    for step in range(99):\n"
        "        time.sleep(3600 if (rank, step) == (1, 20) else 0.1)\n"
        "        model(torch.ones(2)).backward()\n"
        "if __name__ == '__main__':\n"
        "    torch.multiprocessing.spawn(train, nprocs=2)\n"
    )
    spawned = Job(pods, "torch", ranks(["python", "spawn.py"], 1))
    behind_shell.check(*hangs.expected("lock"))
    spawned.check("RankStuck", r"Rank 0 waits in all_reduce #\d+ for rank 1 .* spawn.py:6 in train")
    too_many_nodes.check("RendezvousStuck", "waits in torchrun's rendezvous.*launcher expects more")


def write(pods, text):
    Path(pods.scratch / "train.py").write_text(text)
    return ["python", "train.py"]


_AT_THE_PAUSE = r"train-worker-1,? (which )?is at train.py:7 in pause"


@pytest.mark.long
def test_jax_is_judged_by_its_stacks(pods):
    job = Job(pods, "jax", ranks(write(pods, programs.JAX), 3))
    assert job.check("RankStuck", r"rank 1 \(train-worker-1\),? (which )?is at train.py:7").ranks


@pytest.mark.long
def test_tensorflow_is_judged_by_its_stacks(pods):
    cluster = {"worker": [f"127.0.0.1:{unused_port()}" for _ in range(2)]}
    command, replicas = write(pods, programs.TENSORFLOW), {}
    for index in range(2):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        replicas[f"worker-{index}"] = (command, {"TF_CONFIG": json.dumps(config)})
    assert Job(pods, "tensorflow", replicas).check("RankStuck", _AT_THE_PAUSE).pods


def mxnet(pods, expected_workers):
    shared = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": str(unused_port()),
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": str(expected_workers),
    }
    command = write(pods, programs.MXNET)
    names = ("scheduler-0", "server-0", "worker-0", "worker-1")
    replicas = {n: (command, {**shared, "DMLC_ROLE": n[:-2], "WORKER": n[-1]}) for n in names}
    return Job(pods, "mxnet", replicas)


@pytest.mark.long
def test_mxnet_is_judged_by_its_stacks_and_its_servers_are_not_blamed(pods):
    stuck, too_few = mxnet(pods, 2), mxnet(pods, 3)
    assert stuck.check("RankStuck", _AT_THE_PAUSE).pods == ("train-worker-1",)
    too_few.check("RendezvousStuck", r"worker-1 wait in kvstore.create at train.py:10\b.*answers")
