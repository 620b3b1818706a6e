"""Leaves the exception that ended the program in the container's termination message."""

from __future__ import annotations

import contextlib
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Python exits with it, and launchers and shells pass it on. Any other has some other cause.
_UNCAUGHT_EXIT_CODE = 1
_MAX_FILE_BYTES, _MAX_FUNCTION_BYTES, _MAX_ERROR_BYTES = 400, 200, 1200  # under 2 KiB in all
_MAX_MESSAGE_BYTES = 4096


def _line(text: object, size: int) -> str:
    return " ".join(str(text).splitlines()).encode(errors="replace")[:size].decode(errors="ignore")


def traceback(uncaught: dict[str, Any]) -> str:
    """As Python prints it, with the prefix that PyTorch adds."""
    lines = ["Traceback (most recent call last):"]
    if uncaught["frame"]:
        file, number, function = uncaught["frame"][:3]
        place = f'"{_line(file, _MAX_FILE_BYTES)}", line {int(number)}'
        lines.append(f"  File {place}, in {_line(function, _MAX_FUNCTION_BYTES)}")
    lines.append(_line(uncaught["error"], _MAX_ERROR_BYTES))
    prefix = "" if uncaught["rank"] is None else f"[rank{int(uncaught['rank'])}]: "
    return "".join(f"{prefix}{line}\n" for line in lines)


def write(path: str, exit_code: int, uncaught: list[dict[str, Any]]) -> None:
    """Write the first exception, unless the program has left a message of its own."""
    if exit_code != _UNCAUGHT_EXIT_CODE or not uncaught:
        return
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        with open(path, "ab") as file:
            file.write(traceback(uncaught[0]).encode())


def read(path: str) -> str:
    """The message, as the kubelet would report it."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _MAX_MESSAGE_BYTES))
            return file.read(_MAX_MESSAGE_BYTES).decode(errors="replace")
    except OSError:
        return ""


def clear(path: str) -> None:
    with contextlib.suppress(OSError):
        os.truncate(path, 0)
