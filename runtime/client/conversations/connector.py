"""Keeps a client connected: when a conversation is lost, the next call negotiates another."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ..errors import ConnectError, RequestTimeoutError
from ..transports.destination import Destination
from .connection import Connection
from .conversation import Conversation
from .era_memory import EraMemory
from .host import Host
from .invocation import Invocation
from .negotiation import Negotiation

_NOT_OPEN = "The client is not open; use it in a `with` or `async with` block, or open() it"


class Connector:
    """Opens and closes the conversations with one server.

    Args:
        destination: Where the server is.
        host: The application.
        revisions: Those to speak, newest first.
        memory: How servers want to be greeted.
        timeout: The seconds that one negotiation may take.
        reconnects: Whether to begin anew where the server has lost what it kept for the client.
        watches: Whether the application takes messages that belong to no request.
    """

    def __init__(
        self,
        destination: Destination,
        host: Host,
        revisions: Sequence[str],
        memory: EraMemory,
        *,
        timeout: float | None,
        reconnects: bool,
        watches: bool,
    ) -> None:
        self.destination = destination
        self.host = host
        self.is_open = False
        self.log_level: str | None = None
        """What the application has chosen, which each new session is told."""
        self._revisions = revisions
        self._memory = memory
        self._timeout = timeout
        self._reconnects = reconnects
        self._watches = watches
        self._current: Conversation | None = None
        self._connecting: asyncio.Task[Conversation] | None = None
        self._retiring: set[asyncio.Task[None]] = set()

    @property
    def current(self) -> Conversation:
        """The last conversation that was agreed, which may have ended. Raises `ConnectError` before the first."""
        if self._current is None:
            raise ConnectError(_NOT_OPEN)
        return self._current

    @property
    def is_stateful(self) -> bool:
        """Whether the server can keep something for this client, in a session or a process."""
        return self.current.opening.has_session or self.destination.is_command

    @property
    def is_lost(self) -> bool:
        """Whether such a session or process has ended, and no other has begun."""
        return self._current is not None and self._current.connection.ended.is_set() and self.is_stateful

    @property
    def may_connect(self) -> bool:
        """Whether `conversation` has one to give, or would negotiate one."""
        return self.is_open and (self._reconnects or not self.is_lost)

    async def open(self) -> None:
        """Connect, unless that is done."""
        if not self.is_open:
            self.is_open, self._current = True, None
        await self.conversation()

    async def conversation(self) -> Conversation:
        """One that can take a request. A caller that is cancelled leaves the attempt to connect running."""
        if self._current is not None and not self._current.connection.ended.is_set():
            return self._current
        if not self.may_connect:
            raise ConnectError("The connection to the server has ended" if self.is_open else _NOT_OPEN)
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        connecting = self._connecting
        await asyncio.wait([connecting])
        if connecting.cancelled():
            raise ConnectError("The client was closed")
        return connecting.result()

    async def close(self, patience: float) -> None:
        """End the conversation, and any attempt to connect."""
        self.is_open = False
        pending: list[asyncio.Task[Any]] = [*self._retiring]
        if self._connecting and self._connecting.cancel():
            pending.append(self._connecting)
        try:
            if pending:
                await asyncio.wait(pending)
        finally:
            if self._current:
                await self._current.connection.close(patience)

    async def _connect(self) -> Conversation:
        if self._current:
            retiring = asyncio.create_task(self._retire(self._current.connection))
            self._retiring.add(retiring)
            retiring.add_done_callback(self._retiring.discard)
        try:
            async with Invocation("the first message", self._timeout, self.destination):
                negotiation = Negotiation(self.destination, self.host, self._revisions, self._memory, self._timeout)
                conversation = await negotiation.run()
                try:
                    await self._settle_in(conversation)
                except BaseException:
                    await conversation.connection.close()
                    raise
        except RequestTimeoutError as error:
            raise ConnectError(error.message) from None
        self.host.on_outdated(None)
        self._current = conversation
        return conversation

    async def _settle_in(self, conversation: Conversation) -> None:
        if self._watches or self.log_level:
            await conversation.opening.watch()
        if self.log_level:
            await conversation.opening.restore_log_level(self.log_level)

    async def _retire(self, connection: Connection) -> None:
        """Close a connection once the calls that still run on it are done."""
        while self.is_open and not connection.is_idle:
            await asyncio.sleep(0.05)
        await connection.close(patience=0.2)
