"""Real PyTorch under `drawbar run`: a hang is named, and a healthy job is left alone."""

import re
import shutil

import pytest

from drawbar.findings.catalogue import FROM_MONITOR
from tests.local.project import EXAMPLES, job, role
from tests.monitor import programs
from tests.support import hangs
from tests.support.environments import environment

pytestmark = pytest.mark.frameworks


def start(project, name, command, timeout="1s", workers=1, framework="torch"):
    shutil.copy(hangs.__file__, project.root)
    workers = role(command, workers) if workers else None
    manifest = job(command, workers, {"drawbar/hang-timeout": timeout})
    manifest["metadata"]["name"] = name
    path = project.write(manifest, name=f"{name}.yaml")
    return project.start(path, "--python", environment(framework))


def program(project, name, text):
    (project.root / f"{name}.py").write_text(text)
    return ["python", f"{name}.py"]


def check(project, process, reason, pattern):
    done = project.finish(process, status=1)
    output = " ".join((done.stdout + done.stderr).split())
    assert re.search(f"Cause: .*{pattern.removesuffix('$')}.* Failed after .*: {reason}", output)


def findings(done):
    names = "|".join(reason.name for reason in FROM_MONITOR)
    return re.findall(f"(?:{names}): .*", done.stdout + done.stderr)


@pytest.mark.long
def test_the_demo_names_its_deadlock_and_recovers(project):
    done = project.run(EXAMPLES / "pytorch/hang.yaml", "--python", environment("torch"))
    output = " ".join((done.stdout + done.stderr).split())
    lines = (EXAMPLES / "pytorch/hang.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if ".acquire()" in text)
    assert re.search(rf"for rank 1 .*hang\.py:{line} in load_batch", output)
    assert output.count("resumed after step 34") == 3


def test_a_hang_is_named_and_its_time_out_ends_the_run(project):
    check(project, start(project, "gil", ["python", "hangs.py", "gil"]), *hangs.expected("gil"))


@pytest.mark.long
def test_a_chain_of_waits_under_torchrun_behind_a_script(project):
    script = "torchrun --nproc-per-node 3 hangs.py chain; exit $?"
    check(project, start(project, "chain", script, workers=0), *hangs.expected("chain"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "call"),
    [
        (programs.TRAINER, "all_gather .* in on_step_end"),
        (programs.LIGHTNING, "barrier .* in training_step"),
    ],
    ids=["trainer", "lightning"],
)
def test_a_call_that_only_rank_0_makes(project, text, call):
    process = start(project, "fit", program(project, "fit", text), framework="huggingface")
    check(project, process, "CollectiveMismatch", rf"backward .*, but rank 0 \(.*\) is in {call}")


@pytest.mark.long
def test_a_slow_import_a_download_and_a_long_end_raise_no_finding(project):
    program(project, "models", "import os, time\ntime.sleep(35 * int(os.environ['RANK']))")
    process = start(project, "slow", program(project, "slow", programs.SLOW_START))
    process.wait(600)
    assert findings(project.finish(process)) == []


@pytest.mark.long
def test_ten_healthy_minutes_with_checkpoints_and_evaluations(project):
    command = ["python", "hangs.py", "healthy", "600"]
    process = start(project, "healthy", command, timeout="2m", workers=2)
    process.wait(900)
    done = project.finish(process)
    found, pauses = findings(done), re.findall(r"\| (checkpoint|evaluation)", done.stdout)
    print(*found, f"{len(found)} findings in {len(pauses)} pauses", sep="\n")
    # Only the first pause at each of the two places may be reported.
    assert len(pauses) >= 8
    assert 1 <= len(found) <= 2, found


@pytest.mark.long
def test_a_script_with_a_heartbeat_is_named_as_it_hangs_and_ended_by_the_flag(project):
    shutil.copy(hangs.__file__, project.root)
    flags = ["--nodes", "2", "--hang-timeout", "30s", "--python", environment("torch")]
    done = project.run("hangs.py", *flags, "--", "heartbeat", status=1)
    print(done.stdout, done.stderr)  # for `pytest -s`
    reason, pattern = hangs.expected("heartbeat")
    pattern = pattern.removesuffix("$")
    assert re.match(f"{reason}: {pattern}", findings(done)[0])
    cause = " ".join(done.stdout.rpartition("\nCause:")[2].split())
    assert re.match(rf"The job was stuck for 30s\. {pattern}", cause)
