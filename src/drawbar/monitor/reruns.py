"""The supervisor's part in a restart in place. It imports this only in a pod that is made for one.

supervisor  exit CODE, started PID, and leave, once the container has been told to end
agent       stopping, start ATTEMPT [ADDRESS], and wait, twice a second while it holds an exit
"""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

NOT_STARTED = b"drawbar: stopped for a restart in place"
MARK = b"--- drawbar: attempt %s ---\n"
_PATIENCE_SECONDS = 30  # with an agent that has fallen silent
_SET_CHILD_SUBREAPER = 36
_DO_NOT_WAIT = 0x40
_TERMINATED = 15  # as a wait status


class Reruns:
    """It raises if orphans cannot be adopted, as then no process could be known to have gone."""

    def __init__(self) -> None:
        if os.getpid() != 1:
            import ctypes

            if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
                raise OSError("cannot adopt orphans")
        self.is_stopping = self.is_leaving = False
        self.deadline = 0.0  # until which to wait for the agent
        self._first_address = os.environb[b"DRAWBAR_MONITOR_LEAD_HOST"]
        self._attempt = self._address = self._unread = b""

    def hear(self, agent: socket | None) -> bool:
        """Read what the agent has said. Returns whether the command is to start again."""
        try:
            self._unread += agent.recv(4096, _DO_NOT_WAIT) if agent else b""
        except OSError:
            return False
        *lines, self._unread = self._unread.split(b"\n")
        for word, *rest in (line.split(b" ") for line in lines):
            self.be_patient()
            self.is_stopping |= word == b"stopping"
            if word == b"start" and not self.is_leaving:
                self._attempt, self._address = rest[0], rest[1] or self._address
                self.is_stopping, self.deadline = False, 0
                # For an agent that takes this one's place.
                os.environb[b"DRAWBAR_ATTEMPT"] = self._attempt
                os.environb[b"DRAWBAR_MONITOR_LEAD_HOST"] = self._address or self._first_address
                return True
        return False

    def be_patient(self) -> None:
        self.deadline = time.monotonic() + _PATIENCE_SECONDS

    def prepare(self, argv: list[str], variables: dict[bytes, bytes]) -> None:
        """In the child that becomes the command, set the attempt and the lead's address."""
        if not self._attempt:
            return
        variables[b"DRAWBAR_ATTEMPT"] = self._attempt
        named = os.environb.get(b"DRAWBAR_MONITOR_LEAD_VARIABLES", b"").split(b",")
        # An IPv6 address would need brackets in some variables and not in others.
        if b"." in self._address and any(named):
            self._readdress(argv, variables, named)
        os.write(2, MARK % self._attempt)

    def _readdress(
        self, argv: list[str], variables: dict[bytes, bytes], named: list[bytes]
    ) -> None:
        """Replace an IP wherever it stands. Elsewhere than in `named`, a name may be a folder's."""
        import re

        old = re.compile(rb"(?<![\w.-])%s(?![\w.-])" % re.escape(self._first_address))
        is_ip = self._first_address.replace(b".", b"").isdigit()
        for name in variables.keys() if is_ip else variables.keys() & named:
            variables[name] = old.sub(self._address, variables[name])
        if is_ip:
            argv[:] = [os.fsdecode(old.sub(self._address, os.fsencode(word))) for word in argv]

    def last_status(self, status: int) -> int:
        """The container's. A program that was stopped has neither succeeded nor failed anew."""
        if not self.is_stopping:
            return status
        try:
            path = (
                os.environ["DRAWBAR_MONITOR_MESSAGE"] or os.environ["DRAWBAR_MONITOR_OWN_MESSAGE"]
            )
            os.write(os.open(path, os.O_WRONLY | os.O_TRUNC), NOT_STARTED)
        except OSError:
            pass
        return status or _TERMINATED
