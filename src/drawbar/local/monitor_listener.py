"""Follows the lead's monitor in a local run, where its control port is on this machine."""

import selectors
import socket
import time

from drawbar.common.backoff import backoff
from drawbar.model.job import Job
from drawbar.model.monitor_link import (
    Heard,
    Listening,
    Reading,
    control_port,
    is_news,
    key_of,
    with_reading,
)
from drawbar.monitor_client.session import ANSWER_SECONDS, Session

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 30.0
_CHUNK_BYTES = 1 << 16


class MonitorListener:
    def __init__(self, job: Job, selector: selectors.BaseSelector) -> None:
        self._key, self._selector = key_of(job), selector
        self._lead_uid = ""
        self._link: tuple[socket.socket, Session] | None = None
        self._failures = 0
        self.due: float | None = None  # of an answer, or while not connected, of the next try
        self.heard: Heard | None = None
        self.readings: tuple[Reading, ...] = ()

    def listen(self, wanted: Listening | None, now: float) -> bool:
        """Returns whether the connection was lost just now, so that a new plan is due."""
        before = self.heard
        if (uid := wanted.lead.metadata.uid if wanted else "") != self._lead_uid:
            self.close()
            self._lead_uid, self._failures, self.due = uid, 0, now if wanted else None
            self.readings = ()
        if wanted and not self._link and now >= (self.due or now):
            self._connect(control_port(wanted.lead) or 0, now)
        elif wanted and self._link and self.due is None and wanted.wants_answer:
            self._link[1].ask_again()
            self.due = now + ANSWER_SECONDS
            self._send()
        elif self._link and self.due and now >= self.due:
            self._fail()
        return self.heard is not None and self.heard != before

    def close(self) -> None:
        if self._link:
            self._selector.unregister(self._link[0])
            self._link[0].close()
        self._link = self.heard = None

    def _connect(self, port: int, now: float) -> None:
        try:
            connection = socket.create_connection(("127.0.0.1", port), timeout=1)
        except OSError:
            self._fail()
            return
        self._link, self.due = (connection, Session(self._key, "watch")), now + ANSWER_SECONDS
        self._selector.register(connection, selectors.EVENT_READ, self._read)
        self._send()

    def _send(self) -> None:
        try:
            if self._link:
                self._link[0].sendall(self._link[1].take_output())
        except OSError:
            self._fail()

    def _read(self) -> bool:
        """Returns whether to plan again."""
        if not self._link:
            return False
        (connection, session), before = self._link, self.heard
        try:
            if not (data := connection.recv(_CHUNK_BYTES)):
                raise ConnectionError
            answer = session.receive(data)
        except (OSError, ValueError):
            self._fail()
            return True
        if not answer:
            self._send()
            return not self._link
        # All pods are on this machine, so one that has not reached the lead has no monitor to ask.
        self.heard = Heard(self._lead_uid, answer.report, time.time(), direct=())
        was_awaited, self.due, self._failures = self.due is not None, None, 0
        known, self.readings = self.readings, with_reading(self.readings, self.heard, is_due=True)
        return was_awaited or is_news(before, self.heard) or self.readings is not known

    def _fail(self) -> None:
        heard = self.heard or Heard(self._lead_uid)
        self.close()
        self.heard = heard.after_loss(time.time(), is_lost=True)
        self._failures += 1
        self.due = time.time() + backoff(
            self._failures, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS
        )
