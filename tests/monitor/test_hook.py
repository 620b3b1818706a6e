"""The hook in real Python processes: what it sees, and that the program cannot tell."""

import os
import selectors
import socket
import subprocess
import sys
import time

import pytest

from drawbar.monitor.ranks import Ranks
from tests.support.environments import environment
from tests.support.tools import conda_env

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the monitor needs Linux")

# Returns once the hook has connected, or at once where there is none.
SETTLE = """
import os, sys, time
def settle():
    while os.environ.get("DRAWBAR_MONITOR_SOCKET") and not os.path.exists("heard"):
        time.sleep(0.02)
"""


class Pod:
    """Plays the agent."""

    def __init__(self, config_map, folder):
        self.folder = folder
        name = f"drawbar-test-{os.urandom(8).hex()}"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"\0{name}")
        self.listener.listen(1024)
        self.hooked = {
            "PYTHONPATH": f"{config_map}/monitor.zip/hook",
            "DRAWBAR_MONITOR_SOCKET": name,
        }
        self.processes = []
        self.selector = selectors.DefaultSelector()
        self.ranks = Ranks(self.selector, self.listener)

    def replace_agent(self):
        for key in list(self.selector.get_map().values()):
            self.selector.unregister(key.fileobj)
            if key.fileobj is not self.listener:
                key.fileobj.close()
        self.ranks = Ranks(self.selector, self.listener)

    def start(self, script, python=(sys.executable,), hooked=True):
        (self.folder / "train.py").write_text(SETTLE + script)
        env = {
            "PATH": os.defpath,
            "PYTHONDONTWRITEBYTECODE": "1",
            **(self.hooked if hooked else {}),
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*python, "train.py"]
        self.processes.append(
            subprocess.Popen(command, cwd=self.folder, env=env, text=True, **pipes)
        )
        return self.processes[-1]

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline
            for key, _ in self.selector.select(0.02):
                key.data()
            if self.ranks.sample()["ranks"]:
                (self.folder / "heard").touch()
        return result

    def run(self, script, **options):
        (self.folder / "heard").unlink(missing_ok=True)
        process = self.start(script, **options)
        self.until(lambda: process.poll() is not None)
        return (process.returncode, *process.communicate())

    def rank(self, condition):
        """The details of the only rank, once they meet the condition."""

        def described():
            self.ranks.ask()
            return [rank for rank in self.ranks.details()["ranks"] if condition(rank)]

        (rank,) = self.until(described)
        return rank

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.replace_agent()
        self.listener.close()
        self.selector.close()


@pytest.fixture
def pod(config_map, tmp_path):
    made = Pod(config_map, tmp_path)
    yield made
    made.close()


UNDISTURBED = """
import multiprocessing, signal, socket, threading
modules = set(sys.modules)
settle()
print(sys.path, set(sys.modules) - modules, threading.active_count(), sys.flags)
print(sys.excepthook is sys.__excepthook__, signal.pthread_sigmask(signal.SIG_BLOCK, []))

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)  # any other thread that took it would end the process
print(signal.sigwait([signal.SIGTERM]), flush=True)

for _ in range(20):
    if not (child := os.fork()):
        os._exit(len(os.listdir("/proc/self/task")))
    print(os.waitpid(child, 0)[1], end=" ", flush=True)

os.closerange(3, 100)
pairs = [socket.socketpair() for _ in range(3)]
time.sleep(1.2)
for one, other in pairs:
    one.send(b"a"), other.send(b"b")
    print(other.recv(99), one.recv(99))
    one.close(), other.close()
sys.exit(3)
"""


# The hook is made to lose the GIL as often as it can, also in the middle of a look.
FREES_ON_RETURN = """
class File:
    def __del__(self):
        unflushed.clear()
def save():
    file = File()
    unflushed.append(1)
    for _ in range(300): pass
def train(depth):
    if depth:
        return train(depth - 1)
    late, end = 0, time.monotonic() + 1
    while time.monotonic() < end:
        save()
        late += len(unflushed)
    return late
unflushed = []
settle()
sys.setswitchinterval(1e-6)
print(train(900))
"""


