"""What callers can hold while no work is done for them: connections, and answers that they do not read.

Whoever has kept the server waiting longest gives way. So a probe or a real caller always gets in, and no call is
refused after it was recorded.
"""

import asyncio
import math
from collections import OrderedDict
from contextlib import suppress
from typing import Any, cast

from aiohttp import web
from prometheus_client import Counter

from engine.runtime.metrics import from_zero
from engine.web.http import guard, limits
from engine.web.http.problems import Problem, refusal
from engine.web.http.router import Handler

_SPARE = 32
"""Connections that are never at work, so that one can always give way to a probe."""
_SMALL_BYTES = 4_096
_IDLE_S = 620
"""Longer than load balancers keep their connections, so that they never send on one that is being closed."""
_OPTIONS: dict[str, Any] = {"access_log": None, "auto_decompress": False, "keepalive_timeout": _IDLE_S}

_DROPPED = from_zero(
    Counter("engine_http_dropped_connections", "Connections that had to give way", ["reason"]),
    ("idle", "unread"),
)


class Connections(web.Server):
    """aiohttp's server, with at most `most` connections."""

    def __init__(self, handler: Handler, most: int) -> None:
        super().__init__(self._serve)
        self._handler, self._most = handler, most
        self._open: OrderedDict[_Connection, None] = OrderedDict()
        """In the order of their last use."""
        self._calls: dict[_Connection, web.BaseRequest] = {}
        self._unsent: dict[_Connection, int] = {}

    def __call__(self) -> _Connection:
        return _Connection(self)

    def opened(self, connection: _Connection) -> None:
        self._open[connection] = None
        if len(self._open) > self._most:
            self.drop(next(other for other in self._open if not self._at_work(other)), "idle")

    def closed(self, connection: _Connection) -> None:
        self._open.pop(connection, None)
        self.unblocked(connection)

    def blocked(self, connection: _Connection, size: int) -> None:
        """The system has taken all that it will of an answer of `size` bytes. All of it is held until it is sent."""
        excess = sum(self._unsent.values()) + size - limits.UNSENT_BYTES
        while excess > 0 and self._unsent:
            oldest = next(iter(self._unsent))
            excess -= self._unsent[oldest]
            self.drop(oldest, "unread")
        self._unsent[connection] = size

    def unblocked(self, connection: _Connection) -> None:
        self._unsent.pop(connection, None)

    def drop(self, connection: _Connection, reason: str) -> None:
        self.closed(connection)
        connection.wire.abort()  # closing would wait for the caller to read
        _DROPPED.labels(reason).inc()

    def _at_work(self, connection: _Connection) -> bool:
        """Whether the caller waits for the server, and not the server for the caller."""
        call = self._calls.get(connection)
        return call is not None and call.content.is_eof()

    def _made_place(self) -> bool:
        """For one more call, by dropping the oldest one whose body is still to come."""
        for other in self._calls:
            if other in self._open and not self._at_work(other):
                self.drop(other, "idle")
                return True
        return False

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        connection = cast(_Connection, request.protocol)
        if connection not in self._open:
            raise ConnectionResetError  # a pipelined call of a caller who has gone
        full = len(self._calls) >= self._most - _SPARE
        if full and request.path not in guard.OPEN_PATHS and not self._made_place():
            response = refusal(Problem("overloaded", "too many calls are under way; try again shortly"))
            response.headers.extend(guard.HEADERS)
            return response
        self._open.move_to_end(connection)
        self._calls[connection] = request
        try:
            response = await self._handler(request)
        finally:
            del self._calls[connection]
            if connection in self._open:
                self._open.move_to_end(connection)
        if isinstance(response.body, bytes) and len(response.body) > _SMALL_BYTES:
            # Sent from here, since aiohttp keeps a connection's last answer until its next call.
            connection.answer_bytes = len(response.body)
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            response.body, connection.answer_bytes = None, _SMALL_BYTES
        return response


class _Connection(web.RequestHandler):
    wire: asyncio.Transport
    """aiohttp forgets its own `transport` once it has asked it to close."""

    def __init__(self, server: Connections) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **_OPTIONS)
        self.answer_bytes = _SMALL_BYTES
        self._server = server
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.wire = cast(asyncio.Transport, transport)
        # Any unsent byte pauses writing, and aiohttp starts no pipelined call while it is paused.
        self.wire.set_write_buffer_limits(0)
        super().connection_made(transport)
        self._server.opened(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._stop_timer()
        self._server.closed(self)
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._server.blocked(self, self.answer_bytes)
        self._expect_reading()

    def resume_writing(self) -> None:
        self._stop_timer()
        self._server.unblocked(self)
        super().resume_writing()

    def _expect_reading(self, before: float = math.inf) -> None:
        if (unsent := self.wire.get_write_buffer_size()) < before:
            self._timer = asyncio.get_running_loop().call_later(limits.READ_S, self._expect_reading, unsent)
        else:
            self._server.drop(self, "unread")

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
