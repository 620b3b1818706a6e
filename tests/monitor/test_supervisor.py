"""The monitor never breaks a job: a command behaves alike with it and without it."""

import fcntl
import json
import os
import resource
import shutil
import signal
import sys
import termios
import time
from pathlib import Path

import pytest

from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import exit_reason
from drawbar.lifecycle.objects import monitor_command
from tests.monitor.test_star import PAIR, ends_well, member_of, stacks
from tests.monitor.test_star import WAITS as WAITS_IN_A_FUNCTION
from tests.support.cluster.machine import debian_tool
from tests.support.monitor import agent_of, as_katib_rewrites, children, link
from tests.support.tools import conda_env
from tests.support.waiting import eventually

ODD_WORDS = ["", " ", "a b", "it's", '"q"', "\n", "a\nb\n", "*", "\\", "-c", "$HOME", "`id`", "é漢"]
ODD_VARIABLES = {"a.b": "1", "x-y": "two\nlines\n", "9": "*", "IFS": "x", "PS1": "p", "EMPTY": ""}
SIGNALS = ["grep", "-E", "^(SigBlk|SigIgn|Umask)", "/proc/self/status"]
WAITS = "import sys; print('ready', flush=True); sys.stdin.read(); print('done')"
IS_MONITORED = 'echo "${DRAWBAR_MONITOR_SOCKET:+monitored}"'


def variables_of(pods, **options):
    code, output, errors = pods.run(["cat", "/proc/self/environ"], **options)
    assert (code, errors) == (0, "")
    return dict(entry.split("=", 1) for entry in output.split("\0") if entry)


def image(folder, *names, **others):
    """Variables under which only these programs are found."""
    (folder / "bin").mkdir()
    for name, path in {**{name: shutil.which(name) for name in names}, **others}.items():
        (folder / "bin" / name).symlink_to(path)
    return {"PATH": str(folder / "bin")}


def shell_path(name):
    return debian_tool("busybox", name) if name == "busybox" else shutil.which(name)


def started(pods, command, **options):
    process = pods.start(command, **options)
    assert process.stdout.readline() == "ready\n"
    return process


def test_arguments_streams_folder_and_exit_code_are_kept(pods):
    script = 'printf "[%s]" "$0" "$@"; pwd; cat; echo oops >&2; exit 42'
    for shell in ("sh", "bash", "/bin/sh"):
        container = {
            "command": [shell],
            "args": ["-c", script, *ODD_WORDS, "$(A)", "$$(A)", "$(UNKNOWN)", "\udcff"],
            "env": [{"name": "A", "value": "it's $x"}],
        }
        options = {"stdin": "input", "errors": "surrogateescape"}
        plain = pods.run(container, wrapped=False, **options)
        assert plain[0] == 42 and "[it's $x][$(A)][$(UNKNOWN)][\udcff]" in plain[1]
        assert pods.run(container, **options) == plain


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
@pytest.mark.parametrize("own", [{}, {"PWD": "/gone", "SHLVL": "7", "_": "x", "LANG": "C"}])
def test_only_the_hooks_variables_are_added(pods, tmp_path, shell, own):
    env = image(tmp_path, "cat", sh=shell_path(shell), python3=sys.executable)
    env |= {**ODD_VARIABLES, **own, "PYTHONPATH": "/mine::rel", "PYTHONHOME": "/nowhere"}
    seen = variables_of(pods, env=env)
    assert seen.pop("DRAWBAR_MONITOR_SOCKET")
    assert seen.pop("KUBEFLOW_TRAINER_SERVER_URL") and seen.pop("KUBEFLOW_TRAINER_SERVER_TOKEN")
    assert seen == {**env, "PYTHONPATH": f"{pods.config_map}/monitor.zip/hook:/mine::rel"}


def test_signal_handling_limits_and_descriptors_are_inherited(pods):
    def prepare():
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 1000))
        os.umask(0o027)

    with Path(os.devnull).open() as inherited:
        for command in (SIGNALS, ["cat", "/proc/self/limits"], ["ls", "/proc/self/fd"]):
            for options in ({}, {"preexec_fn": prepare, "pass_fds": [inherited.fileno()]}):
                assert pods.run(command, **options) == pods.run(command, wrapped=False, **options)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGINT", "SIGPIPE"])
