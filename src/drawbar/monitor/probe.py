"""Tests whether the address at which the ranks meet can be reached from this pod."""

from __future__ import annotations

import _thread
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AGAIN_SECONDS = 10
_CONNECT_SECONDS = 2


class Prober:
    """A look-up can take half a minute, so it runs in a thread, one at a time."""

    def __init__(self) -> None:
        self.latest: dict[str, Any] | None = None
        self._due = 0.0
        self._is_running = False

    def refresh(self, host: str, port: int | None, now: float) -> None:
        name, colon, digits = host.rpartition(":")
        if colon and digits.isdigit() and (":" not in name or name.endswith("]")):
            host, port = name.strip("[]"), int(digits)
        if port and port < 65536 and not self._is_running and now >= self._due:
            self._due, self._is_running = now + _AGAIN_SECONDS, True
            _thread.start_new_thread(self._run, (host, port))

    def _run(self, host: str, port: int) -> None:
        try:
            socket.create_connection((host, port), _CONNECT_SECONDS).close()
            result = "open"
        except (socket.gaierror, UnicodeError):
            result = "unresolved"
        except ConnectionRefusedError:
            result = "refused"
        except OSError:
            result = "silent"
        self.latest = {"host": host, "port": port, "result": result}
        self._is_running = False
