"""Runs wrapped containers as real processes, as a kubelet would, and talks to their monitors."""

import base64
import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from drawbar.lifecycle.objects import monitor_command
from drawbar.local.kubelet.variables import expand
from drawbar.monitor import bundle, wire

KEY = "the job's key"
PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"
AS_PROCESS_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]


def mount_config_map(folder):
    folder.mkdir(exist_ok=True)
    for name, text in bundle.files()["data"].items():
        (folder / name).write_text(text)
    for name, text in bundle.files()["binaryData"].items():
        (folder / name).write_bytes(base64.b64decode(text))
    return folder


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def link(replica="master-0", **changes):
    fields = {
        "key": KEY,
        "lead": "master-0",
        "replicas": {"master": 1},
        "lead_host": "127.0.0.1",
        "star_port": unused_port(),
        "control_port": unused_port(),
    }
    return monitor_command.Link(replica=replica, **{**fields, **changes})


def launch(container, folder, env=()):
    """The arguments and variables of a container's process. `env` is the image's."""
    variables = {"PATH": PATH, **dict(env)}
    for entry in container.get("env", ()):
        value = entry["value"].replace(monitor_command.FOLDER, str(folder))
        variables[entry["name"]] = expand(value, variables)
    words = [*container["command"], *container.get("args", ())]
    return [expand(word, variables) for word in words], variables


def children(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    return [int(word) for word in found.split()]


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def agent_of(supervisor):
    """The agent's process ID. The command bears the same name until it has been executed."""
    for pid in children(supervisor.pid):
        with contextlib.suppress(OSError):
            is_named = Path(f"/proc/{pid}/comm").read_text() == "drawbar-monitor\n"
            if is_named and Path(f"/proc/{pid}/cwd").readlink() == Path("/"):
                return pid
    return None


class Pods:
    """Starts containers, and ends whatever is left of them."""

    def __init__(self, config_map, scratch):
        self.config_map = config_map
        self.scratch = scratch
        self.message = scratch / "termination-log"
        self.message.touch()
        self._started = []

    def start(self, command, *, to=None, wrapped=True, env=(), before=(), edit=None, **popen):
        container = command if isinstance(command, dict) else {"command": command}
        container = {**container, "terminationMessagePath": str(self.message)}
        if wrapped:
            container = monitor_command.wrap(container, to or link())
        argv, variables = launch(edit(container) if edit else container, self.config_map, env)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {**pipes, "cwd": self.scratch, "start_new_session": True, "text": True, **popen}
        self._started.append(subprocess.Popen([*before, *argv], env=variables, **options))
        return self._started[-1]

    def run(self, command, stdin="", **options):
        """Its exit code, standard output and standard error."""
        process = self.start(command, **options)
        output = process.communicate(stdin, timeout=60)
        return (process.returncode, *output)

    def kill(self, process):
        if process.poll() is None:
            for pid in (process.pid, *descendants(process.pid))[::-1]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.wait()

    def close(self):
        for process in self._started:
            self.kill(process)
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream:
                    stream.close()


class Peer:
    """The other end of a monitor's port, once both have proved that they know the key."""

    def __init__(self, port, purpose=wire.CONTROL, key=KEY, **who):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._lines = wire.Lines()
        handshake = wire.Handshake(key, purpose)
        self.send(handshake.greet())
        self.challenge = self.receive()
        self.send({**handshake.answer(self.challenge), **who})

    def send(self, message):
        self.socket.sendall(wire.encode(message))

    def receive(self):
        while (message := self._lines.pop()) is None:
            if not (data := self.socket.recv(1 << 16)):
                raise ConnectionResetError
            self._lines.feed(data)
        return message

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def ask(port, what, key=KEY):
    """The answer of a control port, or None while it is not open."""
    try:
        with Peer(port, key=key) as peer:
            peer.send({"ask": what})
            return peer.receive()
    except ConnectionError:
        return None


def as_katib_rewrites(container):
    """What Katib's webhook does for its StdOut collector."""
    words = [*container["command"], *container.get("args", ())]
    has_shell = words[0] in ("sh", "bash") and words[1] == "-c"
    shell, words = (words[:2], words[2:]) if has_shell else (["sh", "-c"], words)
    script = " ".join([*words, "1>metrics.log 2>&1", "&&", "echo completed > $$$$.pid"])
    return {**container, "command": shell, "args": [script]}
