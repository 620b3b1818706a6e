"""Real supervisors, given the orders of a restart in place by hand."""

import os
import signal
import sys

import pytest

from drawbar.lifecycle.objects.monitor_command import InPlace
from drawbar.model import runs
from drawbar.monitor import reruns
from tests.support.monitor import Peer, agent_of, link, unused_port
from tests.support.waiting import eventually

SAY = 'echo "attempt $DRAWBAR_ATTEMPT"; '
SAVES = """
import signal, sys, time
def save(*_):
    print("saving", flush=True)
    sys.stdin.readline()
    print("saved", flush=True)
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready", flush=True)
time.sleep(600)
"""


class Pod:
    def __init__(self, pods, script, *, hold=60, grace=60, env=(), before=(), **to):
        self.link = link(in_place=InPlace(0, grace, ("MASTER_ADDR",), hold), **to)
        variables = {"DRAWBAR_ATTEMPT": "0", "PYTHON": sys.executable, "SAVES": SAVES, **dict(env)}
        self.process = pods.start(["sh", "-c", script], to=self.link, env=variables, before=before)
        self._peer = None

    def line(self):
        return self.process.stdout.readline().strip()

    def type(self, text=""):
        print(text, file=self.process.stdin, flush=True)

    def order(self, action, attempt, lead=""):
        self._peer = self._peer or eventually(self._connect)
        order = {"action": action, "attempt": attempt, "lead": lead}
        self._peer.send({"ask": "order", "order": order})
        return self

    def until(self, attempt, state, *replicas):
        """Returns the exits in the first answer that shows this."""
        while True:
            told = self._peer.receive()["runs"]
            for group in told["groups"]:
                is_it = (group["attempt"], group["state"]) == (attempt, state)
                if is_it and set(group["replicas"]) >= set(replicas):
                    return told["exits"]

    def _connect(self):
        try:
            return Peer(self.link.control_port)
        except ConnectionError:
            return None


def pair(pods, lead_script, member_script, **options):
    shared = {"replicas": {"master": 1, "worker": 1}, "star_port": unused_port(), **options}
    lead = Pod(pods, lead_script, **shared)
    member = Pod(pods, member_script, replica="worker-0", **shared)
    lead.order("start", 0).until(0, "running", "master-0", "worker-0")
    return lead, member


def test_the_lifecycle_knows_the_words_of_the_supervisor():
    assert reruns.NOT_STARTED.decode() == runs.NOT_STARTED
    assert runs.marked_attempt((b"50%" + reruns.MARK % b"12").decode()) == 12


def test_a_failure_is_held_and_every_program_starts_again(pods):
    fails = SAY + "read code; $PYTHON -c \"import sys; $code and {}['label']\""
    lead, member = pair(pods, SAY + "read line", fails)
    member.type(1)
    (exit_,) = lead.until(0, "exited", "worker-0")
    assert (exit_["replica"], exit_["code"]) == ("worker-0", 1)
    assert "KeyError: 'label'" in exit_["message"]

    lead.order("stop", 1).until(1, "stopped", "master-0", "worker-0")
    assert lead.order("start", 1).until(1, "running", "master-0", "worker-0") == []
    assert pods.message.read_text() == ""
    for pod in (member, lead):
        output, errors = pod.process.communicate("0\n", timeout=60)
        assert (pod.process.returncode, output) == (0, "attempt 0\nattempt 1\n")
        assert errors.endswith("--- drawbar: attempt 1 ---\n")


@pytest.mark.parametrize("is_process_1", [False, True])
def test_no_process_outlives_its_attempt(pods, request, is_process_1):
    before = request.getfixturevalue("as_process_1") if is_process_1 else ()
    daemon = "(setsid flock lock sh -c 'trap \"\" TERM; echo locked; exec sleep 600' &); "
    script = f"flock -n lock echo free; {daemon} trap '' TERM; sleep 600"
    pod = Pod(pods, script, grace=0, before=before)
    assert [pod.line(), pod.line()] == ["free", "locked"]
    pod.order("stop", 1).until(1, "stopped")
    pod.order("start", 1)
    assert [pod.line(), pod.line()] == ["free", "locked"]


@pytest.mark.parametrize("script", ['exec $PYTHON -c "$SAVES"', '$PYTHON -c "$SAVES"; true'])
def test_a_program_gets_its_grace_period_and_its_exit_is_no_success(pods, script):
    pod = Pod(pods, script)
    assert pod.line() == "ready"
    pod.order("stop", 1)
    assert pod.line() == "saving"
    pod.order("start", 1).until(1, "stopping")  # too early, so it does nothing
    pod.process.terminate()  # as when its pod is deleted meanwhile
    assert pod.process.communicate("\n", timeout=60)[0] == "saved\n"
    assert pod.process.returncode == -signal.SIGTERM
    assert pods.message.read_text() == runs.NOT_STARTED


def test_with_no_order_in_time_the_container_ends_as_its_program_did(pods):
    assert Pod(pods, "exit 7", hold=0.1).process.wait(60) == 7
    assert Pod(pods, "exit 0", hold=600).process.wait(60) == 0


@pytest.mark.parametrize("way", ["release", "deletion", "the agent's death"])
def test_a_held_exit_is_let_go(pods, way):
    pod = Pod(pods, "exit 7", hold=600)
    pod.order("start", 0).until(0, "exited")
    if way == "release":
        pod.order("release", 0)
    elif way == "deletion":
        pod.process.terminate()
    else:
        os.kill(agent_of(pod.process), signal.SIGKILL)
    assert pod.process.wait(60) == 7


def test_a_success_after_a_failure_is_held_too(pods):
    lead, member = pair(pods, "read line", "read line; exit 3")
    member.type()
    lead.until(0, "exited", "worker-0")
    lead.type()
    exits = lead.until(0, "exited", "master-0")
    assert [(each["replica"], each["code"]) for each in exits] == [("worker-0", 3), ("master-0", 0)]
    lead.order("stop", 1).until(1, "stopped", "master-0", "worker-0")


def test_once_the_lead_has_succeeded_no_exit_is_held(pods):
    lead, member = pair(pods, "read line", "read line; exit 3", hold=600)
    lead.type()
    assert lead.process.wait(60) == 0
    member.type()
    assert member.process.wait(60) == 3


def test_an_order_that_is_late_or_repeated_does_nothing(pods):
    pod = Pod(pods, SAY + "read line")
    assert pod.line() == "attempt 0"
    pod.order("stop", 1).order("stop", 2).until(2, "stopped")
    pod.order("stop", 1).order("start", 1).order("start", 2).until(2, "running")
    pod.order("stop", 2).order("stop", 1).order("start", 2).until(2, "running")
    assert pod.process.communicate("\n", timeout=60)[0] == "attempt 2\n"


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("127.0.0.2", "127.0.0.9 tcp://127.0.0.9:1 127.0.0.22 127.0.0.9"),
        ("localhost", "127.0.0.9 tcp://localhost:1 localhost2 localhost"),
    ],
)
def test_a_new_leads_address_replaces_the_old(pods, first, then):
    env = {"MASTER_ADDR": first, "URL": f"tcp://{first}:1", "OTHER": f"{first}2"}
    script = f"echo $MASTER_ADDR $URL $OTHER {first}; read line"
    pod = Pod(pods, script, replica="worker-0", lead_host=first, env=env)
    pod.line()
    pod.order("stop", 1).until(1, "stopped")
    pod.order("start", 1, "127.0.0.9")
    assert pod.line() == then
