"""The parent of the container's command: it forwards signals, reaps orphans and ends as it does.

If this process fails, so does the job. It therefore does nothing else, and leaves the sockets and
/proc to the agent, a child that it replaces when it dies. It is a script that imports only what is
built into Python, since the command waits for it. `start.sh` runs it in one of three ways:

    try PID         check that this Python will do, and print how the shell changed the environment
    run COMMAND...  supervise the command
    beside PID      start only the agent, for a command that the shell runs itself
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports enum
import _socket
import errno
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .output import Output
    from .reruns import Reruns

FOLDER = os.path.dirname(os.path.abspath(__file__))
_PREFIX = b"DRAWBAR_MONITOR_"
_SET_BY_SHELLS = (b"_", b"PWD", b"OLDPWD", b"SHLVL")
_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_SIGNALS = _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}
_START_ERROR = 128  # the exit code that a container runtime gives a command it cannot start
_AGENT_STARTS = 10
_AGENT_END_SECONDS = 2.0  # at most, for its last sample and the termination message
_POLL_SECONDS = 0.02
_FROM_TERMINAL = 0x80  # SI_KERNEL


def _environment(pid: str = "self") -> dict[bytes, bytes]:
    """The variables that a process began with. In `os.environ` Python may have set a locale."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, equals, value in entries if name and equals}


def _shell_changes(shell: str) -> str:
    """What restores the environment that the shell began with: NAME=VALUE, or NAME to remove."""
    before, after = _environment(shell), _environment()
    names = {n for n in (*before, *after) if before.get(n) != after.get(n)}.union(_SET_BY_SHELLS)
    return b"\0".join(n + b"=" + before[n] if n in before else n for n in names).hex()


def _listen_for_hooks() -> tuple[str, _socket.socket]:
    """A socket with no file. Hooks wait in its backlog while there is no agent."""
    name = f"drawbar-monitor-{os.urandom(8).hex()}"
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen(1024)
    return name, listener


def _become_agent(listener: _socket.socket, command: int, parent: int | None) -> None:
    """Run the agent in this child, with none of the command's streams. It never returns."""
    try:
        os.setsid()
        os.chdir("/")
        nothing = os.open(os.devnull, os.O_RDWR)
        kept = {listener.fileno(), parent, 2 if os.environ.get("DRAWBAR_MONITOR_DEBUG") else None}
        for descriptor in {0, 1, 2} - kept:
            os.dup2(nothing, descriptor)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept - {0, 1, 2}:
            os.closerange(descriptor, descriptor + 1)
        sys.path.insert(0, f"{FOLDER}/monitor.zip")
        agent = __import__("drawbar_monitor.agent").agent
        agent.main(listener.detach(), command, parent)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _reruns() -> Reruns | None:
    """What restarts the command in place, in a pod that is made for that and where it can work."""
    try:
        if os.environ.get("DRAWBAR_MONITOR_HOLD_SECONDS", "0") != "0":
            sys.path.insert(0, f"{FOLDER}/monitor.zip")
            made: Reruns = __import__("drawbar_monitor.reruns").reruns.Reruns()
            return made
    except Exception:
        del os.environ["DRAWBAR_MONITOR_HOLD_SECONDS"]  # so that the agent holds no exit
    return None


def _output() -> Output | None:
    """What copies the command's output to a volume, in a pod that has a folder for that."""
    if "DRAWBAR_MONITOR_LOG_DIR" not in os.environ:
        return None
    sys.path.insert(0, f"{FOLDER}/monitor.zip")
    made: Output = __import__("drawbar_monitor.output").output.Output()
    return made


def _rename() -> None:
    """Drop `python` and the command from this process's name, so that `pkill` passes it by."""
    try:
        with open("/proc/self/comm", "wb", 0) as name:
            name.write(b"drawbar-monitor")
        with open("/proc/self/stat", "rb") as stat:
            start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
        with open("/proc/self/mem", "r+b", 0) as memory:
            memory.seek(start)
            memory.write(b"drawbar-monitor".ljust(end - start, b"\0")[: end - start])
    except (OSError, ValueError):
        pass


