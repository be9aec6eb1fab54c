"""What the bridge holds of the upstream server for one owner: its connection, turns and subscriptions."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

from ...runtime.client import Client
from ...runtime.client.call import Call
from ...runtime.client.changes import CHANGES, UPDATED
from ...runtime.client.connection import Connection
from ...runtime.client.reading import LISTS
from ...runtime.errors import McpError, MethodNotFoundError
from ...runtime.server import Context, Server
from ...runtime.server.usage import CALLS
from ...runtime.tables import Json
from .link import ROOTS, Link
from .relaying import can_be_asked, least_level
from .turns import Turns

_METHODS = {topic.name: method for method, topic in CHANGES.items()}


class Upstream:
    """It belongs to a legacy session, or else to the modern clients of one `owner`."""

    def __init__(self, server: Server, connect: Callable[..., Client]) -> None:
        self.server = server
        self.owner = ""
        self.is_session = False
        self.has_begun = False
        """Whether the session's handshake is over."""
        self.is_shared = False
        """Whether its calls may come from clients that must not hear of each other."""
        self.level: str | None = None
        """What the session asked for with `logging/setLevel`."""
        self.turns = Turns()
        self._connect = connect
        self._link = Link(self, connect)
        self._retired: set[Link] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._moving: asyncio.Task[None] | None = None
        self._followers: dict[str | None, tuple[asyncio.Task[None], asyncio.Future[bool]]] = {}
        self._subscribers: dict[str, int] = {}
        self._used = monotonic()

    @property
    def client(self) -> Client:
        return self._link.client

    @property
    def idle_for(self) -> float:
        return 0 if self._link.calls or self._retired or self._subscribers else monotonic() - self._used

    def level_for(self, ctx: Context | None) -> str | None:
        # A session that has set no level leaves it to the server what to send.
        if self.is_session:
            return self.level or least_level()
        return ctx.log_level if ctx else None

    async def connection(self) -> Connection:
        self._used = monotonic()
        while self._moving and not self._moving.done():
            await asyncio.wait([self._moving])
        connection = await self.client.session.connection()
        if None not in self._followers and self.owner:
            # Any client may listen for changes to the lists, and a legacy one does so without saying.
            await asyncio.wait([self._follow(None)], timeout=2)
        return connection

    async def close(self) -> None:
        await asyncio.gather(*map(_close, [self._link, *self._retired]), *self._chores)
        for task, _ in self._followers.values():
            task.cancel()

    async def request(self, ctx: Context, connection: Connection, method: str, params: Json, call: Call) -> Json:
        """Send a client's request, and see a task through to its end."""
        call.is_relayed, call.wants_progress = True, ctx.progress_token is not None
        call.log_level = self.level_for(ctx)
        is_legacy = connection.revision.era == "legacy"
        # A modern server sends nothing that names no call, except for logs on stdio, which some send unasked.
        may_log = self.is_shared or call.log_level is not None
        in_doubt = is_legacy or (may_log and connection.transport.kind != "streamable-http")
        takes_turn, link = in_doubt and not self.is_session and method not in LISTS, None
        try:
            async with call:
                if takes_turn:
                    alone = call.log_level is not None or (is_legacy and method in CALLS and can_be_asked(ctx))
                    await self.turns.take(ctx, alone)
                try:
                    if takes_turn and self.is_shared:
                        await self._clear_of_others(ctx, alone)
                    link = self._link
                    link.calls[ctx] = call
                    if link.lacks_roots and takes_turn and method in CALLS and ctx.supports("roots"):
                        await link.offer_roots(ctx)
                    if is_legacy and takes_turn and call.log_level and not link.client.session.log_level:
                        await self.set_level(least_level())
                    result = await link.send(ctx, method, params, call, takes_turn)
                finally:
                    if takes_turn:
                        self.turns.give_back(ctx)
                if method == "tools/call" and result.get("resultType") != "input_required":
                    result = await link.conclude(ctx, params.get("name"), result, call)
                await link.return_borrowed(ctx)
                return result
        finally:
            self._used = monotonic()
            if link:
                link.forget(ctx)
                if link in self._retired and not link.calls:
                    self._retired.remove(link)
                    self._start(_close(link))

    async def set_level(self, level: str) -> None:
        with suppress(MethodNotFoundError):
            await self.client.set_log_level(level)

    async def subscribe(self, uri: str) -> bool:
        """Whether the server will announce changes to a resource."""
        self._subscribers[uri] = self._subscribers.get(uri, 0) + 1
        try:
            return await asyncio.shield(self._follow(uri))
        except BaseException:
            self.unsubscribe(uri)
            raise

    def unsubscribe(self, uri: str) -> None:
        if (left := self._subscribers.pop(uri, 0) - 1) > 0:
            self._subscribers[uri] = left
        elif uri in self._followers:
            self._followers.pop(uri)[0].cancel()

    async def _clear_of_others(self, ctx: Context, hears: bool) -> None:
        """Go over to a fresh connection if this one could show the client of a call what is another's."""
        link = self._link
        is_unsafe = hears and not await link.outwait_strays()
        if not is_unsafe and link.roots is not None and (ctx.method in CALLS or not ctx.supports("roots")):
            # Anonymous clients cannot be told apart, but their roots can.
            roots = (await link.put(ctx, ROOTS, {}))["roots"] if ctx.supports("roots") else []
            is_unsafe = roots != link.roots
        if is_unsafe and link is self._link:
            self._link = Link(self, self._connect)
            if link.calls:
                self._retired.add(link)
            self._moving = self._start(self._move(link))
        if self._moving and not self._moving.done():
            await self.connection()

    async def _move(self, old: Link) -> None:
        for task, _ in self._followers.values():
            task.cancel()
        if old not in self._retired:
            await _close(old)  # First, as it may hold a port or a lock that the next process needs.
        with suppress(McpError):
            await self.client.session.connection()
            await self._link.settle()  # What the server asks as it starts then comes before the call.
        for uri, (task, accepted) in list(self._followers.items()):
            task.cancel()
            self._follow_anew(uri, accepted if not accepted.done() else None)
        if following := [accepted for _, accepted in self._followers.values()]:
            await asyncio.wait(following, timeout=2)
        # The new connection may differ from the old in anything.
        for method, topic in CHANGES.items():
            if self.client.session.current and self.client.supports(topic.capability):
                for params in [{"uri": uri} for uri in self._subscribers] if method == UPDATED else [{}]:
                    self.server.notify(method, params, to=self.owner)

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def _follow(self, uri: str | None) -> "asyncio.Future[bool]":
        if uri not in self._followers:
            self._follow_anew(uri)
        return self._followers[uri][1]

    def _follow_anew(self, uri: str | None, accepted: "asyncio.Future[bool] | None" = None) -> None:
        accepted = accepted or asyncio.get_running_loop().create_future()
        self._followers[uri] = asyncio.create_task(self._relay_changes(self.client, uri, accepted)), accepted

    async def _relay_changes(self, client: Client, uri: str | None, accepted: "asyncio.Future[bool]") -> None:
        while True:
            try:
                connection = await client.session.connection()
                wanted: dict[str, Any] = {"uris": [uri]}
                if uri is None:
                    # A legacy server often announces changes without having declared that it does.
                    suffix = ".listChanged" if connection.revision.era == "modern" else ""
                    wanted = {
                        kind: True for kind in ("tools", "prompts", "resources") if connection.offers(kind + suffix)
                    }
                    if not wanted:
                        return None if accepted.done() else accepted.set_result(False)
                async with client.listen(**wanted) as changes:
                    if not accepted.done():
                        accepted.set_result(bool(changes.accepted))
                    async for change in changes:
                        # The server may name a part of the resource, to which no client has subscribed.
                        params = {} if uri is None else {"uri": uri}
                        self.server.notify(_METHODS[change.kind], params, to=self.owner)
                    if not changes.accepted:
                        return
            except McpError as error:
                if not accepted.done():
                    accepted.set_result(False) if uri is None else accepted.set_exception(error)
                    if error.code is not None:
                        return  # The server has refused. Any other failure may pass.
            await asyncio.sleep(1)


async def _close(link: Link) -> None:
    # With the second after SIGTERM, this stays below the two seconds after which a host kills the bridge itself.
    await link.client.session.close(patience=0.4)
