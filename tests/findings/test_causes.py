"""Which error in a log ended the program, and that an excerpt keeps it."""

import random

import pytest

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs import excerpt, final_exception, read_cause
from tests.findings.logs import (
    DIRECT,
    HANDLING,
    LIB,
    LOST,
    MAIN,
    RULE,
    STEP,
    TORCH,
    abort,
    accelerate,
    caught,
    deepspeed,
    mixed,
    mpirun,
    prefixed,
    ranked,
    steps,
    torchrun,
    traceback,
)

KEY, OOM = "KeyError: 'label'", "torch.OutOfMemoryError: CUDA out of memory."
OWN, AT = "ReplicaFailed", "/app/fit.py:41 in step"
ITEM = ("/app/data.py", 7, "__getitem__")
WATCHDOG = "[Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)"
BAR = "".join(f"\r {n}%|██   | {n}/100 [00:01<00:09, 9.10it/s]" for n in range(60))
WANDB = prefixed("wandb: ", "Run summary:\n  train/loss 0.3\n  epoch 2\nSynced 4 files\n" * 5)
USAGE = "usage: fit.py [-h] [--lr LR]\n              [--out OUT]\n"
WORKER_DIED = "RuntimeError: DataLoader worker (pid(s) 80) exited unexpectedly"

# The log, then its reason, a part of its error, the rank, and the place in the user's code.
CASES = {
    "plain": (traceback(KEY), OWN, KEY, None, AT),
    "no header": (traceback(KEY).partition("\n")[2], OWN, KEY, None, AT),
    "own class": (traceback("Diverged: at once", MAIN, STEP), OWN, "Diverged: at once", None, AT),
    "colours": (traceback(f"\x1b[1;35m{KEY}\x1b[0m"), OWN, KEY, None, AT),
    "timestamps": (prefixed("2026-01-05T10:00:00.123Z ", traceback(KEY)), OWN, KEY, None, AT),
    "a logger's prefix": (prefixed("ERROR [core.py:7] ", traceback(KEY)), OWN, KEY, None, AT),
    "after a bar": (BAR + ranked(3, KEY) + BAR[-45:], OWN, KEY, 3, AT),
    "a logger flushes": (traceback(KEY) + WANDB, OWN, KEY, None, AT),
    "syntax": (
        '  File "/app/fit.py", line 3\n    def f(:\n          ^\nSyntaxError: invalid syntax\n',
        *(OWN, "SyntaxError", None, "/app/fit.py:3"),
    ),
    "rich": (
        "╭── Traceback (most recent call last) ──╮\n│ /app/fit.py:90 in <module> │\n"
        f"│ ❱ 90 │ main() │\n│ /app/fit.py:41 in step │\n│ {LIB}/a.py:1 in f │\n╰──╯\n{KEY}\n",
        *(OWN, KEY, None, AT),
    ),
    "hydra": (
        f"Error executing job with overrides: []\n{traceback(KEY, STEP)}\n"
        "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
        *(OWN, KEY, None, AT),
    ),
    "group": (
        "  + Exception Group "
        + traceback("ExceptionGroup: two (2 sub-exceptions)", MAIN).replace("\n", "\n  | ")[:-4]
        + "  +-+------- 1 -------\n"
        + prefixed("    | ", traceback(KEY, STEP))
        + f"    +------- 2 -------\n{prefixed('    | ', traceback('OSError: no', ITEM))}",
        *(OWN, KEY, None, AT),
    ),
    "raised from": (caught(OOM) + DIRECT + traceback("Stop: no"), "GPUOutOfMemory", "no", None, AT),
    "a fallback fails": (
        caught("ModuleNotFoundError: No module named 'apex'") + HANDLING + traceback(KEY),
        *(OWN, KEY, None, AT),
    ),
    "clean-up loses its peers": (
        traceback(KEY, STEP) + HANDLING + traceback(LOST, MAIN),
        *(OWN, KEY, None, AT),
    ),
    "a later line says why": (
        traceback("OSError: Cannot load it.\n401 Client Error: Unauthorized for url: x"),
        *("AccessDenied", "Cannot load it", None, AT),
    ),
    "from a data loader": (
        traceback("KeyError: Caught KeyError in DataLoader worker process 0.")
        + f"Original {traceback(KEY, TORCH, ITEM)}",
        *(OWN, KEY, None, "/app/data.py:7 in __getitem__"),
    ),
    "loader killed": (traceback(WORKER_DIED), "DataLoaderKilled", "worker", None, AT),
    "loader's bus error": (
        "ERROR: Unexpected bus error in worker. This might be insufficient shared memory (shm).\n"
        + traceback(WORKER_DIED),
        *("SharedMemoryFull", "worker", None, AT),
    ),
    "a destructor fails too": (
        f"{traceback(KEY)}Exception ignored in: <function f>\n{caught('OSError: Broken pipe')}",
        *(OWN, KEY, None, AT),
    ),
    "logged, then exit": (
        caught(KEY) + "giving up\n",
        OWN,
        KEY,
        None,
        "/app/extras.py:12 in probe",
    ),
    "torchrun": (ranked(0, LOST) + ranked(5, KEY) + torchrun(5, local=1), OWN, KEY, 5, AT),
    "torchrun sees the peer first": (
        ranked(1, KEY) + ranked(0, LOST) + torchrun(0),
        OWN,
        KEY,
        1,
        AT,
    ),
    "ranks mixed": (mixed(ranked(0, LOST, MAIN), ranked(1, KEY)) + torchrun(1), OWN, KEY, 1, AT),
    "no prefixes": (traceback(KEY) + traceback(LOST) + torchrun(1), OWN, KEY, 1, AT),
    "no prefixes, mixed": (mixed(traceback(KEY), traceback(KEY)) + torchrun(1), OWN, KEY, 1, AT),
    "others train on": (traceback(KEY) + steps(30) + torchrun(1), OWN, KEY, 1, AT),
    "tee": (prefixed("[default1]:", traceback(KEY)) + torchrun(4, local=0), OWN, KEY, 5, AT),
    "recorded": (torchrun(2, recorded=traceback(KEY)), OWN, KEY, 2, AT),
    "second round": (
        ranked(0, OOM) + torchrun(0).partition("Traceback")[0] + ranked(1, KEY) + torchrun(1),
        *(OWN, KEY, 1, AT),
    ),
    "only a peer": (ranked(0, LOST) + torchrun(0), "PeerLost", "closed by peer", 0, AT),
    "killed": (ranked(0, LOST) + torchrun(1, -9), "ProcessKilled", "SIGKILL", 1, ""),
    "silent exit": (ranked(0, LOST) + torchrun(1, 3), OWN, "exited with code 3", 1, ""),
    "segfault": (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f (most recent call first):\n"
        f'  File "{LIB}/a.py", line 1 in f\n  File "/app/fit.py", line 41 in step\n'
        + torchrun(1, -11),
        *(OWN, "SIGSEGV", 1, AT),
    ),
    "watchdog": (abort(WATCHDOG) + torchrun(2, -6), "PeerTimeout", WATCHDOG, 2, ""),
    "abort": (abort("CUDA error: misaligned address"), OWN, "misaligned address", None, ""),
    "abort after an Xid": (
        "NVRM: Xid (PCI:0000:17:00): 79, pid=3\n" + abort("CUDA error: unknown error"),
        *("GPUFault", "unknown error", None, ""),
    ),
    "abort on the way out": (traceback(KEY) + abort("driver shutting down"), OWN, KEY, None, AT),
    "glog": ("F0105 10:00:00.1 7 op.cc:12] Check failed: n > 0\n", OWN, "n > 0", None, ""),
    "spawn": (
        traceback("torch.multiprocessing.spawn.ProcessRaisedException: ", MAIN)
        + f"\n-- Process 1 terminated with the following error:\n{traceback(KEY, TORCH, STEP)}",
        *(OWN, KEY, None, AT),
    ),
    "mpirun": (traceback(KEY) + traceback(LOST) + mpirun(3), OWN, KEY, 3, AT),
    "mpirun's tags": (prefixed("[1,2]<stderr>:", traceback(KEY)) + mpirun(2), OWN, KEY, 2, AT),
    "mpirun's signal": (
        f"{RULE}prterun noticed that process rank 1 with PID 9 on node a exited on\n"
        f"signal 9 (Killed).\n{RULE}",
        *("ProcessKilled", "SIGKILL", 1, ""),
    ),
    "mpirun's refusal": (
        f"{RULE}There are not enough slots available in the system to satisfy the 4\n"
        f"slots that were requested by the application:\n\n  python\n{RULE}",
        *(OWN, "4 slots that were requested", None, ""),
    ),
    "ssh": (
        "ssh: Could not resolve hostname fit-worker-9: Name or service not known\n"
        f"{RULE}ORTE was unable to reliably start one or more daemons.\nThis is caused by:\n{RULE}",
        *("NameNotResolved", "fit-worker-9", None, ""),
    ),
    "ssh on another port, under Open MPI 5": (
        "ssh: connect to host fit-worker-0.fit.ml.svc port 22: Connection refused\n"
        f"{RULE}A daemon failed to report back after being spawned. This could\n"
        + "be due to one of the many things that this text goes on about,\n" * 12
        + RULE,
        *("SSHFailed", "port 22", None, ""),
    ),
    "ssh with a key that is refused, under MPICH": (
        "me@fit-worker-1.fit.ml.svc: Permission denied (publickey).\n"
        "[mpiexec@fit-launcher] ui_cmd_cb (mpiexec/pmiserv_pmci.c:51): Launch proxy failed.\n",
        *("SSHFailed", "fit-worker-1", None, ""),
    ),
    "git over ssh": (
        "Host key verification failed.\nfatal: Could not read from remote repository.\n",
        *(OWN, "remote repository", None, ""),
    ),
    "intel mpi": (
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   RANK 1 PID 9 RUNNING AT a\n"
        "=   KILLED BY SIGNAL: 11 (Segmentation fault)\n",
        *(OWN, "SIGSEGV", 1, ""),
    ),
    "horovodrun": (
        prefixed("[1]<stderr>:", traceback(KEY))
        + traceback("RuntimeError: Horovod detected that one or more processes exited", TORCH),
        *(OWN, KEY, 1, AT),
    ),
    "accelerate": (traceback(KEY) + accelerate(), OWN, KEY, None, AT),
    "accelerate repeats the end": (
        f"{traceback(KEY)}RuntimeError: {traceback(KEY, TORCH)[30:]}{DIRECT}{accelerate()}",
        *(OWN, KEY, None, AT),
    ),
    "accelerate's child killed": (
        accelerate("died with <Signals.SIGKILL: 9>."),
        *("ProcessKilled", "SIGKILL", None, ""),
    ),
    "deepspeed over pdsh": (
        mixed(prefixed("alpha: ", traceback(LOST)), prefixed("beta: ", traceback(OOM)))
        + prefixed("beta: ", deepspeed(1)),
        *("GPUOutOfMemory", OOM, None, AT),
    ),
    "deepspeed's child killed": (deepspeed(-9), "ProcessKilled", "SIGKILL", None, ""),
    "ray": (prefixed("(Worker pid=7, ip=10.1.0.7) ", traceback(KEY)), OWN, KEY, None, AT),
    "argparse": (
        f"{USAGE}fit.py: error: --lr must be positive\n{torchrun(0, 2)}",
        *("BadArguments", "--lr must be", 0, ""),
    ),
    "shell": (
        "run.sh: line 4: tochrun: command not found\n",
        "CommandMissing",
        "tochrun",
        None,
        "",
    ),
    "shell's child killed": (
        "run.sh: line 4:    12 Killed                  python fit.py\n",
        *("ProcessKilled", "SIGKILL", None, ""),
    ),
}
HARMLESS = [
    "warning: No module named 'flash_attn'; using eager attention\n",
    "No module named 'apex'\n",
    "sh: 1: nvidia-smi: not found\n",
    "fit-worker-0:7:7 [0] NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.\n",
    "[W socket.cpp:464] [c10d] The client socket has failed to connect (Connection refused).\n",
    "[W socket.cpp:697] [c10d] The server socket failed to bind (Address already in use).\n",
    "CUDA out of memory at batch size 64, retrying with 32\n",
    "HTTP Error 429 thrown while requesting HEAD https://hub.invalid/x\nRetrying in 2s\n",
    "ERROR: pip's dependency resolver does not take into account all installed packages.\n",
    "E0000 00:00:1.2 7 cuda_dnn.cc:8310] Unable to register cuDNN factory\n",
    f"{LIB}/a.py:3: UserWarning: Permission denied: '/.cache'\n  warnings.warn(\n",
    "MeanSquaredError: 0.31\n",
    "loading the data\n",
    "\n",
    f"{BAR}\n",
    steps(3),
    caught("ModuleNotFoundError: No module named 'triton'") + "step 1\n",
    caught(OOM) + "step 2\n",
    caught(LOST) + "step 3\n",
    traceback("OSError: No space left on device", ("/app/fit.py", 5, "<module>")) + steps(3),
    f"Exception ignored in: <function Pool.__del__>\n{caught('OSError: Bad file descriptor')}",
    f"Exception in thread Thread-2:\n{caught('PermissionError: [Errno 13] Permission denied')}",
]


