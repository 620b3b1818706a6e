"""The `drawbar` command: in this process where that will do, and else as a process of its own."""

import contextlib
import os
import subprocess
import termios
from pathlib import Path

import pytest

from drawbar.cli.app import app
from tests.support.operator import DRAWBAR
from tests.support.waiting import eventually


@pytest.fixture
def drawbar(capfd, tmp_path, monkeypatch):
    """`drawbar(*args, status=0)` runs in `tmp_path`, with no cluster unless one is given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))

    def run(*args, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            app(list(map(str, args)), prog_name="drawbar")
        out, err = capfd.readouterr()
        assert ended.value.code == status, f"{out}\n{err}"
        return subprocess.CompletedProcess(args, status, out, err)

    return run


def write_files(folder: Path, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


class Started:
    """A command that runs while the test goes on. Use it with `with`."""

    def __init__(self, folder: Path, kubeconfig, *args):
        self._out, self._err = (folder / f".{id(self)}.{name}" for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*DRAWBAR, *map(str, args)],
                cwd=folder,
                env={**os.environ, "KUBECONFIG": str(kubeconfig), "COLUMNS": "200"},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait_for(self, text):
        def has_printed():
            assert text in self.stdout + self.stderr, self.stdout + self.stderr
            return True

        eventually(has_printed, 120)

    def finish(self, status=0):
        eventually(lambda: self.process.poll() is not None, 240)
        assert self.process.returncode == status, f"{self.stdout}\n{self.stderr}"
        assert "Traceback" not in self.stderr
        return self


class AtTerminal:
    """A command in the foreground of a terminal, at which the test types. Use it with `with`."""

    def __init__(self, *args, under_shell=False):
        """Ctrl-Z stops a command only under a shell, which then waits for a line of input."""
        shell = ["sh", "-mc", '"$@"; read line', "sh"] if under_shell else []
        self.descriptor, self._theirs = os.openpty()
        self._shown = b""
        os.set_blocking(self.descriptor, False)
        self.resize(24, 120)
        self.process = subprocess.Popen(
            [*shell, *DRAWBAR, *map(str, args)],
            env={**os.environ, "TERM": "xterm", "NO_COLOR": "1"},
            preexec_fn=lambda: os.login_tty(self._theirs),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)
        os.close(self._theirs)

    @property
    def shown(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                self._shown += os.read(self.descriptor, 65536)
        return self._shown.decode(errors="replace")

    def resize(self, lines, columns):
        termios.tcsetwinsize(self.descriptor, (lines, columns))

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def wait_for(self, text):
        def is_shown():
            assert text in self.shown, self.shown
            return True

        eventually(is_shown, 120)

    def finish(self, status=0):
        eventually(lambda: self.shown is not None and self.process.poll() is not None, 240)
        assert self.process.returncode == status, self.shown
