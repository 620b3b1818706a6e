"""`drawbar exec` and `drawbar forward`, on real containers."""

import os
import signal
import socket
import subprocess
import termios
import urllib.request

import pytest

from tests.cluster.test_copy import with_rights
from tests.support.cluster.images import NO_SHELL_IMAGE
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job, shell_role
from tests.support.commands import AtTerminal, Started
from tests.support.operator import DRAWBAR

pytestmark = pytest.mark.cluster

SERVE = f"""mkdir /www; echo "rank $RANK, attempt $DRAWBAR_ATTEMPT" > /www/index.html
head -c 3000000 /dev/zero > /www/big; httpd -p 127.0.0.1:6006 -h /www; echo up; {UNTIL_RELEASED}"""


@pytest.fixture(scope="module")
def job(submit):
    manifest = shell_job(*(shell_role(SERVE, restart="OnFailure") for _ in range(2)))
    bare = {"name": "bare", "image": NO_SHELL_IMAGE, "command": ["nc", "-l", "-p", "9"]}
    manifest["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"].append(bare)
    job = submit(manifest)
    job.until(lambda: all("up" in job.logs(pod) for pod in ("master-0", "worker-0")))
    job.wait_for_container("master-0", "bare")
    return job


@pytest.fixture
def scope(job):
    return ["--kubeconfig", str(job.cluster.kubeconfig), "-n", job.namespace]


def test_a_command_gets_its_words_and_input_and_gives_its_bytes_and_status(scope):
    data, words = os.urandom(1_000_000), ["a b", "", "$(RANK)&é", "--"]
    script = 'cat; printf "[%s]" $RANK "$@" >&2; exit 7'
    command = [*DRAWBAR, "exec", "job", "-r", "1", *scope, "--", "sh", "-c", script, "sh", *words]
    done = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (7, "[1][a b][][$(RANK)&é][--]")
    assert done.stdout == data


def test_a_shell_has_a_terminal_of_our_size_and_leaves_ours_as_it_was(scope):
    with AtTerminal("exec", "job", *scope) as shell:
        shell.wait_for("# ")
        shell.resize(33, 111)
        shell.type('until [ "$(stty size)" = "33 111" ]; do sleep 0.1; done; echo rank=$RANK\r')
        shell.wait_for("rank=0")
        shell.type("sh -c 'echo $((6 * 7))nd; exec sleep 600'\r")
        shell.wait_for("42nd")
        shell.type("\x03")
        shell.wait_for("^C")
        shell.type("exit 5\r")
        shell.finish(5)
        assert termios.tcgetattr(shell.descriptor)[3] & termios.ECHO


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        (["--", "nvidia-smi"], 127, "master-0 has no program 'nvidia-smi'; check the name"),
        (["--", "/etc/passwd/x"], 126, "cannot run /etc/passwd/x in master-0"),
        (["-c", "bare"], 127, "has no program 'sh'; name a program of its image after --"),
        (["-c", "other"], 2, "has no container 'other'; it has pytorch and bare"),
        (["-r", "worker-3"], 2, "has no role or replica 'worker-3'"),
    ],
)
def test_what_is_missing_is_said_in_one_line(scope, drawbar, words, status, error):
    (line,) = drawbar("exec", "job", *scope, *words, status=status).stderr.splitlines()
    assert error in line


def test_a_missing_right_is_named(job, drawbar, tmp_path):
    flags = with_rights(job, tmp_path)
    for command, right in (("exec", "pods/exec"), ("forward", "pods/portforward")):
        (line,) = drawbar(command, "job", *flags, status=2).stderr.splitlines()
        assert f"may not get and create {right} in namespace" in line


def test_a_port_is_forwarded_through_a_restart_until_the_job_ends(job, scope, drawbar, tmp_path):
    def get(address):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
            return answer.read()

    def is_served(address, text):
        try:
            return text in get(address)
        except OSError:
            return False

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "it is taken" in drawbar("forward", "job", f"{port}:80", *scope, status=2).stderr
        with Started(tmp_path, "", "forward", "job", ":6006", port, "-r", 1, *scope) as command:
            job.until(lambda: command.stdout.count("\n") == 2)
            address, other = command.stdout.split()
            assert not other.endswith(f":{port}")
            assert (get(address), get(f"{address}/big")) == (b"rank 1, attempt 0\n", bytes(3000000))
            assert not is_served(other, b"")
            assert command.stderr.count(f"Nothing answers on port {port} of job-worker-0") == 1
            job.cluster.signal(job.namespace, "job-worker-0", signal.SIGKILL)
            job.until(lambda: is_served(address, b"rank 1, attempt 1"))
            job.release("worker-0")
            job.kubectl("annotate", job.resource, "drawbar/finish-grace=1s")
            job.release("master-0")
            assert command.finish().stderr.endswith("job has ended.\n")
    for words in (["exec", "job"], ["forward", "job", "-r", 1]):
        assert "job has ended, and " in drawbar(*words, *scope, status=2).stderr