@pytest.mark.parametrize("name", CASES)
def test_the_error_that_ended_the_program(name):
    log, reason, error, rank, place = CASES[name]
    cause = read_cause(log)
    assert (cause.reason.name, cause.rank, cause.location) == (reason, rank, place)
    assert error in cause.error
    assert cause.is_certain


@pytest.mark.parametrize("name", CASES)
def test_harmless_lines_before_the_failure_change_neither_the_cause_nor_the_excerpts(name):
    chance, log = random.Random(name), CASES[name][0]
    for _ in range(12):
        longer = "".join(chance.choices(HARMLESS, k=chance.randint(1, 8))) + log
        assert read_cause(longer) == read_cause(log), longer
        short = excerpt(longer, 2048)
        assert len(short.encode()) <= 2048
        assert read_cause(short) == read_cause(log), short


@pytest.mark.parametrize("harmless", HARMLESS)
def test_an_error_that_the_program_survived_is_never_the_certain_cause(harmless):
    log = steps(200) + harmless + steps(5)
    cause = read_cause(log)
    assert cause is None or (not cause.is_certain and cause.reason.name == OWN)
    assert read_cause(excerpt(log, 2048)) == cause
    assert final_exception(log) == ""


def test_an_excerpt_has_the_users_frames_and_what_led_up_to_them():
    deep = ranked(1, KEY, MAIN, *[TORCH] * 40, STEP, *[TORCH] * 40)
    lines = excerpt(steps(5000) + deep + torchrun(1), 2048).splitlines()
    assert lines[-1] == f"[rank1]: {KEY}"
    assert "step 4999 loss 0.4999" in lines
    assert '[rank1]:   File "/app/fit.py", line 41, in step' in lines


