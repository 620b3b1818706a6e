"""Sends one HTTP request to an API server, and translates aiohttp's errors into ours.

The time-out is for silence: a body may take any time while its bytes keep coming.
"""

import asyncio
import contextlib
import math
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode, urlsplit

import aiohttp
from yarl import URL

from drawbar import __version__
from drawbar.kube import errors, wire
from drawbar.kube.config import Cluster
from drawbar.kube.credentials import Keyring, Login

Receive = Callable[[float], Awaitable[bytes]]  # waits so many seconds at most, then gives b""

JSON = "application/json, */*"
_CONNECT_SECONDS = 10.0
# Under the default time-out, so that when a request times out on a dead connection, the idle
# connections of the same age have already left the pool.
_IDLE_CONNECTION_SECONDS = 25.0
_PING_SECONDS = 20.0  # under the idle time-outs of load balancers
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


@dataclass(slots=True)
class Request:
    verb: str  # as in RBAC: "list", "create"…
    resource: str
    method: str
    path: str
    query: Mapping[str, object] = field(default_factory=dict)  # None values are left out
    body: bytes | None = None
    content_type: str = "application/json"
    accept: str = JSON
    repeatable: bool = True
    max_bytes: float = math.inf  # of the answer
    check: Callable[[bytes], object] = lambda _: None  # of a whole body; raises NotKubernetes


class WebSocket(NamedTuple):
    """Binary messages. Once the other end has closed, the first two raise Unreachable."""

    receive: Receive
    send: Callable[[bytes], Awaitable[None]]
    drop: Callable[[], None]  # ends the connection at once, from any thread


