"""Builders for logs, in the layouts that Python and the launchers print."""

LIB = "/opt/venv/lib/python3.12/site-packages"
MAIN = ("/app/fit.py", 90, "<module>")
STEP = ("/app/fit.py", 41, "step")
TORCH = (f"{LIB}/torch/nn/modules/module.py", 1700, "_call_impl")
LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.1.0.7]:4410"
DIRECT = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
RULE = "-" * 74 + "\n"


def traceback(error, *frames):
    rows = [
        f'  File "{file}", line {line}, in {function}\n    call()\n    ^^^^^^\n'
        for file, line, function in frames or (MAIN, STEP, TORCH)
    ]
    return f"Traceback (most recent call last):\n{''.join(rows)}{error}\n"


def caught(error):
    return traceback(error, ("/app/extras.py", 12, "probe"), TORCH)


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def ranked(rank, error, *frames):
    return prefixed(f"[rank{rank}]: ", traceback(error, *frames))


def mixed(*texts):
    """The lines of several processes, taken in turn."""
    rows = [text.splitlines(keepends=True) for text in texts]
    return "".join(own[at] for at in range(max(map(len, rows))) for own in rows if at < len(own))


def steps(count):
    return "".join(f"step {n} loss 0.{n}\n" for n in range(count))


def torchrun(rank, code=1, local=None, recorded=""):
    local = rank if local is None else local
    api = "torch/distributed/elastic/multiprocessing/api.py:1002]"
    stack = [("/opt/venv/bin/torchrun", 8, "<module>"), *[(f"{LIB}/torch/run.py", 9, "run")] * 5]
    said = recorded.replace("\n", "\n  ") or "To enable traceback see: the elastic errors page"

    def entry(number, rank, local, code, said):
        return (
            f"[{number}]:\n  time      : 2026-01-05_10:00:00\n  host      : fit-worker-0\n"
            f"  rank      : {rank} (local_rank: {local})\n  exitcode  : {code} (pid: 71)\n"
            f"  error_file: <N/A>\n  traceback : {said}\n"
        )

    return (
        f"W0105 10:00:00.713000 7 {api} Sending process 70 closing signal SIGTERM\n"
        f"E0105 10:00:00.729000 7 {api} failed (exitcode: {code}) local_rank: {local} (pid: 71)\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", *stack)
        + f"{'=' * 60}\nfit.py FAILED\n{'-' * 60}\nFailures:\n"
        + entry(1, 99, 7, -15, "Signal 15 (SIGTERM) received by PID 70")
        + f"{'-' * 60}\nRoot Cause (first observed failure):\n"
        + entry(0, rank, local, code, said)
        + f"{'=' * 60}\n"
    )


def mpirun(rank):
    return (
        f"{RULE}Primary job  terminated normally, but 1 process returned\n"
        f"a non-zero exit code. Per user-direction, the job has been aborted.\n{RULE}{RULE}"
        "mpirun detected that one or more processes exited with non-zero status, thus causing\n"
        "the job to be terminated. The first process to do so was:\n\n"
        f"  Process name: [[4012,1],{rank}]\n  Exit code:    1\n{RULE}"
    )


def accelerate(ending="returned non-zero exit status 1."):
    stack = ("/opt/venv/bin/accelerate", 8, "<module>"), (f"{LIB}/accelerate/launch.py", 9, "run")
    return traceback(f"subprocess.CalledProcessError: Command '['fit.py']' {ending}", *stack)


def deepspeed(code):
    return (
        "[2026-01-05 10:00:01,100] [INFO] [launch.py:319:sigkill_handler] Killing subprocess 71\n"
        "[2026-01-05 10:00:01,200] [ERROR] [launch.py:325:sigkill_handler] ['python', 'fit.py'] "
        f"exits with return code = {code}\n"
    )


def abort(what):
    frames = "".join(f"frame #{n}: c10::run() + 0x9 (0x7f in libc10.so)\n" for n in range(30))
    return (
        f"terminate called after throwing an instance of 'c10::Error'\n  what():  {what}\n{frames}"
    )