def test_a_death_by_signal_is_passed_on(pods, name):
    number = signal.Signals[name]
    assert pods.run(["sh", "-c", f"kill -{number.value} $$$$"]) == (-number, "", "")


def test_signals_reach_the_command_once(pods):
    numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGRTMIN + 3, signal.SIGTERM]
    program = (
        f"import signal; wanted = {[*map(int, numbers)]}; signal.pthread_sigmask(0, wanted)\n"
        "print('ready', flush=True)\n"
        "for _ in wanted: print(int(signal.sigwait(wanted)), flush=True)\n"
        "print(signal.sigtimedwait(wanted, 0.2))"
    )
    process = started(pods, ["python", "-c", program])
    for number in numbers:
        os.killpg(process.pid, number)
        assert process.stdout.readline() == f"{number:d}\n"
    assert (process.stdout.read(), process.wait()) == ("None\n", 0)


@pytest.mark.long
def test_a_supervisor_that_was_frozen_invents_no_signal(pods):
    program = (
        "import signal, sys; signal.pthread_sigmask(0, signal.valid_signals())\n"
        "print('ready', flush=True); sys.stdin.read(); print(signal.sigpending())"
    )
    process = started(pods, ["python", "-c", program])
    for _ in range(2):  # so that it waits, with a time-out, to start the third
        agent = eventually(lambda: agent_of(process))
        os.kill(agent, signal.SIGKILL)
        eventually(lambda agent=agent: not Path(f"/proc/{agent}").exists())
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)  # past that time-out
    process.send_signal(signal.SIGCONT)
    eventually(lambda: agent_of(process))
    assert (*process.communicate(), process.returncode) == ("{<Signals.SIGCONT: 18>}\n", "", 0)


def test_a_trainer_may_save_after_its_shell_has_died_of_sigterm(pods, as_process_1):
    program = (
        "import signal, time; signal.pthread_sigmask(0, [15]); print('ready', flush=True)\n"
        "signal.sigwait([15]); time.sleep(0.2); print('saved', signal.sigpending())"
    )
    process = started(pods, ["sh", "-c", f'python -c "{program}"; true'], before=as_process_1)
    os.kill(*children(process.pid), signal.SIGTERM)
    assert (process.stdout.read(), process.wait()) == ("saved set()\n", 143)


def test_process_1_reaps_orphans_and_is_not_taken_for_the_program(pods, as_process_1):
    script = (
        "[ $PPID = 1 ] || exit;"
        "orphan=`sleep 0.05 >/dev/null & echo $!`; while [ -e /proc/$orphan ]; do sleep 0.05; done;"
        "pkill pytho[n]; pkill -f superviso[r]; kill -9 -1 2>&-;"
        "sleep 0.1; echo alive; kill -ABRT $$"
    )
    (pods.scratch / "run.sh").write_text(script)
    assert pods.run(["sh", "run.sh"], before=as_process_1) == (134, "alive\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "trap 'kill 0' EXIT; sleep 60 &",
        "sleep 60 & pkill -f 'sleep 60'",
        "sleep 60 & pgrep -f 'sleep 60' | xargs kill",
    ],
)
def test_a_script_whose_clean_up_would_kill_itself_stays_process_1(pods, as_process_1, script):
    command = ["sh", "-c", f"exec 2>&-; {IS_MONITORED}; {script}\nexit 5"]
    options = {"before": [*as_process_1, "setsid"]}
    assert pods.run(command, wrapped=False, **options) == (5, "\n", "")
    assert pods.run(command, **options) == (5, "monitored\n", "")


def test_the_command_owns_the_terminal(pods):
    ours, theirs = os.openpty()
    program = (
        "import os, signal; signal.pthread_sigmask(0, [2, 1])\n"
        "print(os.tcgetpgrp(os.open('/dev/tty', 0)) == os.getsid(0) == os.getpid(), flush=True)\n"
        "print(input(), flush=True); signal.sigwait([2]); print(signal.sigtimedwait([2, 1], 0.2))"
    )
    process = pods.start(
        ["python", "-c", program],
        stdin=theirs,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.write(ours, b"typed\n")
    assert [process.stdout.readline(), process.stdout.readline()] == ["True\n", "typed\n"]
    os.write(ours, b"\x03")
    assert (process.stdout.read(), process.wait()) == ("None\n", 0)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("trian", "executable file not found in $PATH"),
        ("./gone", "stat ./gone: no such file or directory"),
        ("/etc/passwd", "permission denied"),
    ],
)
def test_a_command_that_cannot_start_is_reported_as_a_runtime_does(pods, name, fault):
    assert pods.run([name]) == (128, "", "")
    message = pods.message.read_text()
    assert message == f'unable to start container process: exec: "{name}": {fault}\n'
    assert exit_reason("Error", 128, message, is_init=False) is Reason.CommandMissing


