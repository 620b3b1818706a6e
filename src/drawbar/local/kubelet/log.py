"""A container's output: kept whole in a file, and shown line by line on the terminal."""

import codecs
import contextlib
import time
from pathlib import Path

from drawbar.local.errors import Unrunnable
from drawbar.model.logs import MAX_LOG_BYTES
from drawbar.model.status import MAX_OUTPUT_BYTES
from drawbar.terminal.output import Terminal

_LONGEST_LINE = 1 << 16  # characters held back while waiting for a line's end
_FLUSH_SECONDS = 2.0  # before an unfinished line, such as a progress bar, is shown


def visible(line: str) -> str:
    """What a terminal would end up showing of a line that `\\r` draws over and over."""
    return line.rstrip("\r").rpartition("\r")[2]


class Log:
    """The output of one container of one replica, over all its starts."""

    def __init__(self, terminal: Terminal, prefix: str, path: Path) -> None:
        self.last_time = 0.0
        self.due: float | None = None  # when to call `flush`
        self._terminal = terminal
        self._prefix = prefix
        self._path = path
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""
        self._was_flushed = False
        self._tail = bytearray()
        try:
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise Unrunnable(
                f"cannot write {path}: {error.strerror}; choose another folder with --log-dir DIR"
            ) from error

    @property
    def tail(self) -> str:
        """As much of the last output as a termination message holds."""
        return self.last(MAX_OUTPUT_BYTES)

    def last(self, max_bytes: int) -> str:
        """The last output since `begin`."""
        lines = self._tail[-max_bytes:].decode(errors="replace").split("\n")
        if len(self._tail) >= max_bytes and any(lines[1:]):
            del lines[0]  # most likely half a line
        return "\n".join(map(visible, lines))

    def begin(self) -> None:
        self.flush()
        self._tail, self._was_flushed = bytearray(), False
        with contextlib.suppress(OSError, ValueError):
            if self._file.tell():
                self._write_file(f"\n--- started again at {time.strftime('%X')} ---\n".encode())

    def feed(self, data: bytes) -> None:
        self._write_file(data)
        self._tail += data
        del self._tail[:-MAX_LOG_BYTES]
        text = self._decoder.decode(data)
        if self._was_flushed:
            text = text.removeprefix("\r").removeprefix("\n")  # the end of a line already shown
        self._was_flushed = False
        *lines, rest = (self._unfinished + text).split("\n")
        self._terminal.show(self._prefix, [visible(line) for line in lines])
        self.last_time = time.time()  # only now, so that a slow reader does not look like a stall
        self._unfinished = rest[rest.rstrip("\r").rfind("\r") + 1 :]
        if lines or self.due is None:
            self.due = self.last_time + _FLUSH_SECONDS if rest else None
        if len(self._unfinished) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if line := visible(self._unfinished):
            self._terminal.show(self._prefix, [line])
            self._was_flushed = True
        self._unfinished, self.due = "", None

    def close(self) -> None:
        self._unfinished += self._decoder.decode(b"", final=True)
        self.flush()
        self._file.close()

    def _write_file(self, data: bytes) -> None:
        try:
            while data and not self._file.closed:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._file.close()
            self._terminal.note(f"{self._path} ends here: {error.strerror}. The job goes on.")
