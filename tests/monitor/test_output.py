"""`drawbar/log-dir` on real supervisors: the copy is whole, and never harms the job."""

import os
import signal
from pathlib import Path

from tests.monitor.test_reruns import SAY, Pod
from tests.support.monitor import children, link
from tests.support.waiting import eventually

FIRST = {"DRAWBAR_ATTEMPT": "0"}


def log(folder, attempt=0):
    return folder / f"attempt-{attempt}/master-0.log"


def start(pods, folder, script):
    return pods.start(["sh", "-c", script], to=link(log_folder=str(folder)), env=FIRST)


def finish(process, stdin=""):
    output = process.communicate(stdin, timeout=60)
    return (process.returncode, *output)


def test_both_streams_reach_the_log_and_the_file_to_the_last_byte(pods, tmp_path):
    folder, numbers = tmp_path / "A $(HOME) b", "".join(f"{n + 1}\n" for n in range(200_000))
    assert finish(start(pods, folder, "seq 200000; exit 3")) == (3, numbers, "")
    assert finish(start(pods, folder, "printf last >&2; kill -9 0")) == (-9, "", "last")
    first, _, second = log(folder).read_text().partition("\n--- started again at ")
    assert (first == numbers, second[20:]) == (True, " ---\nlast")


def test_a_restart_in_place_begins_the_next_file(pods, tmp_path):
    script = SAY + "read code; seq 30000; exit $code"
    pod = Pod(pods, script, log_folder=str(tmp_path))
    pod.order("start", 0).until(0, "running")
    pod.type(1)
    assert [pod.line() for _ in range(30001)][-1] == "30000"
    pod.until(0, "exited")
    pod.order("stop", 1).until(1, "stopped")
    pod.order("start", 1).until(1, "running")
    assert finish(pod.process, "0\n")[0] == 0
    numbers = "".join(f"{n + 1}\n" for n in range(30000))
    assert log(tmp_path, 0).read_text() == f"attempt 0\n{numbers}"
    assert log(tmp_path, 1).read_text().replace("--- drawbar: attempt 1 ---\n", "") == (
        f"attempt 1\n{numbers}"
    )


def test_what_a_program_prints_as_it_is_stopped_is_kept(pods, tmp_path):
    process = start(pods, tmp_path, "trap 'echo saved; exit 0' TERM; echo up; read line")
    assert process.stdout.readline() == "up\n"
    os.killpg(process.pid, signal.SIGTERM)
    assert process.stdout.readline() == "saved\n"
    assert (process.wait(60), log(tmp_path).read_text()) == (0, "up\nsaved\n")


def test_a_full_or_unwritable_volume_costs_only_the_file(pods, tmp_path):
    log(tmp_path).parent.mkdir()
    log(tmp_path).symlink_to("/dev/full")
    for folder, why in ((tmp_path, "ENOSPC"), (pods.message, "ENOTDIR")):
        code, output, errors = finish(start(pods, folder, "echo a; sleep 0.1; echo b"))
        assert (code, output) == (0, "a\nb\n")
        assert errors == (
            f"drawbar: cannot write to {log(folder)} ({why}); the job goes on without it\n"
        )


def test_a_copier_that_is_killed_is_replaced(pods, tmp_path):
    process = start(pods, tmp_path, "echo before; read line; echo after")
    eventually(lambda: log(tmp_path).exists() and log(tmp_path).read_text())
    names = {Path(f"/proc/{pid}/comm").read_text(): pid for pid in children(process.pid)}
    os.kill(names["drawbar-output\n"], signal.SIGKILL)
    eventually(lambda: "started again" in log(tmp_path).read_text())
    assert finish(process, "\n") == (0, "before\nafter\n", "")
    assert log(tmp_path).read_text().endswith("after\n")
