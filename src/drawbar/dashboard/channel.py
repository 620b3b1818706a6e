"""Messages to one page. Each is a JSON object with a `type`."""

from typing import Any

import msgspec
from aiohttp import web


class Channel:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._last = b""

    async def send(self, type_: str, **fields: Any) -> None:
        self._last = b""
        await self.update(type_, **fields)

    async def update(self, type_: str, **fields: Any) -> None:
        """Like `send`, unless it would repeat the last message."""
        message = msgspec.json.encode({"type": type_, **fields})
        if message != self._last:
            self._last = message
            await self._socket.send_str(message.decode())
