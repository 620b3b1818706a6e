"""The Kubernetes API's verbs. Dicts go in and bytes come out, so callers decode what they need."""

import contextlib
import os
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import msgspec

from drawbar.kube import wire
from drawbar.kube.config import Cluster
from drawbar.kube.errors import Gone, NotKubernetes, TooLarge, api_error
from drawbar.kube.process import PROTOCOL, Attachment, Process
from drawbar.kube.resources import PODS, Resource
from drawbar.kube.retries import Retrier
from drawbar.kube.transport import JSON, Request, Transport
from drawbar.kube.tunnel import Tunnel

T = TypeVar("T")
Body = Mapping[str, Any]

_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
_METADATA_LIST = _METADATA.replace("Metadata;", "MetadataList;")
_LONGEST_LOG_LINE = 1 << 20  # progress bars can print for hours without a line feed
_MAX_PAGE_BYTES = 32 << 20  # 500 objects of the largest size would be 750 MB
_SHORTEST_WATCH_SECONDS = 0.5
_CHANNELS = "v4.channel.k8s.io"


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    """A consistent snapshot. Items of built-in kinds come without `kind` and `apiVersion`."""

    items: list[T]
    resource_version: str


class LogOptions(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    container: str | None = None
    tail_lines: int | None = None
    since_time: str | None = None  # RFC 3339
    limit_bytes: int | None = None
    timestamps: bool = False
    previous: bool = False


class Client(Transport):
    """Use as `async with Client(load_cluster()) as client:`. Every failure is a KubeError.

    At most `max_in_flight` requests run at once, first come first served; watches and followed
    logs are not counted. `qps` of 0 means no rate limit. `timeout` is how long one attempt
    may go without receiving anything. `login_of` is a client whose credentials this one shares,
    so that a person logs in once.
    """

    def __init__(
        self,
        cluster: Cluster,
        *,
        max_in_flight: int = 32,
        qps: float = 0,
        burst: int = 1,
        timeout: float = 30,
        retries: int = 4,
        login_of: "Client | None" = None,
    ) -> None:
        super().__init__(cluster, timeout, login_of)
        self._send = Retrier(self, max_in_flight, qps, burst, retries).send

    async def get(
        self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False
    ) -> bytes:
        path = resource.path(namespace, name)
        accept = _METADATA if metadata_only else JSON
        check = partial(wire.check_kind, resource.kind)
        request = Request("get", resource.plural, "GET", path, accept=accept, check=check)
        return await self._send(request)

    async def get_path(self, path: str) -> bytes:
        """Get a path such as `/version` or `/apis`. Never pass it a user's text."""
        check = partial(wire.decode, wire.Release if path == "/version" else wire.Discovery)
        return await self._send(Request("get", "", "GET", path, check=check))

    async def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        decode: Callable[[bytes], T] = msgspec.json.decode,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        page_size: int | None = 500,
    ) -> Listing[T]:
        """Every matching object, each passed to `decode` as its page arrives (default: dicts)."""
        path = resource.path(namespace)
        accept = _METADATA_LIST if metadata_only else JSON
        items: list[T] = []
        token = None
        while True:
            query = {**_selectors(labels, fields), "limit": page_size, "continue": token}
            request = Request("list", resource.plural, "GET", path, query, accept=accept)
            request.check = partial(wire.decode, wire.StoredList)
            if page_size and page_size > 1:
                request.max_bytes = _MAX_PAGE_BYTES
            try:
                page = wire.decode(wire.Page, await self._send(request))
            except TooLarge:
                page_size = page_size and max(1, page_size // 4)
                continue
            except Gone:
                if token is None:
                    raise
                # The snapshot was compacted away. That cannot happen to an unpaged request.
                items, token, page_size = [], None, None
                continue
            items.extend(decode(bytes(item)) for item in page.items or ())
            if not (token := page.metadata.next_page):
                return Listing(items, page.metadata.resource_version)

    async def create(
        self,
        resource: Resource,
        namespace: str | None,
        body: Body,
        *,
        dry_run: bool = False,
        metadata_only: bool = False,
    ) -> bytes:
        """If an answer is lost, a retry may raise AlreadyExists with `maybe_applied` set."""
        request = _write("create", "POST", resource, namespace, None, body)
        request.accept = _METADATA if metadata_only else JSON
        request.query = {"dryRun": "All" if dry_run else None}
        request.repeatable = dry_run or bool((body.get("metadata") or {}).get("name"))
        return await self._send(request)

    async def replace(
        self, resource: Resource, namespace: str | None, name: str, body: Body
    ) -> bytes:
        """Raises Conflict if the body's `resourceVersion` is no longer the latest."""
        return await self._send(_write("update", "PUT", resource, namespace, name, body))

    async def patch(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        patch: Body | Sequence[Body],
        *,
        subresource: Literal["status"] | None = None,
    ) -> bytes:
        """A merge patch if given a dict, and a JSON patch if given a list of operations.

        Put `metadata.uid` or `metadata.resourceVersion` in a merge patch to make it conditional.
        """
        request = _write("patch", "PATCH", resource, namespace, name, patch, subresource)
        request.repeatable = merge = isinstance(patch, Mapping)  # a JSON patch may append
        request.content_type = f"application/{'merge' if merge else 'json'}-patch+json"
        return await self._send(request)

    async def apply(
        self, resource: Resource, namespace: str | None, body: Body, *, manager: str
    ) -> bytes:
        """A server-side apply. Raises Conflict rather than change another manager's field."""
        request = _write("patch", "PATCH", resource, namespace, body["metadata"]["name"], body)
        request.query = {"fieldManager": manager}
        request.content_type = "application/apply-patch+yaml"
        return await self._send(request)

    async def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        *,
        uid: str | None = None,
        grace_seconds: int | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
    ) -> bytes:
        """Raises NotFound if it is gone, and Conflict if the name now has another `uid`."""
        options = {
            "preconditions": None if uid is None else {"uid": uid},
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": propagation,
        }
        request = _write("delete", "DELETE", resource, namespace, name or "", options)
        request.check = partial(wire.decode, wire.AnyObject)  # the answer may be a Status
        request.repeatable = uid is not None
        return await self._send(request)

    async def logs(self, namespace: str, pod: str, options: LogOptions) -> bytes:
        return await self._send(_log_request(namespace, pod, options, follow=False))

    async def follow_logs(
        self, namespace: str, pod: str, options: LogOptions
    ) -> AsyncGenerator[bytes, None]:
        """Lines, without their line feeds, until the container ends or the server hangs up."""
        request = _log_request(namespace, pod, options, follow=True)
        async with self.stream(request) as chunks:
            async for line in wire.lines(chunks, _LONGEST_LOG_LINE):
                yield line

    @contextlib.asynccontextmanager
    async def attach(self, namespace: str, pod: str, container: str) -> AsyncIterator[Attachment]:
        """What a container prints from now on, unfinished lines included. It gets no input."""
        query = {"container": container, "stdout": "true", "stderr": "true"}
        request = Request("get", "pods/attach", "GET", PODS.path(namespace, pod, "attach"), query)
        async with self.websocket(request, _CHANNELS) as link:
            yield Attachment(link)

    @contextlib.asynccontextmanager
    async def execute(
        self,
        namespace: str,
        pod: str,
        container: str,
        command: Sequence[str],
        *,
        stdin: bool = False,
        tty: bool = False,
    ) -> AsyncIterator[Process]:
        """Start a command in a running container. A terminal has one output, STDOUT."""
        streams = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
        query = {"container": container, "command": list(map(os.fsencode, command)), **streams}
        request = Request("get", "pods/exec", "GET", PODS.path(namespace, pod, "exec"), query)
        async with self.websocket(request, PROTOCOL) as link:
            yield Process(link)

    @contextlib.asynccontextmanager
    async def port_forward(self, namespace: str, pod: str, port: int) -> AsyncIterator[Tunnel]:
        """One TCP connection to a port on the pod's loopback."""
        path = PODS.path(namespace, pod, "portforward")
        request = Request("get", "pods/portforward", "GET", path, {"ports": port})
        async with self.websocket(request, _CHANNELS) as link:
            yield Tunnel(link)

    @contextlib.asynccontextmanager
    async def watch(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        seconds: int = 30,
    ) -> AsyncIterator[AsyncIterator[tuple[str, bytes]]]:
        """One watch: `(type, object)` pairs, bookmarks included, for about `seconds`.

        An ERROR event is raised, as Gone if the version has expired. Since the server ends
        the watch on time, a longer silence shows a dead connection and raises Unreachable.
        """
        seconds += random.randint(0, seconds // 5)  # so that watches do not renew in step
        query = {
            **_selectors(labels, fields),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": seconds,
        }
        accept = _METADATA if metadata_only else JSON
        path = resource.path(namespace)
        request = Request("watch", resource.plural, "GET", path, query, accept=accept)
        started = time.monotonic()
        async with self.stream(request, seconds * 1.25 + 1) as chunks:
            yield _events(chunks, started)


async def _events(chunks: AsyncIterator[bytes], started: float) -> AsyncIterator[tuple[str, bytes]]:
    kind = ""
    async for line in wire.lines(chunks):
        kind, body = wire.read_event(line)
        if kind == "ERROR":
            raise api_error(None, body)
        yield kind, body
    if not kind and time.monotonic() - started < _SHORTEST_WATCH_SECONDS:
        raise NotKubernetes("a watch that ends at once, with no event")


def _selectors(labels: str | None, fields: str | None) -> dict[str, str | None]:
    return {"labelSelector": labels, "fieldSelector": fields}


def _write(
    verb: str,
    method: str,
    resource: Resource,
    namespace: str | None,
    name: str | None,
    body: object,
    subresource: str | None = None,
) -> Request:
    label = f"{resource.plural}/{subresource}" if subresource else resource.plural
    path = resource.path(namespace or "", name, subresource)  # a write is never for all namespaces
    check = partial(wire.check_kind, resource.kind)
    return Request(verb, label, method, path, body=msgspec.json.encode(body), check=check)


def _log_request(namespace: str, pod: str, options: LogOptions, *, follow: bool) -> Request:
    given = {**msgspec.to_builtins(options), "follow": follow or None}
    query = {name: "true" if value is True else value for name, value in given.items()}
    return Request("get", "pods/log", "GET", PODS.path(namespace, pod, "log"), query)