def check_undisturbed(pod, python):
    for name in ("json", "stacks", "observer"):
        (pod.folder / f"{name}.py").write_text("print('imported by mistake')")
    plain = pod.run(UNDISTURBED, python=python, hooked=False)
    assert plain[::2] == (3, "")
    assert pod.run(UNDISTURBED, python=python) == plain
    assert pod.run(FREES_ON_RETURN, python=python) == (0, "0\n", "")


@pytest.mark.slow
def test_the_program_cannot_tell(pod):
    check_undisturbed(pod, [sys.executable])


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.8", "3.15"])
def test_the_program_cannot_tell_in_other_pythons(pod, version):
    """From 3.12 on, a fork warns if the process has another thread."""
    python = conda_env(f"python{version}", [f"python={version}"]) / "bin/python"
    check_undisturbed(pod, [python, "-W", "always"])


@pytest.mark.parametrize("flag", ["-I", "-S", "-E"])
def test_a_python_that_ignores_its_environment_runs_without_the_hook(pod, flag):
    script = "print(len(os.listdir('/proc/self/task')))"
    assert pod.run(script, python=[sys.executable, flag]) == (0, "1\n", "")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the module has changed")
def test_a_subinterpreter_gets_no_thread_that_would_keep_it_from_ending(pod):
    script = "import _xxsubinterpreters as sub; sub.destroy(sub.create(isolated=False))"
    assert pod.run(script) == (0, "", "")


def test_a_short_process_does_not_connect(pod):
    script = "time.monotonic = lambda: 0  # however slow the machine\nprint('done')"
    process = pod.start(script)
    assert process.communicate() == ("done\n", "")
    assert pod.ranks.uncaught() == pod.ranks.sample()["ranks"] == []


def test_the_program_runs_when_nobody_listens(pod):
    pod.hooked["DRAWBAR_MONITOR_SOCKET"] = "nobody"
    assert pod.run("time.sleep(0.7); raise SystemExit(4)") == (4, "", "")


def test_an_uncaught_exception_is_seen_whatever_the_programs_excepthook_does(pod):
    script = """
sys.excepthook = lambda *_: print("mine")
def parse(secret):
    os.environ["label"]
parse("hunter2")
"""
    assert pod.run(script) == (1, "mine\n", "")
    assert pod.ranks.uncaught() == [
        {"error": "KeyError: 'label'", "rank": None, "frame": ["train.py", 9, "parse", True]}
    ]


@pytest.mark.parametrize("script", ["sys.exit(1)", "try: 1 / 0\nexcept Exception: sys.exit(1)"])
def test_an_exit_is_no_exception(pod, script):
    assert pod.run(script)[0] == 1
    assert pod.ranks.uncaught() == []


def test_an_exception_that_the_command_survived_is_not_its_cause(pod):
    pod.run("import apex")
    pod.until(lambda: pod.ranks.uncaught())
    pod.run("raise ValueError('second')")
    assert [each["error"] for each in pod.ranks.uncaught()] == ["ValueError: second"]


@pytest.mark.slow
def test_a_held_gil_is_seen_without_cutting_its_call_short(pod):
    process = pod.start("import ctypes; settle(); ctypes.PyDLL(None).sleep(600)")
    rank = pod.rank(lambda rank: rank["state"] == "gil" and rank["stack"])
    assert rank["stack"] == [("train.py", 6, "<module>", True)]
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)


@pytest.mark.slow
def test_a_slow_module_of_the_users_own_is_an_import(pod):
    (pod.folder / "models.py").write_text("import sys\nsys.stdin.read()")
    pod.start("import models")
    rank = pod.rank(lambda rank: rank["stack"][:1] == [["models.py", 2, "<module>", True]])
    assert rank["activity"] == "importing"


