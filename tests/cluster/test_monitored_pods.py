"""The monitor never breaks a job on a real kubelet: each container runs with it and without it."""

import json
from functools import partial

import pytest

from drawbar.install.choices import NAME, OWN_NAMESPACE
from tests.cluster.troubles import on, pytorch
from tests.support.cluster.fitting import RESTRICTED, fit
from tests.support.cluster.images import (
    NO_SHELL_IMAGE,
    PYTHON_IMAGE,
    SHELL_IMAGE,
    Image,
    python_layer,
    shell_layer,
)
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_role
from tests.support.monitor import as_katib_rewrites
from tests.support.tools import conda_env

pytestmark = [pytest.mark.cluster, pytest.mark.long]

WORDS = ["", "a b", "it's", '"q"', "a\nb\n", "*", "$(A)", "$$(A)", "$(UNKNOWN)", "$$", "é漢"]
SHOWS = """
import json, os, signal, sys
added = "DRAWBAR", "KUBEFLOW_TRAINER_SERVER", "MASTER", "PET_"
own = {k: v for k, v in os.environ.items() if not k.startswith(added)}
own.pop("PYTHONPATH")
handlers = [str(signal.getsignal(number)) for number in range(1, 32)]
streams = [(os.isatty(n), os.readlink(f"/proc/self/fd/{n}").split(":")[0]) for n in range(3)]
place = [os.getcwd(), os.getuid(), os.access("/tmp", os.W_OK), os.getsid(0) == os.getpid()]
print(json.dumps([sys.argv, sys.path, own, handlers, streams, place], sort_keys=True))
sys.exit(3)
"""
SAVES = """
import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(2)
print("saved")
sys.exit(7)
"""
PESTERS = """
import os, socket
for port in (61730, 61731):
    for garbage in (os.urandom(2**20), b"GET / HTTP/1.1\\r\\n\\r\\n", b"[" * 9999 + b"\\n"):
        with socket.create_connection(("127.0.0.1", port)) as sock:
            try:
                sock.sendall(garbage)
            except ConnectionError:
                pass
"""
CUSTOMIZED = "localhost/customized:1"
SITECUSTOMIZE = {"/opt/own/sitecustomize.py": "import sys; sys.code = 4"}
VARIABLES = {"A": "it's $x", "a.b": "1", "x-y": "two\nlines", "PYTHONPATH": "/mine"}


def python(program, *args, **more):
    return {"image": PYTHON_IMAGE, "command": ["python", "-c", program], "args": [*args], **more}


ODD = {
    "env": [{"name": name, "value": value} for name, value in VARIABLES.items()],
    "workingDir": "/etc",
    "securityContext": {"readOnlyRootFilesystem": True},
}
# The container, and its exit code.
ENDINGS = {
    "locked down": (python(SHOWS, *WORDS, **ODD), 3),
    "terminal": (python(SHOWS, **ODD, stdin=True, tty=True), 3),
    "crash": (python("import faulthandler; faulthandler._read_null()"), 139),
    "out of memory": (python("b'x' * 2**29", resources={"limits": {"memory": "64Mi"}}), 137),
    "sitecustomize": (
        python("import sys; print(sys.path); sys.exit(sys.code)", image=CUSTOMIZED),
        4,
    ),
    "old python": (python("import sys; sys.exit(sys.version_info[1])", python="3.6"), 6),
    "no python": ({"image": SHELL_IMAGE, "command": ["printf", "[%s]", *WORDS], **ODD}, 0),
    "no shell": ({"image": NO_SHELL_IMAGE, "command": ["echo", *WORDS], **ODD}, 0),
}
STOPPED = {
    "saves": python(SAVES),
    "saves behind a shell": {
        **python(""),
        "command": ["sh", "-c", 'python -c "$0"; echo never', SAVES],
    },
    "has no handler": python("import time; print('ready', flush=True); time.sleep(3600)"),
}


@pytest.fixture(scope="module")
def start(drawbar_cluster, submit):
    layers = [shell_layer(), python_layer(), SITECUSTOMIZE]
    drawbar_cluster.load_image(Image(CUSTOMIZED, layers, env={"PYTHONPATH": "/opt/own"}))
    assert drawbar_cluster.python_image == PYTHON_IMAGE

    def start(container, monitor="true", worker=None, **pod):
        container, options = dict(container), {"restricted": True}
        if version := container.pop("python", None):
            options["environment"] = conda_env(f"python{version}", [f"python={version}"])
        master = shell_role("", pod={"terminationGracePeriodSeconds": 600, **pod}, **container)
        job = pytorch(master, worker, settings={"monitor": monitor})
        return submit(partial(fit, drawbar_cluster, manifest=job, **options), RESTRICTED)

    return start


