"""Stands between each socket and uvicorn, to do what uvicorn has no setting for.

It bounds the time and memory that a slow client takes, declines offers of another protocol, and closes connections in
an order that loses no request. To uvicorn it is an asyncio transport on one side and an ASGI application on the other.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from time import monotonic
from typing import Any, cast

import httptools
from msgspec import Struct

from ....override import override
from ...state.budget import SMALL, Claim, Pool, Use
from .asgi import Application, Event, Receive, Send, disconnected
from .bodies import PAUSE, STALLED
from .gathering import GatheringTransport

log = logging.getLogger("mcpgen")

IDLE, SWEEP = PAUSE, 5
"""Seconds."""
LONGEST_HEAD = 1024 * 1024
HEAD_MEMORY = 64 * 1024 * 1024
"""For the heads of all connections, beyond the first few kilobytes of each."""

_LINE, _REQUEST = 160, 2048
"""About how many bytes a parsed header takes beside its text, and a request that waits behind another."""
_HEAVY = 64 * 1024
"""A connection whose heads took more is closed after its response, as uvicorn keeps a head until the next one."""
_UPGRADE = re.compile(rb"^upgrade:.*\n", re.IGNORECASE | re.MULTILINE)
_KEY = "mcpgen.connection"


class Reading(Enum):
    """The part of a request that a connection is within."""

    NOTHING = auto()
    HEAD = auto()
    BODY = auto()


_NOTHING, _HEAD, _BODY = Reading  # Looking a member up on its class is slow.


class HttpConnections:
    """The connections of one server. `protocol` is the class that speaks HTTP on each, and calls `app`."""

    def __init__(self, app: Application, protocol: Callable[..., asyncio.Protocol]) -> None:
        self.open: set[HttpConnection] = set()
        self.heads = Pool(HEAD_MEMORY, "bytes for headers")
        self.due: list[GatheringTransport] = []
        self.is_closing = False
        """Whether each response is now the last on its connection."""
        self.arguments: dict[str, Any] | None = None
        """What uvicorn makes a protocol with, once it has made one."""
        self._app = app
        self._protocol = protocol

    def connect(self, **arguments: Any) -> "HttpConnection":
        """The protocol for a new socket. This is what uvicorn is given as `http`."""
        self.arguments = arguments

        def make_protocol(connection: HttpConnection) -> asyncio.Protocol:
            return self._protocol(**arguments | {"app_state": {_KEY: connection}})

        return HttpConnection(self, make_protocol)

    async def serve(self, scope: Event, receive: Receive, send: Send) -> None:
        """The application, with its connection told of each request. This is what uvicorn is given to run."""
        connection: HttpConnection = scope["state"].pop(_KEY)
        response = _Response(self, connection, send)
        try:
            await self._app(scope, receive, response.send)
            if response.is_unfinished and connection in self.open:
                log.info("A response to %s was broken off, as it was not being read", connection.address)
                connection.abort()
                await disconnected(receive)  # uvicorn logs an error unless it has seen the connection go.
        finally:
            connection.request_ended()


class _Response(Struct, gc=False):
    """Tells a connection where its response begins and ends."""

    _connections: HttpConnections
    _connection: "HttpConnection"
    _send: Send
    is_unfinished: bool = False

    def send(self, event: Event) -> Awaitable[None]:
        if event["type"] != "http.response.start":
            return self._send_body(event)
        self._connection.is_responding = self.is_unfinished = True
        if self._connections.is_closing or self._connection.weight > _HEAVY:
            event = {**event, "headers": [*event["headers"], (b"connection", b"close")]}
        return self._send(event)

    async def _send_body(self, event: Event) -> None:
        await self._send(event)
        self._connection.is_responding = self.is_unfinished = event.get("more_body", False)


class HttpConnection(asyncio.Protocol):
    """One socket. A parser of its own, which keeps nothing, tells it where requests begin and end."""

    def __init__(
        self, connections: HttpConnections, make_protocol: "Callable[[HttpConnection], asyncio.Protocol]"
    ) -> None:
        self.address = ""
        self.is_responding = False
        """Whether a response has begun and not ended."""
        self.weight = 0
        """About how many bytes the heads of the unanswered requests take."""
        self._connections = connections
        self._inner = make_protocol(self)
        self._parser = self._new_parser()
        self._reading = _NOTHING
        self._unanswered = 0
        self._held = bytearray()
        """The start of a head. uvicorn gets it whole, so that an offer can be taken out of it."""
        self._head_size = 0
        self._body_size = 0
        """How much of the data in hand belongs to bodies."""
        self._claim: Claim | None = None
        self._progressed = 0.0
        self._idle_sweeps = self._sent = 0

    # What asyncio calls

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._gathering = GatheringTransport(cast(asyncio.Transport, transport), self._connections.due)
        self._transport = cast(asyncio.Transport, self._gathering)
        self.address = (transport.get_extra_info("peername") or ("",))[0]
        self._connections.open.add(self)
        self._inner.connection_made(self._transport)

    @override
    def data_received(self, data: bytes) -> None:
        reading, unanswered = self._reading, self._unanswered
        self._head_size += len(data)
        self._body_size = 0
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            return self._refuse(b"400 Bad Request", "The request is not valid HTTP/1.1")
        except httptools.HttpParserUpgrade as offer:
            is_in_hand = self._unanswered == unanswered + 1 and (reading is not _HEAD or bool(self._held))
            return self._decline(data, offer.args[0], is_in_hand)
        if self._head_size > LONGEST_HEAD:
            return self._refuse(b"400 Bad Request", f"The headers are larger than the limit of {LONGEST_HEAD} bytes")
        self.weight += len(data) - self._body_size
        if self.weight > SMALL and not self._make_room(data, self._unanswered - unanswered):
            return self._refuse(b"503 Service Unavailable", self._connections.heads.refusal().message)
        if self._reading is _HEAD and self._unanswered == unanswered and (reading is _NOTHING or self._held):
            self._held += data
        elif self._held:
            self._inner.data_received(self._take_held() + data)
        else:
            self._inner.data_received(data)

    @override
    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    @override
    def pause_writing(self) -> None:
        self._inner.pause_writing()

    @override
    def resume_writing(self) -> None:
        self._inner.resume_writing()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.discard(self)
        self._release()
        self._inner.connection_lost(None)  # Told of an error, uvicorn would let its timer keep the connection.
        del self._inner, self._parser  # Both refer back to this, and should not wait for the collector.

    # What the parser calls

    def on_message_begin(self) -> None:
        """The parser has met the start of a request."""
        self._reading = _HEAD

    def on_headers_complete(self) -> None:
        """The parser has met the end of its head."""
        self._reading = _BODY
        self._unanswered += 1

    def on_body(self, body: bytes) -> None:
        """The parser has met a part of its body."""
        self._body_size += len(body)
        self._idle_sweeps = self._head_size = 0

    def on_message_complete(self) -> None:
        """The parser has met its end."""
        self._reading = _NOTHING
        self._head_size = 0

    # What the server calls

    @property
    def is_idle(self) -> bool:
        """Whether it has no request to answer."""
        return not self._unanswered

    def request_ended(self) -> None:
        """The application is done with a request."""
        self._unanswered -= 1
        self._idle_sweeps = 0
        if not self._unanswered and self._reading is not _HEAD and self.weight <= _HEAVY:
            self.weight = 0
            if self._claim:
                self._release()

    def sweep(self) -> None:
        """Abort if the client has long sent no request, stopped within one, or read nothing. Call each `SWEEP`."""
        unsent = self._transport.get_write_buffer_size()
        before, self._sent = self._sent, self._gathering.written - unsent
        is_stalled = self._sent == before if unsent else self._waits_for_client()
        self._idle_sweeps = self._idle_sweeps + 1 if is_stalled else 0
        if self._idle_sweeps > IDLE // SWEEP:
            self.abort()

    def close(self) -> None:
        """Close once the client has read what was written."""
        self._transport.close()

    def abort(self) -> None:
        """Close now."""
        self._transport.abort()

    # Its share of the memory for heads

    def use(self) -> Use:
        """Its heads give way when the client is slow to go on."""
        is_stalled = self._waits_for_client() and monotonic() - self._progressed > STALLED
        return Use.ABANDONED if is_stalled else Use.ACTIVE

    def give_way(self) -> None:
        """End it to make room."""
        self._release()
        self.abort()

    def _make_room(self, data: bytes, requests: int) -> bool:
        lines = min(data.count(b"\n"), (len(data) - self._body_size) // 4)
        self.weight += _LINE * lines + _REQUEST * max(0, requests - 1)
        if self._claim is None or self._body_size:
            self._progressed = monotonic()
        self._claim = self._claim or Claim(self._connections.heads, self.address, self)
        return self._claim.try_resize(self.weight)

    def _release(self) -> None:
        self._held.clear()
        if self._claim:
            self._claim.release()
            self._claim = None

    def _waits_for_client(self) -> bool:
        return self._reading is _BODY or not self._unanswered

    # What is not passed on as it came

    def _decline(self, data: bytes, end: int, is_in_hand: bool) -> None:
        """Java's client offers HTTP/2 with each request. uvicorn would drop the body, so it is shown no offer.

        The head ends at `end`. Before it, `data` may hold the last of an earlier body.
        """
        if self._parser.get_method() == b"CONNECT":
            return self._refuse(b"400 Bad Request", "This server is no proxy")
        start = self._body_size
        head, offers = _UPGRADE.subn(b"", self._take_held() + data[start:end])
        if not (is_in_hand and offers and head.lstrip().count(b"\r\n\r\n") == 1):
            return self._refuse(b"400 Bad Request", "An upgrade cannot be offered in a pipeline")
        if start:
            self._inner.data_received(data[:start])
        self._unanswered -= 1
        self._parser = self._new_parser()
        self.data_received(head + data[end:])

    def _refuse(self, status: bytes, reason: str) -> None:
        self._release()
        if not self.is_responding:
            head = b"HTTP/1.1 %b\r\ncontent-type: text/plain\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
            self._transport.write(head % (status, len(reason)) + reason.encode())
        self._transport.close()

    def _take_held(self) -> bytes:
        held = bytes(self._held)
        self._held.clear()
        return held

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(cast(Any, self))
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does, so that both read alike.
        return parser
