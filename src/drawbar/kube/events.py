"""Reads the Events about an object."""

from datetime import datetime

import msgspec
from msgspec import Struct

from drawbar.kube.client import Client
from drawbar.kube.resources import EVENTS


class _Series(Struct, rename="camel"):
    last_observed_time: datetime | None = None


class _Subject(Struct, frozen=True, rename="camel"):
    resource_version: str = ""
    field_path: str = ""  # names the container


class SeenEvent(Struct, rename="camel"):
    involved_object: _Subject = _Subject()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _Series | None = None

    @property
    def time(self) -> float:
        """When it last happened."""
        seen = self.series.last_observed_time if self.series else None
        when = seen or self.last_timestamp or self.event_time
        return when.timestamp() if when else 0.0

    @property
    def rank(self) -> tuple[bool, float, bool]:
        # A kubelet follows each failure with a bare "Error: ErrImagePull" or a back-off.
        is_bare = self.message.startswith(("Error: ErrImage", "Error: ImagePull", "Back-off pull"))
        return not is_bare, self.time, self.type == "Warning"


async def list_events(
    client: Client, namespace: str, uid: str, *, reason: str = ""
) -> list[SeenEvent]:
    fields = f"involvedObject.uid={uid}" + (f",reason={reason}" if reason else "")
    decode = msgspec.json.Decoder(SeenEvent).decode
    return list((await client.list(EVENTS, namespace, decode=decode, fields=fields)).items)


async def latest_event(
    client: Client, namespace: str, uid: str, *, reason: str = ""
) -> SeenEvent | None:
    """The latest informative Event. An older warning may describe a problem that is over."""
    events = await list_events(client, namespace, uid, reason=reason)
    # Times are whole seconds. Names end in a finer one, so the last of equals is the latest.
    return max(reversed(events), key=lambda event: event.rank, default=None)