def test_any_text_can_be_read_and_cut():
    chance = random.Random(0)
    rows = "".join(case[0] for case in CASES.values()).splitlines(keepends=True)
    for _ in range(150):
        at = chance.randrange(len(rows))
        some = [row[chance.choice([0, 0, 0, 3]) :] for row in rows[at : at + 80]]
        log = "".join(chance.sample(some, len(some)) if chance.random() < 0.5 else some)
        final_exception(log)
        assert len(excerpt(f"{log}\x00\ud800é", 500).encode()) <= 500


@pytest.mark.parametrize("name", ["plain", "a logger flushes", "torchrun", "accelerate", "hydra"])
def test_a_traceback_ends_the_output_of_a_program_that_exits_0(name):
    assert final_exception(CASES[name][0]) == KEY


@pytest.mark.parametrize(
    ("name", "reason"), [("run.py", Reason.PermissionDenied), ("notes.txt", Reason.CommandMissing)]
)
def test_a_file_that_the_shell_could_not_write_is_not_just_missing(name, reason):
    log = f"bash: line 1: {name}: Permission denied\n"
    log += "python3: can't open file '/srv/run.py': [Errno 2] No such file or directory\n"
    assert read_cause(log).reason is read_cause(excerpt("x\n" * 3000 + log, 2048)).reason is reason