class _Command:
    """The user's command, and the state in which the container runtime would have started it."""

    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        own = _environment()
        blocked, ignored, changes = own[_PREFIX + b"START"].decode().split()
        self.variables = {n: value for n, value in own.items() if not n.startswith(_PREFIX)}
        for entry in bytes.fromhex(changes.partition(":")[2]).split(b"\0"):
            name, equals, value = entry.partition(b"=")
            self.variables.pop(name, None)
            self.variables.update({name: value} if equals else {})
        self._blocked = {n for n in _SIGNALS if int(blocked, 16) >> (n - 1) & 1}
        self._ignored = {n for n in _SIGNALS if _signal.getsignal(n) == _signal.SIG_IGN}
        self._ignored -= {n for n in _IGNORED_BY_PYTHON if not int(ignored, 16) >> (n - 1) & 1}

    def load_hook(self, socket_name: str) -> None:
        """A final slash tells the hook that PYTHONPATH was empty."""
        hook, own = os.fsencode(f"{FOLDER}/monitor.zip/hook"), self.variables.get(b"PYTHONPATH")
        self.variables[b"PYTHONPATH"] = hook + (b":" + own if own else b"/")
        self.variables[_PREFIX + b"SOCKET"] = socket_name.encode()

    def execute(self) -> None:
        """Replace this process with the command. It never returns."""
        try:
            for number in _SIGNALS:
                _signal.signal(
                    number, _signal.SIG_IGN if number in self._ignored else _signal.SIG_DFL
                )
            _signal.pthread_sigmask(_signal.SIG_SETMASK, self._blocked)
            self._search_and_execute()
        finally:
            os._exit(_START_ERROR)

    def _search_and_execute(self) -> None:
        name = self.argv[0]
        search = os.fsdecode(self.variables.get(b"PATH", os.defpath.encode())).split(":")
        found = (os.path.join(folder, name) for folder in search)
        runnable = (path for path in found if os.path.isfile(path) and os.access(path, os.X_OK))
        path = name if "/" in name else next(runnable, None)
        fault = "executable file not found in $PATH"
        try:
            if path:
                os.execve(path, self.argv, self.variables)
        except OSError as error:
            fault = os.strerror(error.errno or 0).lower()
            if path and error.errno == errno.ENOENT and not os.path.exists(path):
                fault = f"stat {path}: {fault}"
        # In the runtime's words, as the kubelet would have reported it.
        message = os.fsencode(f'unable to start container process: exec: "{name}": {fault}\n')
        try:
            os.write(os.open(os.environ["DRAWBAR_MONITOR_MESSAGE"], os.O_WRONLY), message)
        except (OSError, KeyError):
            os.write(2, message)


def _give_up_terminal() -> int | None:
    """Free the controlling terminal, if there is one, for the command's own session."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        return None
    import fcntl
    import termios

    if os.getsid(0) == os.getpid():
        fcntl.ioctl(terminal, termios.TIOCNOTTY)
        while _signal.sigtimedwait({_signal.SIGHUP, _signal.SIGCONT}, 0):
            pass  # the kernel sends these for it
    return terminal


def _lead_session(terminal: int | None, parent_leads: bool) -> None:
    """Make this child a leader like a container's first process, so that `kill 0` works alike."""
    if terminal is None or parent_leads:
        os.setsid()
    if terminal is not None and parent_leads:
        import fcntl
        import termios

        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


