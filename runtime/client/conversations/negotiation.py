"""Finds the way of opening and the revision that client and server share (Versioning, "Backward Compatibility")."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from ...protocol.errors import McpError, UnsupportedProtocolVersionError
from ...protocol.tables import Json, Tables
from ..errors import (
    PER_REQUEST_ERRORS,
    ConnectError,
    HttpError,
    InvalidResponseError,
    NegotiationError,
    OutcomeUnknownError,
    StaleConnectionError,
    supported_in,
)
from ..transports.choice import transport_to
from ..transports.destination import Destination
from .conversation import Conversation
from .era_memory import LIFETIME, EraMemory
from .host import Host
from .opening import Handshake, PerRequest

Step: TypeAlias = "asyncio.Task[Json]"
"""A probe or a handshake that is under way."""

_SILENCE = 1.0
"""How long a process that has read a message may say nothing before the next step is tried."""
_LONG_SILENCE = 10.0
"""The same, where giving up means failure or killing a process that may still be starting."""
_HTTP_SILENCE = 10.0
"""How long an HTTP server may hold the probe open before the handshake is tried beside it.

Legacy servers refuse the probe as a rule, so silence more often means a modern one that is busy or starting.
"""
_GUESS_LIFETIME = 600.0
"""How long an HTTP server is remembered as legacy when only its silence says so."""
_GONE = (OutcomeUnknownError, StaleConnectionError)
_PROBE = PerRequest.method


def spoken(tables: Tables, mode: str, revisions: Iterable[str] | None) -> list[str]:
    """The revisions that a client with these settings speaks, newest first. Raises `ValueError` if there is none."""
    pinned = [] if mode in ("auto", "legacy") else [mode]
    if revisions is None:
        revisions = pinned or tables.revisions
    names = [revisions] if isinstance(revisions, str) else list(revisions)
    if unknown := [name for name in (*pinned, *names) if name not in tables.built]:
        built = ", ".join(tables.built)
        raise ValueError(f"{unknown[0]!r} is not one of the modes auto and legacy or the revisions {built}")
    allowed = _with_handshake(tables, tables.built) if mode == "legacy" else pinned or tables.built
    if not (chosen := [name for name in reversed(allowed) if name in names]):
        raise ValueError(f"mode {mode!r} leaves none of the revisions {names}")
    return chosen


class Negotiation:
    """One attempt to connect with some `revisions`, which come newest first.

    `timeout` is the seconds that the caller allows it. The wait for an HTTP probe keeps to half of that, or a second.
    """

    def __init__(
        self, destination: Destination, host: Host, revisions: Sequence[str], memory: EraMemory, timeout: float | None
    ) -> None:
        self._destination = destination
        self._host = host
        self._tables = host.tables
        self._memory = memory
        self._ours = revisions
        self._legacy = _with_handshake(host.tables, revisions)
        self._modern = [name for name in revisions if name not in self._legacy]
        self._steps: list[Step] = []
        self._is_open = False
        self._http_silence = _HTTP_SILENCE if timeout is None else min(_HTTP_SILENCE, max(_SILENCE, timeout / 2))
        self._lifetime = LIFETIME
        """How long what it finds out is remembered."""

    async def run(self) -> Conversation:
        """An agreed conversation. Whatever else was opened is closed."""
        try:
            await self._negotiate()
        except BaseException as error:
            await self._close()
            if isinstance(error, _GONE):
                raise ConnectError(f"Could not connect: {error.message.partition('unknown: ')[2] or error}") from error
            raise
        self._drop_steps()
        return self._conversation

    async def _negotiate(self) -> None:
        if self._legacy and await self._greet_as_remembered():
            return self._remember()
        await self._open()
        if not self._modern:
            return await self._shake_hands()
        if evidence := await self._probe():
            if not self._legacy:
                older = ", ".join(_with_handshake(self._tables, self._tables.openings))
                raise self._failure([], f"the server {evidence}, as those do that speak only {older}")
            if not self._connection.is_agreed:
                await self._fall_back()
            return self._remember()
        self._memory.set(self._destination, "modern")

    async def _greet_as_remembered(self) -> bool:
        """Shake hands without a probe, if that worked last time. False if it no longer does."""
        if (known := self._memory.get(self._destination)) not in ("legacy", "http+sse"):
            return False
        try:
            await self._open(sse=known == "http+sse")
            await self._shake_hands()
        except McpError as error:
            if not (isinstance(error, NegotiationError) or self._is_refusal(error) or _is_a_page(error)):
                raise
            self._memory.set(self._destination, None)
            return False
        except asyncio.CancelledError:
            self._memory.set(self._destination, None)  # A server that has turned modern may ignore the handshake.
            raise
        return True

    def _remember(self) -> None:
        is_sse = self._connection.transport.kind == "http+sse"
        self._memory.set(self._destination, "http+sse" if is_sse else self._conversation.revision.era, self._lifetime)

    # The probe

    async def _probe(self) -> str | None:
        """Agree on a revision if the server is modern. Otherwise say why it seems not to be."""
        probe = self._start(self._modern[0])
        if self._destination.is_command and not await self._wait(_SILENCE, probe):
            if (answered := await self._break_silence(probe)) is None:
                return f"gave no answer to {_PROBE}"
            probe = answered
        elif self._destination.is_url and self._legacy and await self._overtake(probe):
            return f"gave no answer to {_PROBE}"
        await asyncio.wait([probe])
        while not _is_modern(probe) and self._is_refused(probe) and (older := self._spelt_otherwise(self._modern)):
            await asyncio.wait([probe := self._start(older)])
        if _is_modern(probe):
            await self._adopt(probe)
            return None
        error = probe.exception()
        if error is not None and not self._is_refusal(error):
            raise error
        if isinstance(error, _GONE):
            return f"exited in answer to {_PROBE}"
        return f"answered {_PROBE} with {f'an error ({error})' if error else 'another result'}"

    async def _break_silence(self, probe: Step) -> "Step | None":
        """A second message tells a slow process, which then answers the first, from one that ignores the probe.

        Returns the probe that counts, or `None` if the process is not modern.
        """
        second = self._start((self._legacy or self._modern)[0])
        sure = self._legacy and self._connection.transport.unread() is False
        await self._wait(1.5 * _SILENCE if sure else _LONG_SILENCE, probe, second)
        if not (probe.done() and _is_modern(probe)):
            if self._legacy and probe.done():
                await asyncio.wait([second])
            if self._legacy and second.done() and not isinstance(second.exception(), _GONE):
                await self._shake_hands(second)
            else:
                self._connection.ended.set()
            return None
        if self._legacy and await self._wait(_SILENCE, second) and not second.exception():
            await self._open()  # It has now been greeted in both eras. A new process will know only one.
            return self._start(self._modern[0])
        self._conversation.speak(self._tables.load(self._modern[0]))
        return probe

    async def _overtake(self, probe: Step) -> bool:
        """Shake hands on a second connection if the probe is held open. Returns whether that one is now in use.

        A server that is only slow answers the probe too, and then that counts.
        """
        if await self._wait(self._http_silence, probe):
            return False
        rival = Negotiation(self._destination, self._host, self._legacy, EraMemory(), None)
        handshake = asyncio.create_task(rival.run())
        try:
            await asyncio.wait([probe, handshake], return_when=asyncio.FIRST_COMPLETED)
            if probe.done() or handshake.exception() or await self._wait(_SILENCE, probe):
                return False
            await self._close()
            self._use(handshake.result())
            rival._is_open = False
            self._lifetime = _GUESS_LIFETIME
            return True
        finally:
            handshake.cancel()
            await asyncio.gather(handshake, return_exceptions=True)
            await rival._close()

    async def _adopt(self, probe: Step) -> None:
        """Agree on the newest revision that the answer to a probe allows."""
        name, error = self._conversation.revision.name, probe.exception()
        if isinstance(error, UnsupportedProtocolVersionError):
            name = self._choose(supported_in(error))
            if name in self._legacy:
                return await self._shake_hands(self._start(name))
            await asyncio.wait([probe := self._start(name)])
            error = probe.exception()
            if isinstance(error, UnsupportedProtocolVersionError):
                raise self._failure(supported_in(error), f"the server lists {name} but refuses it")
            if error is not None and not (isinstance(error, McpError) and error.code is not None):
                raise error
        description = {} if error else probe.result()
        listed = _names(description.get("supportedVersions"))
        # A server that answers in a modern revision and names only legacy ones prefers a session, for who can have one.
        if listed and (self._legacy or any(self._tables.openings.get(each) != Handshake.form for each in listed)):
            name = self._choose(listed)
        if name in self._legacy:
            return await self._shake_hands(self._start(name))
        await self._conversation.agree(self._tables.load(name), description)

    # The handshake

    async def _fall_back(self) -> None:
        if not self._connection.ended.is_set():
            try:
                return await self._shake_hands()
            except _GONE:  # Some servers answer the probe and die of it later.
                if not self._destination.is_command:
                    raise
        await self._open()
        try:
            await self._shake_hands()
        except NegotiationError:
            # The first process may only have been slow. This one has shown that it is up.
            probe = self._start(self._modern[0])
            if not (await self._wait(_SILENCE, probe) and _is_modern(probe)):
                raise
            await self._adopt(probe)

    async def _shake_hands(self, handshake: "Step | None" = None, may_retry: bool = True) -> None:
        try:
            description = await (handshake or self._start(self._legacy[0]))
        except McpError as error:
            if isinstance(error, _GONE) or not self._is_refusal(error):
                raise
            return await self._after_refusal(error, may_retry)
        name = self._tables.peek(description, "protocolVersion")
        if name in self._legacy:
            return await self._conversation.agree(self._tables.load(name), description)
        # A counter-offer is the server's newest revision. It may speak one of our older ones too.
        ranks = list(self._tables.openings)
        ceiling = min(ranks.index(each) for each in (name, self._conversation.revision.name) if each in ranks)
        if not (older := [each for each in self._legacy if ranks.index(each) < ceiling]):
            raise self._failure(_names([name]), f"the server offers {name}")
        await self._open(sse=self._connection.transport.kind == "http+sse")
        await self._shake_hands(self._start(older[0]), may_retry)

    async def _after_refusal(self, error: McpError, may_retry: bool) -> None:
        if listed := supported_in(error):
            name = self._choose(listed)
            if may_retry and name in self._modern:
                await asyncio.wait([probe := self._start(name)])
                return await self._adopt(probe)
            if may_retry:
                return await self._shake_hands(self._start(name), may_retry=False)
        elif older := self._spelt_otherwise(self._legacy):
            return await self._shake_hands(self._start(older), may_retry)
        elif self._connection.transport.kind == "streamable-http":
            try:
                await self._open(sse=True)
            except McpError as fault:
                if not (self._is_refusal(fault) or _is_a_page(fault)):
                    raise
            else:
                return await self._shake_hands()
        raise self._failure(listed, f"the server refused {Handshake.method}: {error}") from error

    # Reading the answers

    def _is_refusal(self, error: BaseException) -> bool:
        """Whether a failure is the server's reply to what was said, and so says something of its era."""
        if isinstance(error, HttpError):
            return error.is_refusal
        if isinstance(error, _GONE):
            return self._destination.is_command
        return isinstance(error, InvalidResponseError) or (isinstance(error, McpError) and error.code is not None)

    def _is_refused(self, step: Step) -> bool:
        """Whether the server turned a step down, and is still there."""
        error = step.exception()
        return error is not None and not isinstance(error, _GONE) and self._is_refusal(error)

    def _spelt_otherwise(self, names: list[str]) -> str | None:
        """The next older revision whose first request has other keys, which a server that refused this may read."""
        if not self._tables.spellings:
            return None
        conversation, refused = self._conversation, self._conversation.opening.spelling()
        for name in names[names.index(conversation.revision.name) + 1 :]:
            conversation.speak(self._tables.load(name))
            if conversation.opening.spelling() != refused:
                return name
        return None

    def _choose(self, theirs: list[str]) -> str:
        for name in self._ours:
            if name in theirs:
                return name
        raise self._failure(theirs, f"the server speaks {', '.join(theirs) or 'none that it names'}")

    def _failure(self, theirs: list[str], detail: str) -> NegotiationError:
        return NegotiationError(self._ours[::-1], theirs, detail)

    # The connection and its steps

    def _start(self, revision: str) -> Step:
        """Send the probe or the handshake, whichever a revision opens with."""
        self._conversation.speak(self._tables.load(revision))
        self._steps.append(asyncio.create_task(self._conversation.opening.greet()))
        return self._steps[-1]

    async def _wait(self, seconds: float, *steps: Step) -> bool:
        """Wait for one of the steps. Time counts only once a process has read what was sent, and no one signs in."""
        while seconds > 0:
            if (await asyncio.wait(steps, timeout=0.1, return_when=asyncio.FIRST_COMPLETED))[0]:
                return True
            # One that has read the first message and not the second has stopped reading, not yet to start.
            starting = len(steps) == 1 and self._connection.transport.unread()
            seconds -= 0 if starting or self._destination.is_signing_in else 0.1
        return False

    async def _open(self, sse: bool = False) -> None:
        await self._close()
        self._use(Conversation(transport_to(self._destination, sse), self._host, self._tables.load(self._ours[0])))
        await self._connection.open()

    def _use(self, conversation: Conversation) -> None:
        self._conversation, self._connection, self._is_open = conversation, conversation.connection, True

    async def _close(self) -> None:
        self._drop_steps()
        if self._is_open:
            self._is_open = False
            await self._connection.close(patience=0.2)

    def _drop_steps(self) -> None:
        while self._steps:
            step = self._steps.pop()
            if not step.cancel():
                with suppress(asyncio.CancelledError):
                    step.exception()


def _with_handshake(tables: Tables, names: Iterable[str]) -> list[str]:
    return [name for name in names if tables.openings[name] == Handshake.form]


def _is_modern(probe: Step) -> bool:
    error = probe.exception()
    if error is None:
        return isinstance(probe.result().get("supportedVersions"), list)
    return isinstance(error, PER_REQUEST_ERRORS)


def _is_a_page(error: McpError) -> bool:
    """Whether a GET brought something other than an event stream."""
    return isinstance(error, HttpError) and error.status < 400


def _names(value: object) -> list[str]:
    return [name for name in value if isinstance(name, str)] if isinstance(value, list) else []