def test_a_killed_agent_is_replaced_and_a_stopped_one_delays_nothing_for_long(pods):
    process = started(pods, ["python", "-c", WAITS])
    first = eventually(lambda: agent_of(process))
    os.kill(first, signal.SIGKILL)
    second = eventually(lambda: {agent_of(process)} - {first, None}).pop()
    os.kill(second, signal.SIGSTOP)
    assert (*process.communicate(timeout=30), process.returncode) == ("done\n", "", 0)


def test_the_program_outlives_a_killed_supervisor_and_the_agent_does_not(pods):
    process = started(pods, ["python", "-c", WAITS])
    agent = Path(f"/proc/{eventually(lambda: agent_of(process))}/fd/0")
    process.kill()
    eventually(lambda: not agent.exists())
    assert process.communicate() == ("done\n", "")


@pytest.mark.parametrize("lost", ["start.sh", "supervisor.py", "monitor.zip"])
def test_the_command_runs_without_the_monitors_files(pods, tmp_path, lost):
    pods.config_map = shutil.copytree(pods.config_map, tmp_path / "damaged")
    (pods.config_map / lost).unlink()
    command = ["python", "-c", "import sys; print(ascii(sys.argv)); sys.exit(3)", *ODD_WORDS]
    assert pods.run(command) == pods.run(command, wrapped=False)


@pytest.mark.parametrize(
    "python",
    [None, "echo broken; echo broken >&2; exit 1", "cat", f'{sys.executable} "$@"; exit'],
    ids=["none", "broken", "reads its input", "wrapper that stays"],
)
def test_the_plain_command_runs_where_no_python_will_do(pods, tmp_path, as_process_1, python):
    env = {**image(tmp_path, "sh", "cat", "tr", "env", "unshare", "mount"), **ODD_VARIABLES}
    del env["IFS"]
    if python:
        (tmp_path / "bin/python3").write_text(f"#!/bin/sh\n{python}\n")
        (tmp_path / "bin/python3").chmod(0o755)
    hide = "for p in /usr/bin/python3 /opt/conda/bin/python3; do mount --bind /dev/null $p; done"
    odd = [f"{name}={value}" for name, value in env.items()]
    before = [*as_process_1, "sh", "-c", f'{hide} 2>&-; exec env -u PWD "$@"', "", *odd]
    seen = variables_of(pods, env=env, before=before)
    assert {name: value for name, value in seen.items() if "DRAWBAR" not in name} == env
    script = f"{IS_MONITORED} $$$$; cat; exit 5"
    assert pods.run(["sh", "-c", script], "in", env=env, before=before) == (5, " 1\nin", "")


def test_nothing_needs_to_be_writable(pods, as_process_1):
    lock = 'for d in / /tmp /dev/shm; do mount -o remount,bind,ro $d; done 2>&-; exec "$@"'
    script = f"{IS_MONITORED}; touch /tmp/x 2>&- || python -c 'print(1)'"
    before = [*as_process_1, "sh", "-c", lock, ""]
    assert pods.run(["sh", "-c", script], before=before) == (0, "monitored\n1\n", "")


def check_own_sitecustomize(pods, env, python):
    own = pods.scratch / "own"
    own.mkdir()
    (own / "sitecustomize.py").write_text("import sys\nsys.stdout.write('mine ')\nMARK = 7\n")
    program = "import sitecustomize, sys; print(sitecustomize.MARK); print(sys.path); 1 / 0"
    options = {"env": {**env, "PYTHONPATH": str(own), "PYTHONDONTWRITEBYTECODE": "1"}}
    plain = pods.run([python, "-c", program], wrapped=False, **options)
    assert plain[0] == 1 and plain[1].startswith("mine 7\n")
    assert pods.run([python, "-c", program], **options) == plain


def test_the_images_own_sitecustomize_runs(pods):
    check_own_sitecustomize(pods, {}, "python")


