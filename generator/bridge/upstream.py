"""One connection to the upstream server, and the way back from it to the client whose message it is."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ...generated import META
from ...runtime.client import Client
from ...runtime.client.call import Call
from ...runtime.client.changes import CHANGES
from ...runtime.client.connection import LOG, PROGRESS, Connection
from ...runtime.client.reading import LISTS
from ...runtime.client.tasks import conclude, task_id
from ...runtime.errors import InternalError, McpError, MethodNotFoundError
from ...runtime.server import Context, Server
from ...runtime.tables import Json
from .relaying import can_be_asked, is_loud_enough, least_level, relayed
from .turns import Turns

_METHODS = {topic.name: method for method, topic in CHANGES.items()}


class Upstream:
    """It belongs to a legacy session, or else is shared by the modern clients of one `owner`."""

    def __init__(self, server: Server, connect: Callable[..., Client], capabilities: Json) -> None:
        self.owner = ""
        self.is_session = False
        self.level: str | None = None
        """What the session asked for with `logging/setLevel`."""
        self.client = connect(
            capabilities=capabilities, on_request=partial(self._ask, None), on_notification=partial(self._pass_on, None)
        )
        self.client.session.is_open = True
        self._server = server
        self._turns = Turns()
        self._calls: list[Context] = []
        self._tasks: dict[str, Context] = {}
        self._questions: dict[asyncio.Task[Json], Context] = {}
        self._followers: dict[str | None, tuple[asyncio.Task[None], asyncio.Future[bool]]] = {}
        self._subscribers: dict[str, int] = {}
        self._used = monotonic()

    @property
    def idle_for(self) -> float:
        return 0 if self._calls or self._subscribers else monotonic() - self._used

    async def connection(self) -> Connection:
        self._used = monotonic()
        connection = await self.client.session.connection()
        if None not in self._followers and self.owner:
            # Any client may listen for changes to the lists, and a legacy one does so without saying.
            await asyncio.wait([self._follow(None)], timeout=2)
        return connection

    async def close(self) -> None:
        await self.client.session.close(patience=1)  # Less than a host gives the bridge itself.
        for task, _ in self._followers.values():
            task.cancel()

    async def request(self, ctx: Context, method: str, params: Json, call: Call) -> Json:
        """Send a client's request, and see a task through to its end."""
        connection, session = await self.connection(), self.client.session
        call.is_relayed, call.wants_progress = True, ctx.progress_token is not None
        call.ask, call.notice, call.log_level = partial(self._ask, ctx), partial(self._pass_on, ctx), self._level(ctx)
        is_legacy = connection.revision.era == "legacy"
        if is_legacy and not self.is_session and call.log_level and not session.log_level:
            await self.set_level(least_level())
        # A modern server sends nothing that names no call, except for logs on stdio.
        in_doubt = is_legacy or (call.log_level is not None and connection.transport.kind != "streamable-http")
        takes_turn = in_doubt and not self.is_session and method not in LISTS
        if takes_turn:
            await self._turns.take(ctx, alone=call.log_level is not None or can_be_asked(ctx))
        self._calls.append(ctx)
        task, abandoned = None, None
        try:
            async with call:
                try:
                    result = await session.perform(method, params, call)
                except asyncio.CancelledError:
                    abandoned = call
                    raise
                finally:
                    if takes_turn:
                        self._turns.give_back(ctx, abandoned)
                if method != "tools/call" or result.get("resultType") == "input_required":
                    return result
                if (task := task_id(result)) is not None:
                    self._tasks[task], call.log_level = ctx, None
                    await ctx.become_task()
                return await conclude(session, params.get("name"), result, call)
        finally:
            self._calls.remove(ctx)
            # A session can still answer after its call, and the question may have been another call's.
            for question in [each for each, asked in self._questions.items() if asked is ctx and not self.is_session]:
                question.cancel()
            self._tasks.pop(task or "", None)
            self._used = monotonic()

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

    def _follow(self, uri: str | None) -> "asyncio.Future[bool]":
        if uri not in self._followers:
            accepted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._followers[uri] = asyncio.create_task(self._relay_changes(uri, accepted)), accepted
        return self._followers[uri][1]

    async def _relay_changes(self, uri: str | None, accepted: "asyncio.Future[bool]") -> None:
        wanted: dict[str, Any] = {"uris": [uri]}
        if uri is None:
            wanted = {kind: True for kind in ("tools", "prompts", "resources") if self.client.supports(kind)}
        while True:
            try:
                async with self.client.listen(**wanted) as changes:
                    if not accepted.done():
                        accepted.set_result(bool(changes.accepted))
                    async for change in changes:
                        params = {} if change.uri is None else {"uri": change.uri}
                        self._server.notify(_METHODS[change.kind], params, to=self.owner)
                    if not changes.accepted:
                        return
            except McpError as error:
                if not accepted.done():
                    return accepted.set_result(False) if uri is None else accepted.set_exception(error)
            await asyncio.sleep(1)

    def _level(self, ctx: Context) -> str | None:
        # A session that has set no level leaves it to the server what to send.
        return (self.level or least_level()) if self.is_session else ctx.log_level

    def _addressee(self, ctx: Context | None, params: Json, is_sure: bool) -> Context | None:
        """Whose a message is. The client's connection says `ctx`, which for logs and questions may be a guess."""
        meta = params.get("_meta")
        related = meta.get(META["related_task"]) if isinstance(meta, dict) else None
        if isinstance(related, dict) and (named := self._tasks.get(str(related.get("taskId")))):
            return named
        if self.is_session:
            return ctx or next(iter(self._calls), None)
        if ctx and (is_sure or self.client.era == "modern"):
            return ctx
        return None if related or self.client.era == "modern" else self._turns.holder

    async def _ask(self, ctx: Context | None, method: str, params: Json) -> Json:
        ctx, params = self._addressee(ctx, params, is_sure=False), relayed(params)
        if self.is_session and not ctx:
            return await self._server.ask(self.owner, method, params)
        if not ctx:
            raise InternalError(f"No client that can answer {method} is waiting for a call")
        question = asyncio.create_task(ctx.ask(method, params))
        self._questions[question] = ctx
        try:
            await self._turns.await_answer(ctx, question)
        finally:
            question.cancel()
            del self._questions[question]
        if not question.done() or question.cancelled():
            raise InternalError("The client did not answer before its call ended or others needed their turn")
        return question.result()

    async def _notify(self, ctx: Context, method: str, params: Json) -> None:
        # While a modern client answers, it has no request open that could carry this.
        while ctx.era == "modern" and (
            open := [each for each, asked in self._questions.items() if asked is ctx and not each.done()]
        ):
            await asyncio.wait(open)
        if method != PROGRESS:
            await ctx.notify(method, params)
        elif ctx.progress_token is not None:
            await ctx.notify(method, {**params, "progressToken": ctx.progress_token})

    def _pass_on(self, ctx: Context | None, method: str, params: Json) -> Awaitable[None] | None:
        if method in CHANGES or method.startswith(("notifications/tasks", "notifications/subscriptions/")):
            return None  # Those of the bridge's own subscriptions and tasks take their place.
        ctx, params = self._addressee(ctx, params, is_sure=method != LOG), relayed(params)
        if method == LOG and not is_loud_enough(params, self._level(ctx) if ctx else self.level or least_level()):
            return None
        if ctx:
            return self._notify(ctx, method, params)
        if self.is_session:
            self._server.notify(method, params, to=self.owner)
        return None