@pytest.fixture(scope="module")
def pairs(start):
    return {
        name: [start(container, monitor) for monitor in ("false", "true")]
        for name, (container, _) in ENDINGS.items()
    }


@pytest.fixture(scope="module")
def running(start):
    return {name: start(container) for name, container in STOPPED.items()}


def is_wrapped(job):
    return "start.sh" in json.dumps(job.pods()["master-0"]["spec"]["containers"][0]["command"])


@pytest.mark.parametrize("name", ENDINGS)
def test_a_container_ends_alike(pairs, running, name):
    code, seen = ENDINGS[name][1], []
    for job in pairs[name]:
        status = job.wait_for("Failed" if code else "Succeeded")
        ended = job.container("master-0")["state"]["terminated"]
        reasons = [failure["reason"] for failure in status.get("failures", ())]
        seen.append((ended["exitCode"], ended["reason"], reasons, job.logs("master-0")))
    assert seen[0][0] == code
    assert seen[1] == seen[0]
    assert [*map(is_wrapped, pairs[name])] == [False, name != "no shell"]


@pytest.mark.parametrize(
    ("name", "code", "output"),
    [
        ("saves", 7, "ready\nsaved\n"),
        ("saves behind a shell", 143, "ready\nsaved\n"),
        ("has no handler", 143, "ready\n"),
    ],
)
def test_the_kubelets_sigterm_reaches_the_program(running, name, code, output):
    """A deadline makes the kubelet stop the pod, as a deletion does, but leaves its log."""
    job = running[name]
    job.until(lambda: job.logs("master-0") == "ready\n")
    pod = f"{job.name}-master-0"
    first = job.kubectl("exec", pod, "--", "cat", "/proc/1/comm").stdout
    assert first == "drawbar-monitor\n"
    job.kubectl("patch", "pod", pod, "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    assert job.wait_for_container("master-0", state="terminated")["exitCode"] == code
    assert job.logs("master-0") == output


def test_the_command_runs_and_is_watched_as_katib_rewrites_it(start):
    """The job's own pod finds no node. A copy of it gets the edit that Katib's webhook makes."""
    shows = "\"import os; print(os.getppid(), 'DRAWBAR_MONITOR_SOCKET' in os.environ)\""
    job = start(python(shows, workingDir="/tmp"), **on("none"))
    spec = job.until(lambda: job.pods()["master-0"]["spec"])
    container = as_katib_rewrites(spec["containers"][0])
    container["args"][0] += " && cat metrics.log 1.pid"
    spec = {**spec, "containers": [container], "nodeSelector": {}}
    pods = f"/api/v1/namespaces/{job.namespace}/pods"
    job.cluster.create(pods, {"metadata": {"name": "trial"}, "spec": spec})
    job.cluster.wait_for_phase(job.namespace, "trial", "Succeeded")
    assert job.cluster.logs(job.namespace, "trial") == "1 True\ncompleted\n"


def test_a_job_outlasts_garbage_a_killed_monitor_and_an_absent_operator(start):
    container = {"image": PYTHON_IMAGE, "command": ["sh", "-c", f"{UNTIL_RELEASED}; echo done"]}
    job = start(container, worker=shell_role("", **container))
    job.wait_for("Running")

    def in_lead(*command):
        return job.kubectl("exec", f"{job.name}-master-0", "--", *command, check=False)

    def pester():
        done = in_lead("python", "-I", "-c", PESTERS)
        assert done.returncode == 0, done.stderr
        return True

    scale = partial(job.cluster.kubectl, "-n", OWN_NAMESPACE, "scale", f"deployment/{NAME}")
    job.until(pester)
    scale("--replicas=0")
    try:
        job.until(lambda: not job.cluster.pods(OWN_NAMESPACE))
        assert in_lead("killall", "-KILL", "drawbar-monitor").returncode == 0
        job.until(pester)  # a new agent listens
        for pod in ("worker-0", "master-0"):
            job.release(pod)
            assert job.wait_for_container(pod, state="terminated")["exitCode"] == 0
            assert job.logs(pod) == "done\n"
    finally:
        scale("--replicas=2")
    assert not job.wait_for("Succeeded").get("failures")
