"""Commands on a real API server, with output that is lost and answers that are not the server's."""

import subprocess

import pytest

from tests.cli.test_everyday import Team
from tests.support.broken_output import assert_lost_output, run_broken, with_faults
from tests.support.commands import Started, write_files
from tests.support.fault_proxy import (
    BLACK_HOLE,
    CUT,
    LOG_IN_PAGE,
    STALL,
    TRICKLE,
    Answer,
    FaultProxy,
)
from tests.support.jobs import pytorch
from tests.support.operator import DRAWBAR, Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

LINES = [f"step {number}" for number in range(70)]
SUBMIT = "submit train.py --image trainer:1"
FOREIGN = {
    "a web page": LOG_IN_PAGE,
    "JSON of another kind": Answer(b'{"metadata": {}, "status": "ok"}'),
    "an empty body": Answer(b""),
    "broken JSON": Answer(b'{"kind": "PyTorchJob", "apiVersion": "kubefl'),
    "a redirect to https://sso.invalid/in;": Answer(
        b"", code=302, location="https://sso.invalid/in?s=1"
    ),
    "a web page (HTTP 404)": Answer(LOG_IN_PAGE.body, "text/html", 404),
}


@pytest.fixture(scope="module")
def running(crd_server, tmp_path_factory):
    """A team whose `job` runs, and has printed LINES. The operator goes through `proxy`."""
    log = "".join(f"2030-01-01T00:00:00.{n:03}Z {line}\n" for n, line in enumerate(LINES))
    with FaultProxy(crd_server) as proxy:
        team = Team(crd_server, tmp_path_factory.mktemp("team"))
        write_files(team.folder, {"train.py": ""})
        with (
            Operator(crd_server, kubeconfig=proxy.kubeconfig) as team.operator,
            team.kubelet.serving_logs(lambda _: (200, log)),
        ):
            team.operator_proxy = proxy
            team.apply(pytorch(0))
            team.kubelet.start("job-master-0")
            team.kubectl("wait", "--for=condition=Running", "pytorchjob/job")
            (team.folder / "job.yaml").write_text(
                team.kubectl("get", "pytorchjob/job", "-oyaml").stdout
            )
            yield team


@pytest.fixture
def faulty(running, drawbar, monkeypatch):
    with FaultProxy(running.server) as proxy:
        monkeypatch.setenv(
            "KUBECONFIG", str(running.log_in("proxied", cluster={"server": proxy.url}))
        )
        monkeypatch.chdir(running.folder)
        yield proxy


def errors_in(done):
    routine = ("drawbar: Code:", "drawbar: Submitted")
    return [line for line in done.stderr.splitlines() if not line.startswith(routine)]


@pytest.mark.parametrize(
    ("command", "fault"),
    with_faults(
        "list",
        "list -w",
        "why job",
        "logs job",
        "logs -f job",
        "wait job --for Running",
        "resume job",
        "doctor",
        "dashboard --port 0",
        SUBMIT,
    ),
)
def test_lost_output_ends_every_command_alike(faulty, command, fault):
    assert_lost_output(fault, run_broken(fault, 1, *command.split()))


@pytest.mark.parametrize("command", ["list -w", "logs -f job", f"{SUBMIT} --follow --name quiet"])
def test_a_closed_pipe_is_noticed_with_nothing_to_print(running, faulty, command):
    with subprocess.Popen([*DRAWBAR, *command.split()], stdout=subprocess.PIPE) as process:
        try:
            if command.startswith(SUBMIT):
                running.kubelet.pod("quiet-worker-0")
            else:
                last = LINES[-1] if command.startswith("logs") else "job"
                assert any(last.encode() in line for line in process.stdout)
            process.stdout.close()
            assert process.wait(60) == 141
        finally:
            process.kill()


