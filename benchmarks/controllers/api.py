"""The harness's own client. It shares no code with Drawbar's, so tuning that cannot move it."""

import asyncio
import ssl
from collections.abc import Callable, Iterable

import aiohttp
import msgspec
from msgspec import Struct

from benchmarks.controllers.workloads import Manifest
from tests.support.apiserver import ApiServer, RequestFailed

IN_FLIGHT = 32
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Metadata(Struct, rename="camel"):
    name: str = ""
    resource_version: str = "0"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Container(Struct):
    name: str
    image: str


class Spec(Struct, rename="camel"):
    containers: list[Container] = []
    init_containers: list[Container] = []


class Condition(Struct):
    type: str
    status: str


class Status(Struct):
    conditions: list[Condition] = []


class Seen(Struct):
    """The little that is read of a pod, a Service or a job."""

    metadata: Metadata
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)


class _Event(Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_seen = msgspec.json.Decoder(Seen).decode


class Api:
    def __init__(self, server: ApiServer) -> None:
        tls = ssl.create_default_context(cafile=server.authority.cert)
        self._session = aiohttp.ClientSession(
            server.url,
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=60),
            headers={"Authorization": f"Bearer {server.token}", "User-Agent": "bench"},
            timeout=aiohttp.ClientTimeout(total=None),
        )

    async def close(self) -> None:
        await self._session.close()

    async def create_all(self, path: str, bodies: Iterable[Manifest]) -> None:
        remaining = iter(bodies)

        async def post() -> None:
            for body in remaining:
                await self._send("POST", path, body, "application/json")

        async with asyncio.TaskGroup() as posters:
            for _ in range(IN_FLIGHT):
                posters.create_task(post())

    async def patch(self, path: str, body: Manifest) -> None:
        await self._send("PATCH", path, body, "application/merge-patch+json")

    async def watch(
        self, path: str, note: Callable[[Seen], None], opened: asyncio.Event, *, whole: bool = True
    ) -> None:
        """Until cancelled. An object may be noted again, if the server drops the watch."""
        version, headers = "0", {} if whole else {"Accept": _METADATA}
        while True:
            query = {"watch": "true", "resourceVersion": version}
            async with self._session.get(path, params=query, headers=headers) as response:
                response.raise_for_status()
                opened.set()
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(_decode_event, lines):
                        if event.type == "ERROR":
                            version = "0"
                        else:
                            seen = _decode_seen(event.object)
                            version = seen.metadata.resource_version
                            note(seen)

    async def _send(self, method: str, path: str, body: Manifest, content_type: str) -> None:
        data, headers = msgspec.json.encode(body), {"Content-Type": content_type}
        headers["Accept"] = _METADATA  # the answer is not used, and this is the shortest
        async with self._session.request(method, path, data=data, headers=headers) as response:
            answer = await response.read()
        if response.status >= 300:
            raise RequestFailed(f"{method} {path}", response.status, answer.decode())
