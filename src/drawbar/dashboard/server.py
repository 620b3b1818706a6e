"""The HTTP server, and its access control.

Static files need no token. Cluster data is sent only after the page has sent the token, and on
WebSockets, since browsers limit how many other streams may be open. The token is not a cookie,
because a browser would send that to every other port of this machine.
"""

import asyncio
import contextlib
import errno
import os
import re
import secrets
from collections.abc import AsyncIterator
from importlib import resources
from typing import Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from drawbar.client.logs.merging import Selection
from drawbar.client.tasks import cancelling
from drawbar.common.text import printable
from drawbar.dashboard.board import Board
from drawbar.dashboard.channel import Channel
from drawbar.dashboard.job_page import show_job, show_stacks
from drawbar.dashboard.logs import send_download, show_logs

USUAL_PORT = 8642
_BAD_TOKEN = 4401
_GREETING_SECONDS = 10
# Any port, since a tunnel may use another. Other names are refused, against DNS rebinding.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class CannotListen(Exception):
    pass


class _Greeting(msgspec.Struct):
    """The one message that a page sends."""

    token: str
    view: Literal["list", "job", "logs", "download", "stacks"]
    job: tuple[str, str, str] = ("", "", "")
    replica: str = ""  # or a role; empty for all
    container: str = ""  # empty for the training container
    attempt: int | None = None


@contextlib.asynccontextmanager
async def serving(board: Board, port: int | None) -> AsyncIterator[str]:
    """Serve, and yield the URL to open. With no port, use the default or else any free one."""
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(board, token), access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await _listen(runner, port)
        # A fragment is never sent, so it reaches no log.
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/#token={token}"
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int | None) -> None:
    wanted = USUAL_PORT if port is None else port
    try:
        await web.TCPSite(runner, "127.0.0.1", wanted).start()
    except OSError as error:
        if port is not None or error.errno != errno.EADDRINUSE:
            raise CannotListen(
                f"--port: cannot listen on 127.0.0.1:{wanted} ({os.strerror(error.errno or 0)}); "
                "choose another, or 0 for any"
            ) from error
        await _listen(runner, 0)


def _application(board: Board, token: str) -> web.Application:
    folder = resources.files(__package__) / "static"
    files = {each.name: each.read_bytes() for each in folder.iterdir()}

    async def file(request: web.Request) -> web.Response:
        name = request.match_info.get("file", "index.html")
        type_ = _TYPES.get(name.rpartition(".")[2])
        if name not in files or not type_:
            raise web.HTTPNotFound
        return web.Response(body=files[name], content_type=type_, charset="utf-8")

    async def live(request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(max_msg_size=4096, heartbeat=30, compress=False)
        await socket.prepare(request)
        if greeting := await _authenticate(socket, token):
            await _until_closed(socket, asyncio.create_task(_show(board, greeting, socket)))
        else:
            await socket.close(code=_BAD_TOKEN)
        return socket

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[_check_host_and_origin])
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/", file)
    app.router.add_get("/jobs/{namespace}/{kind}/{name}", file)
    app.router.add_get("/static/{file}", file)
    app.router.add_get("/live", live)
    return app


@web.middleware
async def _check_host_and_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    own_origin = f"http://{host}"
    if not _OWN_HOST.fullmatch(host) or request.headers.get("Origin", own_origin) != own_origin:
        raise web.HTTPForbidden(
            text="The dashboard answers only its own pages, at 127.0.0.1 or localhost.\n"
        )
    return await handler(request)


async def _authenticate(socket: web.WebSocketResponse, token: str) -> _Greeting | None:
    try:
        message = await socket.receive_str(timeout=_GREETING_SECONDS)
        greeting = msgspec.json.decode(message, type=_Greeting)
    except (TimeoutError, TypeError, msgspec.DecodeError):
        return None
    return greeting if secrets.compare_digest(greeting.token.encode(), token.encode()) else None


async def _until_closed(socket: web.WebSocketResponse, showing: asyncio.Task[None]) -> None:
    closed = asyncio.create_task(socket.receive())
    async with cancelling([showing, closed]):
        await asyncio.wait([showing, closed], return_when=asyncio.FIRST_COMPLETED)
        if showing.done():
            with contextlib.suppress(ConnectionError):
                showing.result()


async def _show(board: Board, greeting: _Greeting, socket: web.WebSocketResponse) -> None:
    channel, origin = Channel(socket), printable(board.connection.client.cluster.origin)
    await channel.send("hello", origin=origin, namespace=board.namespace)
    job = board.find(*greeting.job)
    connection = board.connection.within(greeting.job[0])
    chosen = Selection([greeting.replica] if greeting.replica else [], greeting.container or None)
    match greeting.view:
        case "list":
            await board.show(channel)
        case "job":
            await show_job(board, greeting.job, channel)
        case "logs" if job:
            await show_logs(board, job, chosen, greeting.attempt, channel)
        case "download" if job:
            await send_download(connection, job, chosen, greeting.attempt, channel)
        case "stacks" if job:
            await show_stacks(connection, job, channel)
        case _:
            await channel.send("end", error="the job has been deleted")