@pytest.mark.parametrize("cause", FOREIGN)
def test_an_answer_that_is_not_kubernetes_ends_every_command_alike(faulty, drawbar, cause):
    faulty.inject(FOREIGN[cause], times=None)
    for command in (
        *("list", "list -w", "why job", "logs job", "logs -f job", "wait job", "suspend job"),
        *("delete job", "doctor", "dashboard --port 0", "check --cluster job.yaml", SUBMIT),
    ):
        (line,) = errors_in(drawbar(*command.split(), status=2))
        assert cause in line
        assert faulty.url in line


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("wait job", LOG_IN_PAGE),
        ("wait job", Answer(b"")),
        ("wait job", Answer(b'{"type": "ADDED", "object": {"metadata": {}}}\n')),
        ("list -w", Answer(b"\x00\xff\n")),
        ("logs -f job", Answer(b"[]\n")),
    ],
)
def test_a_watch_that_brings_only_garbage_ends_the_command(faulty, drawbar, command, answer):
    faulty.inject(answer, "watch", times=None)
    (line,) = errors_in(drawbar(*command.split(), status=2))
    assert "not one that a Kubernetes API server gives" in line


@pytest.mark.parametrize(
    ("command", "fault", "cause"),
    [
        ("logs job", LOG_IN_PAGE, "a web page"),
        ("logs -f job", LOG_IN_PAGE, "a web page"),
        ("logs job", Answer(b'{\n"error": "log in"\n}\n'), '"error": "log in"'),
        ("logs job", CUT, "in the middle of an answer"),
        ("logs job", STALL, "stopped for 15 s in the middle"),
    ],
)
def test_a_log_that_does_not_arrive_is_an_error(faulty, drawbar, fast_clock, command, fault, cause):
    faulty.inject(fault, "get", "/log", times=None)
    (line,) = errors_in(drawbar(*command.split(), status=2))
    assert cause in line


def test_a_slow_log_is_read_for_as_long_as_it_flows(faulty, drawbar, fast_clock):
    faulty.inject(TRICKLE, "get", "/log", times=None)
    assert drawbar("logs", "job").stdout.splitlines() == [f"master-0 | {line}" for line in LINES]


@pytest.mark.parametrize(
    ("fault", "cause"), [(BLACK_HOLE, "has not answered"), (429, "429 (Too Many Requests)")]
)
def test_the_time_out_of_wait_covers_the_first_look_up(faulty, drawbar, fault, cause):
    faulty.inject(fault, times=None, retry_after=30)
    (line,) = errors_in(drawbar("wait", "job", "--timeout=2s", status=124))
    assert "job could not be looked up" in line
    assert cause in line


def test_the_time_out_of_wait_covers_the_last_look_up(running, faulty):
    with running.start(
        "wait", "pytorchjob/job", "--timeout=3s", "--kubeconfig", running.folder / "proxied"
    ) as command:
        eventually(lambda: faulty.seen("get", "pytorchjobs/job"))
        faulty.inject(BLACK_HOLE, "get", "pytorchjobs/job", times=None)
        command.finish(124)
    assert "has not answered" in command.stderr
    assert "job is Running" in command.stdout


def test_the_operator_does_not_start_on_another_server(running, faulty):
    faulty.inject(FOREIGN["JSON of another kind"], times=None)
    with Started(running.folder, faulty.kubeconfig, "operator") as operator:
        (line,) = errors_in(operator.finish(2))
    assert "JSON of another kind" in line


def test_the_operator_outlasts_answers_that_are_not_kubernetes(running):
    proxy, pod = running.operator_proxy, running.kubelet.pod("job-master-0")
    events = [
        b'{"type": "ADDED", "object": {"metadata": {}}}\n',
        b'{"type": "ERROR", "object": 1}\n',
    ]
    rules = [proxy.inject(Answer(event), "watch", "/pods") for event in events]
    for verb, path in (("watch", "/pods"), ("post", "/pods"), ("patch", "/status")):
        rules += (proxy.inject(answer, verb, path) for answer in list(FOREIGN.values())[1::4])
    proxy.cut_watches("/pods")
    running.apply(pytorch(0, name="later"))
    running.kubelet.start("later-master-0")
    running.kubelet.exit("later-master-0")
    running.kubectl("wait", "--for=condition=Succeeded", "pytorchjob/later", "--timeout=60s")
    assert all(rule.hits for rule in rules)
    assert running.kubelet.pod("job-master-0")["metadata"]["uid"] == pod["metadata"]["uid"]
    assert not [record for record in running.operator.records() if "traceback" in record]
