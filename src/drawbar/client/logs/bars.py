"""The progress bar that a replica is drawing. Its log has the line only once it ends.

So this attaches to the container, whose writes then wait for us once the buffers in between are
full. To keep that from holding up training, it reads only so much in a given time, and drops the
connection when this process is stopped or stalls.
"""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.containers import CONNECT, Container, candidates
from drawbar.client.logs.merging import Selection, replica_name
from drawbar.client.watching import JobView
from drawbar.kube.errors import KubeError
from drawbar.kube.process import Attachment

_SESSION_BYTES = 32_768  # after these it detaches
_SESSION_SECONDS = 5.0  # at least, from the start of one session to the next
_LONGEST_PAUSE_SECONDS = 300.0
_STALL_SECONDS = 3.0
_LONGEST_LINE = 4096

_attachments: list[Attachment] = []  # the dashboard has one for each tab


class UnfinishedLines:
    """The last line of each stream of output, while it has no line feed."""

    def __init__(self) -> None:
        self._lines: defaultdict[bytes, bytes] = defaultdict(bytes)

    def add(self, stream: bytes, data: bytes) -> None:
        line = self._lines.pop(stream, b"") + data  # the stream that wrote last comes last
        self._lines[stream] = line.rpartition(b"\n")[2][-_LONGEST_LINE:]

    @property
    def bar(self) -> str:
        """The latest drawing of a line that is drawn over. Its `\\r` may come first or last."""
        drawn = [line for line in self._lines.values() if b"\r" in line] or [b""]
        text = drawn[-1].replace(b"\b", b"").rstrip(b"\r").rpartition(b"\r")[2]
        return text.decode(errors="ignore").rstrip()


class BarFollower:
    """Follows the first selected replica. `show` gets its name and its bar, or "" for none."""

    def __init__(
        self, connection: Connection, selection: Selection, show: Callable[[str, str], None]
    ) -> None:
        self._connection, self._selection, self._show = connection, selection, show
        self._container: Container | None = None
        self._replica = ""
        self._is_running = asyncio.Event()

    def update(self, view: JobView) -> None:
        job, self._container = view.job, None
        with contextlib.suppress(KubeError):  # the log's reader reports a bad selection
            for replica in candidates(self._connection, job, [*self._selection.replicas])[:1]:
                name = self._selection.container or job.role(replica.role).container
                pods = (pod for pod in view.pods if pod.name == job.pod_name(replica))
                self._container = next((Container(pod, name) for pod in pods), None)
                self._replica = replica_name(job, job.pod_name(replica))
        if self._container and self._container.is_running:
            self._is_running.set()
        else:
            self._is_running.clear()
            self._show("", "")

    async def run(self) -> None:
        """Go on until cancelled. Raises NotAllowed."""
        pause = _SESSION_SECONDS
        while await self._is_running.wait():
            began = time.monotonic()
            try:
                if self._container:
                    await self._session(self._container)
                pause = _SESSION_SECONDS
            except NotAllowed:
                raise
            except KubeError:
                self._show("", "")
                is_refused = time.monotonic() - began < 1
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if is_refused else _SESSION_SECONDS
            await asyncio.sleep(began + pause - time.monotonic())

    async def _session(self, container: Container) -> None:
        connection, metadata = self._connection, container.pod.metadata
        lines, size = UnfinishedLines(), 0
        attaching = connection.client.attach(metadata.namespace, metadata.name, container.name)
        with connection.reading(CONNECT, "pods/attach", metadata.namespace):
            async with attaching as attached:
                with _dropped_on_stall(attached) as is_alive:
                    while size < _SESSION_BYTES and self._is_running.is_set():
                        stream, data = await attached.read(_STALL_SECONDS / 3)
                        is_alive()
                        if data:
                            size += len(data)
                            lines.add(stream, data)
                            self._show(self._replica, lines.bar)
                attached.drop()  # a polite close would first read all that is under way


@contextlib.contextmanager
def _dropped_on_stall(attached: Attachment) -> Iterator[Callable[[], None]]:
    """Drop the connection at Ctrl-Z, or if the yielded function is not called for some seconds."""
    alive, has_ended = threading.Event(), False

    def watch() -> None:
        while alive.wait(_STALL_SECONDS) and not has_ended:
            alive.clear()
        if not has_ended:
            attached.drop()  # the event loop is blocked, as by a pager that reads no more

    if not _attachments:
        signal.signal(signal.SIGTSTP, _suspend)
    _attachments.append(attached)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield alive.set
    finally:
        has_ended = True
        alive.set()
        _attachments.remove(attached)
        if not _attachments:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)


def _suspend(*_: object) -> None:
    for attached in _attachments:
        attached.drop()
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, _suspend)