class _Supervisor:
    def __init__(self, command: _Command, listener: _socket.socket) -> None:
        self._command, self._listener, self._reruns = command, listener, _reruns()
        self._status: int | None = None
        self._agent = 0
        self._agent_starts = 0
        self._agent_due = 0.0
        self._to_agent: _socket.socket | None = None
        self._terminated = 0  # the process, or the group if negative, that was sent SIGTERM
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        self._terminal, self._leads = _give_up_terminal(), os.getsid(0) == os.getpid()
        self._output = _output()
        self._start_command()

    def wait(self) -> int:
        """Return the wait status of the command's last run."""
        while self._await_agent(status := self._await_command()):
            try:
                self._start_command()
            except (OSError, MemoryError):
                return _START_ERROR << 8
            self._tell(b"started %d" % self._pid)
        if self._output:
            self._output.finish()
        return self._reruns.last_status(status) if self._reruns else status

    def _start_command(self) -> None:
        if self._output:
            self._output.start()
        self._pid, self._status = os.fork(), None
        if not self._pid:
            try:
                if self._reruns:
                    self._reruns.prepare(self._command.argv, self._command.variables)
                if self._output:
                    self._output.redirect()
                _lead_session(self._terminal, self._leads)
            finally:
                self._command.execute()

    def _await_command(self) -> int:
        while self._status is None:
            self._start_agent()
            is_due = not self._agent and self._agent_starts < _AGENT_STARTS
            self._handle_signal(blocks=not is_due)
        status = self._status
        # A shell dies of SIGTERM at once, while its trainer may have a checkpoint to save.
        if self._terminated and os.WIFSIGNALED(status) and os.WTERMSIG(status) == _signal.SIGTERM:
            if self._terminated > 0:
                _send(-self._pid, _signal.SIGTERM)
            while _send(-self._pid, 0):
                self._handle_signal(blocks=False)
        return status

    def _handle_signal(self, blocks: bool) -> None:
        """Handle the next signal. Unless it `blocks`, it returns after a moment with none.

        `sigtimedwait` must be given no time: in a process that is stopped or frozen until that time
        has passed, CPython returns uninitialised memory as a signal.
        """
        got = _signal.sigwaitinfo(_SIGNALS) if blocks else _signal.sigtimedwait(_SIGNALS, 0)
        if not got:
            time.sleep(_POLL_SECONDS)
        self._reap()
        if not got or got.si_signo == _signal.SIGCHLD or got.si_code == _FROM_TERMINAL:
            return
        if self._reruns and got.si_signo == _signal.SIGTERM:
            self._reruns.is_leaving = True
            self._tell(b"leave")
            self._reruns.hear(self._to_agent)
            if self._reruns.is_stopping:
                return  # it has had the signal, and a second may cut its saving short
        if self._status is None and got.si_pid != os.getpid():
            # A runtime signals one process. The local runner, our parent, signals a group.
            target = -self._pid if 0 < got.si_pid == os.getppid() else self._pid
            if not _send(target, got.si_signo):  # it has not made its group yet
                _send(self._pid, got.si_signo)
            if got.si_signo == _signal.SIGTERM:
                self._terminated = target

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._status is None:
                    self._status = ended[1]
                elif ended[0] == self._agent:
                    self._agent = 0
                elif self._output:
                    self._output.replace(ended[0])
        except ChildProcessError:
            pass

    def _start_agent(self) -> None:
        if self._agent or self._agent_starts >= _AGENT_STARTS or time.monotonic() < self._agent_due:
            return
        self._agent_due = time.monotonic() + 2**self._agent_starts
        self._agent_starts += 1
        try:
            self._to_agent, theirs = _socket.socketpair()
            self._agent = os.fork()
            if not self._agent:
                _become_agent(self._listener, self._pid, theirs.detach())
            theirs.close()
        except (OSError, MemoryError):
            pass

    def _tell(self, line: bytes) -> None:
        try:
            if self._to_agent:
                self._to_agent.send(line + b"\n")
        except OSError:
            pass

    def _await_agent(self, status: int) -> bool:
        """Tell it of the exit, and wait for it to end. Returns whether to start again instead."""
        code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        deadline, reruns = time.monotonic() + _AGENT_END_SECONDS, self._reruns
        self._tell(b"exit %d" % code)
        if reruns and code and not reruns.is_leaving:
            reruns.be_patient()
        while not (reruns and reruns.hear(self._to_agent)):
            if not self._agent:
                return False
            if time.monotonic() >= max(deadline, reruns.deadline if reruns else 0):
                _send(self._agent, _signal.SIGKILL)
                return False
            self._handle_signal(blocks=False)
        return True


def _end_with(status: int) -> None:
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        if number != _signal.SIGKILL:
            _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    finally:
        os._exit(128 + number)  # process 1 survives its own signals; a runtime reports this alike


def _run(argv: list[str]) -> None:
    _signal.pthread_sigmask(_signal.SIG_SETMASK, _SIGNALS)
    command = _Command(argv)
    plain = dict(command.variables)
    try:
        name, listener = _listen_for_hooks()
        command.load_hook(name)
        _rename()
        supervisor = _Supervisor(command, listener)
    except Exception:
        command.variables = plain
        command.execute()
    _end_with(supervisor.wait())


def _run_beside(shell: int) -> None:
    name, listener = _listen_for_hooks()
    _rename()
    if not os.fork():
        _become_agent(listener, shell, None)
    print(name)


def _try(shell: str) -> None:
    # A wrapper script that stays between the shell and Python would not pass signals on.
    if sys.version_info[:2] < (3, 8) or os.getppid() != int(shell):
        sys.exit(1)
    _signal.sigtimedwait({_signal.SIGCHLD}, 0)
    changes = _shell_changes(shell)
    if len(changes) > 100_000:  # Linux limits a variable to 128 KiB
        sys.exit(1)
    print(f"changes:{changes}")


if __name__ == "__main__":
    if sys.argv[1] == "run":
        _run(sys.argv[2:])
    elif sys.argv[1] == "beside":
        _run_beside(int(sys.argv[2]))
    else:
        _try(sys.argv[2])
