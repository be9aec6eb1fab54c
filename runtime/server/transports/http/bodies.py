"""Reads and writes large bodies within the budget. One whose client has stalled gives way to others."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from ...state.budget import Claim, Claimant, Pool, Use
from .asgi import Receive, Send

T = TypeVar("T")

PIECE = 64 * 1024
"""A body is written in pieces of this size, so that it waits here, where it is counted, and not in the web server."""

PAUSE = 80
"""For how many seconds a client may send nothing. It is longer than clients and balancers keep an idle connection."""

STALLED = 0.5
"""How long it may send or read nothing of a body while others need the room."""

_PATIENCE = 10.0
"""How long an upload waits for room."""


class Transfer:
    """The bytes that wait for one client. `on_loss` is called when they have to go."""

    def __init__(self, pool: Pool, claimant: Claimant, on_loss: Callable[[], None] | None = None) -> None:
        self.claim = Claim(pool, claimant, self)
        self.at_rest = Use.ACTIVE
        """How much it is needed while it is not waiting for the client."""
        self._on_loss = on_loss
        self._timeout: asyncio.Timeout | None = None
        self._since = 0.0
        self._writing: list[bytes] = []
        """What is being written, where `give_way` can free it before whoever needs the room has filled it."""

    def use(self) -> Use:
        """How much it is in use, for the choice of what gives way."""
        if self._timeout is None:
            return self.at_rest
        return Use.ABANDONED if monotonic() - self._since > STALLED else Use.ACTIVE

    def give_way(self) -> None:
        """Make room: end the transfer."""
        self.claim.release()
        self._writing.clear()
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)
        if self._on_loss:
            self._on_loss()

    def close(self) -> None:
        """Release the bytes, and let go of whatever holds them."""
        self.claim.release()
        self._on_loss = None

    async def read(self, first: bytes, receive: Receive, length: int, limit: int) -> bytes:
        """A body that comes in pieces, up to just past the limit. `length` is what its header promised, if anything.

        Raises `TimeoutError` if the rest does not come, and `BusyError` if there is no room for it.
        """
        parts, size = [first], len(first)
        while size <= limit:
            if size > self.claim.amount or length > self.claim.amount:
                await self._reserve(max(size, length))
            event = await self._waiting(receive(), PAUSE)
            if event["type"] != "http.request":
                raise TimeoutError
            parts.append(event.get("body", b""))
            size += len(parts[-1])
            if not event.get("more_body"):
                break
        return b"".join(parts)

    async def write(self, send: Send, data: bytes, more: bool = False) -> None:
        """Write data to which the caller keeps no reference. Raises `TimeoutError` if it has to give way.

        It has no time limit: behind the web server's buffers, a slow reader looks like one that has stopped.
        """
        writing = self._writing = [data]
        size = len(data)
        del data
        try:
            for start in range(0, size or 1, PIECE):
                if not writing:
                    raise TimeoutError
                body, is_last = writing[0][start : start + PIECE], start + PIECE >= size and not more
                await self._waiting(send({"type": "http.response.body", "body": body, "more_body": not is_last}))
        finally:
            writing.clear()

    async def _reserve(self, size: int) -> None:
        latest = monotonic() + _PATIENCE
        while not self.claim.try_resize(size):
            if monotonic() > latest or self.claim.amount:  # Two that each hold a part would wait for each other.
                raise self.claim.pool.refusal()
            await asyncio.sleep(0.1)

    async def _waiting(self, step: Awaitable[T], seconds: float | None = None) -> T:
        self._since, timeout = monotonic(), asyncio.timeout(seconds)
        try:
            async with timeout:
                self._timeout = timeout
                return await step
        finally:
            if self._timeout is timeout:
                self._timeout = None
