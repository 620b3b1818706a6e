"""What the report finds in logs and pods that the job's status does not hold."""

from msgspec import structs

from drawbar.report.job import build_report
from drawbar.report.replicas import LastOutput
from tests.lifecycle.policies.test_blame import LOST, OWN
from tests.support.jobs import manifest, pytorch
from tests.support.world import World


def report(world, age=0, **logs):
    job = structs.replace(world.settle().job, status=world.status)
    output = {f"job-{name}-0": LastOutput(text, world.now - age) for name, text in logs.items()}
    return build_report(job, world.observe().pods.values(), world.now, output)


def test_a_lost_peer_is_not_the_cause_while_a_log_shows_an_error():
    world = World(pytorch(1, "Never")).run().exit("master-0", 1, LOST).wait(30)
    assert report(world, worker="step 3\n").culprit == "job-master-0"
    told = report(world, worker=OWN)
    assert (told.culprit, told.last_lines[-1]) == ("job-worker-0", "KeyError: 'mask'")
    assert "KeyError" in told.cause and "PeerLost" not in [f.reason for f in told.findings]


def test_a_traceback_before_exit_0_is_found_whatever_the_command():
    told = report(World(pytorch(0)).run().exit("master-0"), master=OWN)
    assert told.verdict.endswith("Succeeded, with the finding TracebackBeforeSuccess")
    assert "KeyError" in told.cause and "pipefail" in told.remedy


def test_a_job_whose_workers_are_done_says_whom_it_waits_for_and_since_when():
    world = World(manifest("TFJob", Chief=1, PS=1, Worker=2)).run().exit("worker-0").wait(60)
    assert report(world).findings == ()
    ended = world.exit("worker-1").now
    (finding,) = report(world.wait(60)).findings
    assert finding.message == "Every Worker is done, and the job waits for the Chief to exit."
    assert (finding.pods, finding.since.timestamp()) == (("job-chief-0",), ended)


def test_a_failed_lookup_is_no_cause_once_the_program_has_stopped_trying():
    world, log = World(pytorch(1)).run(), "curl: (6) Could not resolve host: head\n" * 4
    assert "cannot resolve head" in report(world, worker=log).cause
    assert not report(world, age=300, worker=log).cause