class Transport:
    """The connections to one cluster, with two hooks that callers may replace.

    `before_write()` is called before every attempt at a write, up to the last moment, and
    refuses it by raising. `after_request(verb, resource, code, seconds)` is called after every
    attempt, with code 0 if no answer came.
    """

    def __init__(self, cluster: Cluster, timeout: float, login_of: "Transport | None") -> None:
        self.cluster = cluster
        self.timeout = timeout
        self.clock_offset = 0.0  # seconds by which the API server's clock is ahead of ours
        self.before_write: Callable[[], None] = lambda: None
        self.after_request: Callable[[str, str, int, float], None] = lambda *_: None
        own_keyring = Keyring(cluster.credentials, cluster.trust)
        self._keyring: Keyring = login_of._keyring if login_of else own_keyring
        self._owns_keyring = login_of is None
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def log_in(self) -> None:
        """Get credentials now, and not with the next request. A plugin may take any time."""
        await self._keyring.login()

    async def close(self) -> None:
        if self._owns_keyring:
            await self._keyring.close()
        if self._session:
            await self._session.close()

    async def attempt(self, request: Request) -> bytes:
        if request.method != "GET":
            self.before_write()
        response, body = await self._exchange(request, None, whole=True)
        response.release()
        with self._naming_server():
            request.check(body)
        return body

    @contextlib.asynccontextmanager
    async def stream(
        self, request: Request, silence_seconds: float | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a long response. It is retried only after a 401."""
        try:
            response, _ = await self._exchange(request, silence_seconds, whole=False)
        except errors.Unauthorized:
            response, _ = await self._exchange(request, silence_seconds, whole=False)
        _probe_while_idle(response)

        async def chunks() -> AsyncIterator[bytes]:
            try:
                while chunk := await response.content.readany():
                    yield chunk
            except _NETWORK_ERRORS as error:
                raise self._unreachable(error) from error

        try:
            with self._naming_server():
                yield chunks()
        finally:
            response.close()

    @contextlib.asynccontextmanager
    async def websocket(self, request: Request, protocol: str) -> AsyncIterator[WebSocket]:
        options = self._options(request, await self._keyring.login())
        code, started = 0, time.monotonic()
        try:
            async with asyncio.timeout(self.timeout):
                link = await self._http().ws_connect(
                    protocols=[protocol], heartbeat=_PING_SECONDS, **options
                )
            code = 101
        except aiohttp.WSServerHandshakeError as error:
            code = error.status
            kind = errors.Forbidden if code == 403 else errors.ApiError
            raise kind(code, "", f"{request.resource} was refused with status {code}") from error
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from error
        finally:
            self.after_request(request.verb, request.resource, code, time.monotonic() - started)

        async def receive(seconds: float) -> bytes:
            try:
                message = await link.receive(seconds)
            except TimeoutError:
                return b""
            except _NETWORK_ERRORS as error:
                raise self._unreachable(error) from error
            if message.type is not aiohttp.WSMsgType.BINARY:
                raise self._unreachable(ConnectionError())
            return bytes(message.data)

        async def send(data: bytes) -> None:
            try:
                await link.send_bytes(data)
            except _NETWORK_ERRORS as error:
                raise self._unreachable(error) from error

        def drop() -> None:
            with contextlib.suppress(OSError):
                if connected := link.get_extra_info("socket"):
                    connected.shutdown(socket.SHUT_RDWR)

        try:
            yield WebSocket(receive, send, drop)
        finally:
            await link.close()

    async def _exchange(
        self, request: Request, silence_seconds: float | None, *, whole: bool
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        cluster, login = self.cluster, await self._keyring.login()
        options = self._options(request, login)
        options["headers"].append(("Accept", request.accept))
        if request.body is not None:
            options["headers"].append(("Content-Type", request.content_type))
        limits = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence_seconds)
        options |= {"data": request.body, "allow_redirects": False, "timeout": limits}
        code, started, response = 0, time.monotonic(), None
        try:
            async with asyncio.timeout(self.timeout) as limit:
                response = await self._http().request(request.method, **options)
                is_read = whole or response.status >= 300
                body = await self._read(response, limit, request.max_bytes) if is_read else b""
            code = response.status
            self._compare_clocks(response.headers.get("Date"), time.monotonic() - started)
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error, has_begun=response is not None) from error
        finally:
            self.after_request(request.verb, request.resource, code, time.monotonic() - started)
        if code == 401:
            self._keyring.reject(login)
            refusal = f"{cluster.server} refused the credentials of {cluster.origin}"
            remedy = "they may have expired: log in again"
            raise errors.Unauthorized(code, "Unauthorized", f"{refusal}; {remedy}")
        location = response.headers.get("Location", "")
        if what := wire.foreign_headers(code, response.content_type, location):
            response.close()
            raise errors.NotKubernetes(what, self._server)
        if code >= 300:
            raise errors.api_error(code, body, response.headers.get("Retry-After", ""))
        return response, body

    def _compare_clocks(self, date: str | None, seconds_taken: float) -> None:
        """Correct the offset by the least that fits this Date header, which is in whole seconds."""
        if parsed := parsedate_tz(date):
            least = mktime_tz(parsed) - time.time()
            self.clock_offset = min(max(self.clock_offset, least), least + 1 + seconds_taken)

    async def _read(
        self, response: aiohttp.ClientResponse, limit: asyncio.Timeout, max_bytes: float
    ) -> bytes:
        chunks, size, loop = [], 0, asyncio.get_running_loop()
        try:
            while not response.content.at_eof():
                if not response.content.is_eof():  # a small body comes whole with its headers
                    limit.reschedule(loop.time() + self.timeout)
                chunks.append(await response.content.readany())
                if (size := size + len(chunks[-1])) > max_bytes:
                    raise errors.TooLarge(f"the answer has over {max_bytes:.0f} bytes")
        except BaseException:
            response.close()
            raise
        return b"".join(chunks)

    def _options(self, request: Request, login: Login) -> dict[str, Any]:
        """The arguments that aiohttp takes for both a request and a WebSocket."""
        cluster, headers = self.cluster, [*self.cluster.headers]
        if login.credential.authorization:
            headers.append(("Authorization", login.credential.authorization))
        query = urlencode({k: v for k, v in request.query.items() if v is not None}, doseq=True)
        url = URL(f"{cluster.server}{request.path}{'?' if query else ''}{query}", encoded=True)
        return {
            "url": url,
            "headers": headers,
            "ssl": login.tls,
            "server_hostname": cluster.server_name if url.scheme == "https" else None,
            "proxy": cluster.proxy,
        }

    def _http(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=_CheckingConnector(lambda: self.before_write()),
                headers={"User-Agent": f"drawbar/{__version__}"},
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            # aiohttp would repeat a DELETE on its own, which can remove a successor.
            self._session._retry_connection = False
        return self._session

    @property
    def _server(self) -> str:
        server = f"the cluster at {self.cluster.server} ({self.cluster.origin})"
        if self.cluster.proxy:
            server += f" through the proxy {urlsplit(self.cluster.proxy).hostname}"
        return server

    @contextlib.contextmanager
    def _naming_server(self) -> Iterator[None]:
        try:
            yield
        except errors.NotKubernetes as error:
            raise errors.NotKubernetes(error.what, self._server) from error

    def _unreachable(self, error: Exception, *, has_begun: bool = False) -> errors.Unreachable:
        server = self._server
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return errors.BadCertificate(
                f"cannot trust the certificate of {server}: {why.rstrip('.')}; "
                "check certificate-authority and tls-server-name in the kubeconfig"
            )
        if isinstance(error, aiohttp.ClientConnectorError):
            why = _describe(error.os_error)
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            why = f"the proxy answered {error.status}"
        elif isinstance(error, aiohttp.ConnectionTimeoutError):
            why = f"no connection in {_CONNECT_SECONDS:g} s"
        elif isinstance(error, aiohttp.ClientResponseError):
            return errors.NotKubernetes("data that is not HTTP", server)
        elif has_begun:
            stalled = f"stopped for {self.timeout:g} s"
            what = stalled if isinstance(error, TimeoutError) else "closed the connection"
            return errors.Unreachable(f"{server} {what} in the middle of an answer")
        elif isinstance(error, TimeoutError):
            return errors.Unreachable(f"no answer in time from {server}")
        else:
            return errors.Unreachable(f"lost the connection to {server}")
        return errors.CannotConnect(
            f"cannot reach {server}: {why}; check that it is up, and your network or VPN"
        )


class _CheckingConnector(aiohttp.TCPConnector):
    """Calls `before_write` again once a write has its connection, which can take seconds."""

    def __init__(self, before_write: Callable[[], None]) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS)
        self._before_write = before_write

    async def connect(
        self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any
    ) -> aiohttp.connector.Connection:
        connection = await super().connect(req, *args, **kwargs)
        if req.method != "GET":
            try:
                self._before_write()
            except BaseException:
                connection.close()
                raise
        return connection


def _describe(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    return os.strerror(error.errno).lower() if error.errno else "the connection was closed"


def _probe_while_idle(response: aiohttp.ClientResponse) -> None:
    """Have the kernel notice a vanished peer within a minute, however quiet the stream is."""
    transport = response.connection.transport if response.connection else None
    link = transport.get_extra_info("socket") if transport else None
    if link is None:
        return
    with contextlib.suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # macOS calls the first of these TCP_KEEPALIVE.
        timers = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}
        for name, value in timers.items():
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