def check_extended_path(pods, env):
    """With no PYTHONPATH, `$PYTHONPATH:/more` has an empty entry, which is the working folder."""
    show = "python -c 'import sys; print(sys.path)'"
    values = ("$PYTHONPATH:/more", "/more:$PYTHONPATH", "/a:$PYTHONPATH:$PWD:/b")
    script = "; ".join([show, *(f"PYTHONPATH={value} {show}" for value in values)])
    for own in ({}, {"PYTHONPATH": "/mine"}):
        plain = pods.run(["sh", "-c", script], wrapped=False, env=env | own)
        assert repr(str(pods.scratch)) in plain[1].splitlines()[1] or own
        assert pods.run(["sh", "-c", script], env=env | own) == plain


def test_a_script_that_extends_pythonpath_imports_from_the_same_folders(pods):
    check_extended_path(pods, {})


@pytest.mark.long
@pytest.mark.parametrize("version", ["2.7", "3.6", "3.7", "3.8", "3.15"])
def test_other_pythons(pods, version):
    python = conda_env(f"python{version}", [f"python={version}"]) / "bin/python"
    env = {"PATH": f"{python.parent}:/usr/bin:/bin"}
    check_extended_path(pods, env)
    check_own_sitecustomize(pods, env, "python")
    process = started(pods, ["sh", "-c", "echo ready; cat"], env=env)
    runs_monitor = Path(f"/proc/{process.pid}/exe").resolve() == python.resolve()
    assert runs_monitor == (version in ("3.8", "3.15"))
    assert ("ZeroDivisionError" in pods.message.read_text()) == runs_monitor


@pytest.mark.long
def test_the_oldest_and_the_newest_python_work_together(pods):
    folders = [conda_env(f"python{v}", [f"python={v}"]) / "bin" for v in ("3.8", "3.15")]
    for order in (folders, folders[::-1]):
        lead = link(replicas=PAIR)
        processes = [
            pods.start(WAITS_IN_A_FUNCTION, to=to, env={"PATH": f"{folder}:/bin"})
            for to, folder in zip((lead, member_of(lead)), order, strict=True)
        ]
        eventually(lambda lead=lead: stacks(lead) == {"master-0": "wait", "worker-0": "wait"})
        assert ends_well(*processes)


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["python", "train.py"], "args": ["--lr=0.1", "--name", "$(PATH)"]},
        {"command": ["cd . && X=1", "python train.py 'a b'"]},
        {"command": ["sh", "-c"], "args": ["# first\nset -eu; python train.py", "--lr=0.1"]},
        {"command": ["bash", "-c", "a=(x y); [[ -d . ]] && python train.py ${a[1]}"]},
    ],
)
def test_katib_gets_the_same_metrics_from_the_same_processes(pods, container):
    (pods.scratch / "train.py").write_text(
        "import json, os, sys\n"
        "siblings = os.popen(f'pgrep -P {os.getppid()}').read().split()\n"
        "print(json.dumps([sys.argv, len(siblings), 'DRAWBAR_MONITOR_SOCKET' in os.environ]))"
    )
    seen = []
    for wrapped in (False, True):
        process = pods.start(container, wrapped=wrapped, edit=as_katib_rewrites)
        assert (*process.communicate(), process.returncode) == ("", "", 0)
        assert (pods.scratch / f"{process.pid}.pid").read_text() == "completed\n"
        seen.append(json.loads((pods.scratch / "metrics.log").read_text()))
    assert seen[1] == [seen[0][0], 1, True]


@pytest.mark.parametrize(
    "words", [["python", "a.py"], ["sh", "-c", "x", "y"], ["bash", "-c", "x"], ["sh", "-c"]]
)
def test_the_users_words_can_be_told_from_the_prefix(words):
    for split in range(1, len(words) + 1):
        wrapped = monitor_command.wrap({"command": words[:split], "args": words[split:]}, link())
        assert monitor_command.unwrap([*wrapped["command"], *wrapped["args"]])[1] == words
    assert monitor_command.unwrap(words) == ([], words)


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["train.py"]},
        {"command": ["/sbin/init"]},
        {"command": ["x"], "volumeMounts": [{"name": "v", "mountPath": monitor_command.FOLDER}]},
    ],
)
def test_some_containers_are_left_alone(container):
    assert not monitor_command.can_wrap(container)
