"""The part of `Context` that does not come from the schemas."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from math import isfinite
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ... import unions
from ...protocol.headers import mirrored
from ...protocol.jsonrpc import Id
from ...protocol.tables import Era, Json
from ...schema.fields import checked_fields
from ...schema.forms import Answer, form_for
from ...schema.values import to_plain
from ..conversations.forms import Forms
from ..core.call import Call
from ..core.dependencies import Injected
from ..core.home import Homes
from ..state.handles import Handles
from ..state.peers import Caller
from ..state.store import within_handler
from ..worker import Worker
from .porting import context_leftover, explains_leftovers

T = TypeVar("T")

_TURN = 0.001
"""The seconds for which a handler that sends notifications may keep the event loop to itself."""


class ContextBase(Injected):
    """Once a client has retried a request with answers, the properties of the request are those of the retry."""

    __slots__ = ("_call", "_homes", "_worker", "_yielded")

    def __init__(self, call: Call, worker: Worker, homes: Homes) -> None:
        self._call = call
        self._worker = worker
        self._homes = homes
        self._yielded = 0.0

    if not TYPE_CHECKING:
        __getattr__ = context_leftover

    # The request

    @property
    def revision(self) -> str:
        """The revision that the request is served in."""
        return self._call.exchange.revision.name

    @property
    def era(self) -> Era:
        """`legacy` if that revision opens with a handshake, else `modern`."""
        return self._call.exchange.revision.era

    @property
    def method(self) -> str:
        """The request's method, such as `tools/call`."""
        return self._call.exchange.method

    @property
    def params(self) -> Json:
        """The request's params as plain JSON, in the newest shape."""
        return self._call.params

    @property
    def request_id(self) -> Id | None:
        """The request's JSON-RPC id; `None` for a notification."""
        return self._call.exchange.id

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return self._call.exchange.meta

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP headers, by their lower-case names."""
        headers = self._call.exchange.peer.headers or {}
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}

    @property
    def progress_token(self) -> Id | None:
        """The token under which the client wants progress, if it does."""
        token = self.meta.get("progressToken")
        return token if type(token) in (str, int) else None

    @property
    def cancelled(self) -> bool:
        """Whether the call was cancelled or timed out, for a blocking handler to poll. Others get `CancelledError`."""
        return self._call.is_cancelled or self._call.is_overdue

    @property
    def request_state(self) -> str | None:
        """The `request_state` of the `InputRequiredResult` that this handler returned in the round before."""
        return self._call.request_state

    @property
    def input_responses(self) -> Json:
        """The answers to the `InputRequiredResult` that this handler returned, by key, as plain JSON."""
        return self._call.input_responses or {}

    # The client

    @property
    def capabilities(self) -> Json:
        """The client's capabilities, as it declared them."""
        return self._call.exchange.capabilities

    @property
    def client_info(self) -> Json:
        """What the client calls itself. It proves nothing."""
        info = self._call.exchange.client_info
        return info if type(info) is dict else {}

    @property
    def log_level(self) -> str | None:
        """The least severe level of log message that the client asked for."""
        return self._call.exchange.log_level

    @property
    def address(self) -> str | None:
        """The IP address that an HTTP request came from, which may be that of a proxy."""
        return self._call.exchange.peer.address

    @property
    def caller(self) -> Caller | None:
        """The verified identity in the bearer token."""
        return self._call.exchange.peer.caller

    @property
    def session(self) -> str | None:
        """The id of the session, where the revision has them."""
        session = self._call.exchange.session
        return session.id if session else None

    @property
    def owner(self) -> str:
        """A key that identifies the client: the token's issuer and subject, else the session, else the connection.

        Over HTTP, a caller with none of those cannot be told from another, so each of its calls has a key of its own.
        """
        return self._call.owner

    @property
    def handles(self) -> Handles:
        """The caller's handles, which keep a value from one call to the next."""
        call = self._call
        call.handles = call.handles or self._worker.handles_of(call)
        return call.handles

    def supports(self, name: str) -> bool:
        """Whether the client supports a capability, an extension or a feature.

        Args:
            name: A capability such as `sampling.tools`, an extension's identifier, or a feature of the matrix.
                For a method or a field, ask `mcpgen.supports(ctx.revision, name)`.
        """
        return self._call.supports(name)

    def require(self, *names: str) -> None:
        """End the call with an error unless the client supports each of these.

        Args:
            names: As for `supports`.
        """
        self._call.require(names, "This call")

    def require_scopes(self, *scopes: str) -> None:
        """End the call with a scope challenge unless the token has some scopes.

        Args:
            scopes: All that it must have.
        """
        if scopes:
            self._call.require_scopes(scopes)

    def extension(self, identifier: str) -> Json | None:
        """The client's settings for an extension, or `None` if it has not declared it.

        Args:
            identifier: Such as `com.example/charts`.
        """
        is_declared = "/" in identifier and self.supports(identifier)
        return self.capabilities["extensions"][identifier] if is_declared else None

    def use_tool(self, definition: Json) -> None:
        """In a fallback, name the tool that is served, so that its headers are checked and its output is converted.

        Args:
            definition: The tool as it is listed, in plain JSON.
        """
        call = self._call
        call.about = definition
        with suppress(ValueError):  # Clients send no headers for annotations that break the rules.
            call.mirrored = mirrored(definition.get("inputSchema", {}))
            call.exchange.check_mirrored(call.mirrored, self.params.get("arguments", {}))

    # Notifications

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it.

        Args:
            progress: How much is done. A value that is not above the last is not sent.
            total: How much there is to do, if that is known.
            message: What is going on. In a task, it is the status message too.
        """
        call, token, last = self._call, self.progress_token, self._call.reported
        if call.task and message:
            call.task.note_progress(message)
        if token is None or not isfinite(progress) or (last and last[0] is call.exchange and progress <= last[1]):
            return
        call.reported = call.exchange, progress
        params: Json = {"progressToken": token, "progress": progress}
        if total is not None and isfinite(total):
            params["total"] = total
        if message is not None:
            params["message"] = message
        await self._take_turns(call.notify("notifications/progress", params))

    @explains_leftovers
    async def log(self, level: str, data: Any, *, logger: str | None = None) -> None:
        """Send a log message, if the client's level lets it through.

        Args:
            level: From `debug`, `info`, `notice`, `warning` and `error` up to `emergency`.
            data: A text, or anything that has a JSON form.
            logger: The part of the program that it comes from.
        """
        await self._take_turns(self._call.log(level, data if type(data) is str else to_plain(data), logger))

    async def notify(self, method: str, params: Json | None = None) -> None:
        """Send any notification with this request's reply. One that the client does not have is not sent.

        Args:
            method: One of the protocol's, or a vendor's.
            params: In the newest shape.
        """
        entry = self._call.exchange.revision.method("server", method)
        if not (entry and entry.capability and "/" in entry.capability and not self.supports(entry.capability)):
            await self._take_turns(self._call.notify(method, to_plain(params or {})))

    # Input requests

    async def ask(self, method: str, params: Json | None = None, *, key: str | None = None) -> Json:
        """Ask the client for any input, in plain JSON of the newest shape.

        Args:
            method: Such as `roots/list`.
            params: The request's params.
            key: Its name in `inputRequests`.

        Raises:
            CannotAskError: The client cannot be asked, so nothing was sent.
            UnansweredError: No usable answer came.
        """
        return await self._forms.asking.ask(self._call, method, to_plain(params or {}), key)

    @overload
    async def elicit(self, message: str, form: type[T], *, key: str | None = None) -> Answer[T]: ...
    @overload
    async def elicit(self, message: str, form: list[list[T]], *, key: str | None = None) -> Answer[list[T]]: ...
    @overload
    async def elicit(self, message: str, form: list[T], *, key: str | None = None) -> Answer[T]: ...
    @overload
    async def elicit(self, message: str, form: Json, *, key: str | None = None) -> Answer[Json]: ...
    @overload
    async def elicit(self, message: str, *, url: str | None = None, key: str | None = None) -> Answer[None]: ...
    @explains_leftovers
    async def elicit(
        self, message: str, form: Any = None, *, url: str | None = None, key: str | None = None
    ) -> Answer[Any]:
        """Ask the user to fill in a form, to visit a page, or just to agree.

        Args:
            message: What the user reads.
            form: A flat class, a type such as `bool` or `str`, a list of choices, or a JSON Schema.
            url: A page to visit. Ask for secrets there, never in a form.
            key: The request's name in `inputRequests`.

        Returns:
            The `action` and the `value`. It is true only if the user accepted.

        Raises:
            CannotAskError: The client cannot be asked, so nothing was sent.
            UnansweredError: No usable answer came.
        """
        if url is not None and form is not None:
            raise TypeError("a question has a form or a URL, not both")
        sheet = form_for(form)
        params: Json = {"message": message if type(message) is str else to_plain(message)}
        params |= {"requestedSchema": sheet.schema} if url is None else {"mode": "url", "url": to_plain(url)}
        return sheet.read(await self._forms.asking.ask(self._call, "elicitation/create", params, key))

    # Tasks, streams and threads

    async def become_task(self) -> bool:
        """Answer the request with a task, and go on in it.

        Returns:
            False if the client allows no task. The call then just goes on.
        """
        with within_handler():
            return await self._forms.tasks.start(self._call)

    @property
    def task_id(self) -> str | None:
        """The id of the task, if the call is one. It is the same in each run of a durable task, and is a secret."""
        return self._call.task.id if self._call.task else None

    def set_status(self, message: str | None) -> None:
        """Give a task a status message, which stays when it completes. Outside a task this does nothing.

        Args:
            message: The text, or `None` for none.
        """
        if self._call.task:
            self._call.task.set_status(message)

    def release_connection(self, retry: float = 1.0) -> None:
        """Close the HTTP connection and have the client poll, where the revision has that.

        Args:
            retry: The seconds after which the client is to come back.
        """
        exchange = self._call.exchange
        if exchange.open and "stream_polling" in exchange.revision.features:
            exchange.channel.release(retry)

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """In a blocking handler, run one of the async methods and return its result.

        Args:
            work: Such as `ctx.progress(1)`.
        """
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(self._unless_ended(work), self._worker.loop).result()
        work.close()
        raise RuntimeError("wait_for is for blocking handlers; use await here")

    # For the generated methods

    async def _send(self, method: str, model: Any, fields: Json) -> None:
        await self.notify(method, checked_fields(fields, model, f"the notification {method}"))

    async def _request(self, method: str, model: Any, fields: Json, result: Any, key: str | None) -> Any:
        return unions.decode(
            await self.ask(method, checked_fields(fields, model, f"the request {method}"), key=key), result
        )

    def _lifespan(self) -> Any:
        yielded = self._worker.lifespans
        return next((yielded[home] for home in self._homes if home in yielded), None)

    def _messages(self, value: Any) -> list[Any]:
        return self._worker.dispatcher.registry.results.messages(value)

    @property
    def _forms(self) -> Forms:
        return self._worker.dispatcher.router.forms(self._call.exchange.route.revision)

    async def _take_turns(self, sent: bool) -> None:
        """Let the loop run now and then, even if the handler never waits for anything else."""
        if sent and monotonic() - self._yielded > _TURN:
            await asyncio.sleep(0)
            self._yielded = monotonic()

    async def _unless_ended(self, work: Coroutine[Any, Any, T]) -> T:
        call, this = self._call, asyncio.current_task()
        if self.cancelled or call.has_ended or this is None:
            work.close()
            raise asyncio.CancelledError
        helpers = call.helpers = call.helpers or set()
        helpers.add(this)
        try:
            return await work
        finally:
            helpers.discard(this)
