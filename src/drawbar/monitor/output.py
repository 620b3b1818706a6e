"""Copies the command's output to a file for each attempt, on its way to the container's log.

The command's standard output and error are pipes, which a child of the supervisor reads. The
supervisor keeps them open too, so that a command whose copier is killed only waits for the next
one. If the file cannot be written, the job goes on without it.
"""

from __future__ import annotations

import errno
import os
import select
import time

COPIER = "drawbar-output"  # the name of that process, which a restart in place leaves alone
_READ_BYTES = 1 << 20  # all that a pipe can hold
_END_SECONDS = 20  # at most, for a slow volume to take the last of it


class Output:
    def __init__(self) -> None:
        self._pid = self._done = self._stop = 0
        self._targets = {os.pipe(): os.dup(stream) for stream in (1, 2)}

    def start(self) -> None:
        """Start the present attempt's file, once the last one's is complete."""
        self.finish()
        (stop, self._stop), (self._done, done) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(self._stop)
                os.setsid()
                _copy({pipe[0]: target for pipe, target in self._targets.items()}, stop)
            finally:
                os._exit(0)
        os.close(stop)
        os.close(done)

    def redirect(self) -> None:
        """In the child that becomes the command."""
        for stream, (_, write_end) in enumerate(self._targets, 1):
            os.dup2(write_end, stream)

    def finish(self) -> None:
        """Wait until all that has been printed so far is copied."""
        if self._pid:
            self._pid = 0
            os.close(self._stop)
            select.select([self._done], [], [], _END_SECONDS)
            os.close(self._done)

    def replace(self, ended: int) -> None:
        """Start another copier, if the process that has ended was this one."""
        try:
            if ended == self._pid:
                time.sleep(0.1)  # in case each one dies at once
                self.start()
        except (OSError, MemoryError):
            pass


def _copy(targets: dict[int, int], stop: int) -> None:
    try:
        _write(os.open("/proc/self/comm", os.O_WRONLY), COPIER.encode())
    except OSError:
        pass
    file = _File(errors=list(targets.values())[-1])
    while True:
        is_last = stop in select.select([*targets, stop], [], [])[0]
        for source in select.select(list(targets), [], [], 0)[0]:
            data = os.read(source, _READ_BYTES)
            try:
                _write(targets[source], data)
            except OSError:
                pass
            file.write(data)
        if is_last:
            return file.close()


class _File:
    """DIR/attempt-N/REPLICA.log. It is appended to, as a replica may run twice in one attempt."""

    def __init__(self, errors: int) -> None:
        variables = os.environ
        folder = f"{variables['DRAWBAR_MONITOR_LOG_DIR']}/attempt-{variables['DRAWBAR_ATTEMPT']}"
        self._path = f"{folder}/{variables['DRAWBAR_MONITOR_REPLICA']}.log"
        self._errors, self._descriptor = errors, -1
        try:
            os.makedirs(folder, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if os.fstat(self._descriptor).st_size:
                now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
                self.write(f"\n--- started again at {now} ---\n".encode())
        except OSError as error:
            self._give_up(error)

    def write(self, data: bytes) -> None:
        try:
            if self._descriptor >= 0:
                _write(self._descriptor, data)
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        """A network file system may report a full disk only now."""
        try:
            if self._descriptor >= 0:
                os.close(self._descriptor)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._descriptor = -1
        # Not the system's own words, or they would be taken for the cause of a later failure.
        why = errno.errorcode.get(error.errno or 0, "an error")
        try:
            note = f"drawbar: cannot write to {self._path} ({why}); the job goes on without it\n"
            _write(self._errors, os.fsencode(note))
        except OSError:
            pass


def _write(descriptor: int, data: bytes) -> None:
    while data:
        select.select([], [descriptor], [])
        data = data[os.write(descriptor, data) :]