def test_the_hook_finds_the_next_agent_and_reads_no_values(pod):
    pod.start("def wait(secret): sys.stdin.read()\nwait('hunter2')")
    pod.rank(lambda rank: rank["stack"])
    pod.replace_agent()
    rank = pod.rank(lambda rank: rank["state"] == "blocked")
    assert rank["stack"] == [["train.py", 6, "wait", True], ["train.py", 7, "<module>", True]]
    assert "hunter2" not in repr(rank)


# Stands for releases and builds of PyTorch that are not installed here.
FAKE_TORCH = """
import json, types
def module(name, **fields):
    sys.modules[name] = types.SimpleNamespace(**fields)
class Group:
    rank, size = (lambda _: 5), (lambda _: 8)
    def _get_sequence_number_for_group(self): return 9
group = Group()
world = types.SimpleNamespace(default_pg=group, pg_names={group: "0"})
module("torch.distributed.distributed_c10d", _world=world)
def entry(number, retired, tensors):
    return {"collective_seq_id": number, "input_dtypes": ["Half"] * tensors, "is_p2p": False,
            "input_sizes": [[2, 3]] * tensors, "process_group": ["0", "default_pg"],
            "profiling_name": "nccl:all_reduce", "retired": retired}
def nccl(with_entries, only_active, tensors=1):
    status = {"last_completed_collective": "7", "last_enqueued_collective": "9"}
    entries = [entry(number, number < 8, tensors) for number in (7, 8, 9)] * with_entries
    return json.dumps({"entries": entries, "pg_status": {"0": status}}, separators=",:").encode()
def after_coalesced(with_entries, only_active):
    # The last to finish was a receive, and those are numbered apart.
    status = {"last_completed_collective": "40", "last_enqueued_collective": "8"}
    sent = {**entry(7, False, 1), "is_p2p": True, "p2p_seq_id": 40, "profiling_name": "nccl:send"}
    whole = {**sent, "profiling_name": "nccl:coalesced", "retired": True}
    entries = [sent, whole, entry(8, False, 1)] * with_entries
    return json.dumps({"entries": entries, "pg_status": {"0": status}}, separators=",:").encode()
"""
EIGHTH = {"group": "0", "operation": "all_reduce", "number": 8, "finished": False}


@pytest.mark.parametrize(
    ("dump", "unfinished"),
    [
        ("nccl", [{**EIGHTH, "inputs": "Half[2, 3]"}]),
        ("lambda *flags: nccl(*flags, 1000)", [{**EIGHTH, "inputs": ""}]),
        ("after_coalesced", [{**EIGHTH, "inputs": "Half[2, 3]"}]),
        ("lambda: 'another signature'", []),
        ("lambda *flags: b'another format'", []),
    ],
)
def test_each_of_pytorchs_private_calls_is_optional(pod, dump, unfinished):
    recorder = f"module('torch._C._distributed_c10d', _dump_nccl_trace_json={dump})"
    pod.start(f"{FAKE_TORCH}{recorder}\nsys.stdin.read()")
    rank = pod.rank(lambda rank: rank["rank"] == 5 and (rank["operations"] or not unfinished))
    assert [each for each in rank["operations"] if not each["finished"]] == unfinished
    assert (rank["counts"], rank["waits"]) == ({"0": 9}, bool(unfinished))


@pytest.mark.long
@pytest.mark.frameworks
def test_pytorch_forks_and_exits_cleanly_while_the_hook_asks_it(pod):
    script = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
settle()
for _ in range(30):
    for batch in torch.utils.data.DataLoader(range(4), num_workers=2):
        dist.all_reduce(batch)
dist.destroy_process_group()
"""
    python = [environment("torch") / "bin/python", "-W", "ignore"]
    assert [pod.run(script, python=python) for _ in range(3)] == [(0, "", "")] * 3
