"""One run of a handler, from its request to its outcome."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.json import Encoder

from ...protocol.errors import (
    InsufficientScopeError,
    InternalError,
    McpError,
    MissingRequiredClientCapabilityError,
)
from ...protocol.tables import Json
from ..state.budget import SMALL, Budget, Claim, Claimant, Pool, Use
from ..state.handles import Handles
from ..state.peers import secret
from ..state.usage import Usage
from .call_states import TRANSITIONS, State, Task
from .clock import Clock
from .deprecation import Outdated
from .exchange import Exchange, Outcome
from .exits import IN_HANDLER, Handling
from .failures import outcome_of
from .home import Homes
from .input_requests import InputRequests
from .outbound import LOG
from .support import TASKS, requirement, supports
from .threads import Threads

Serve: TypeAlias = Callable[["Call"], Awaitable[Json]]
"""Gives the result of a call, in the shared shape."""

_canonical = Encoder(order="sorted").encode
_PER_ROUND = ("_meta", "inputResponses", "requestState")
_ADMITTED, _RUNNING, _WAITING, _LISTENING, _CANCELLING, _CANCELLED, _FINISHED = State  # `State.X` is slow to look up.


class Calls:
    """The calls of one worker, and what they run on. `make_context` gives the object that a handler is passed."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        budget: Budget,
        threads: Threads,
        usage: Usage,
        make_context: "Callable[[Call, Homes], Any]",
    ) -> None:
        self.running: dict[Call, asyncio.Task[Any]] = {}
        self.overdue: set[asyncio.Future[Json]] = set()
        """The handlers that have timed out, and have yet to end."""
        self.left_behind: dict[asyncio.Task[Any], float] = {}
        """The asyncio tasks that outlive a cancelled handler, and since when by the loop's clock."""
        self.is_stopping = False
        """Whether the worker takes no new calls."""
        self.loop = loop
        self.budget = budget
        self.threads = threads
        self.usage = usage
        self.make_context = make_context

    def leave_behind(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        """Keep the tasks of a cancelled handler until they end, so that a shutdown can wait for them."""
        for task in tasks:
            self.left_behind[task] = self.loop.time()
            task.add_done_callback(self.left_behind.pop)


class Call(Struct, eq=False):
    """It may outlive its request: while it waits for a retry with answers, or as a task."""

    calls: Calls
    serve: Serve
    exchange: Exchange
    """The request that it is to answer. A retry takes the place of the one before."""
    params: Json
    state: State = _ADMITTED
    claimant: Claimant = None
    is_hosted: bool = False
    about: Json | None = None
    """The tool, whose output schema decides how the result is converted."""
    mirrored: dict[str, tuple[str, ...]] | None = None
    """The arguments that headers must repeat, in each retry too."""
    is_forwarded: bool = False
    """Whether the fallback serves it."""
    inputs: InputRequests | None = None
    task: Task | None = None
    may_hand_over: bool = False
    """Whether something around its handler is ready to make a durable task of it."""
    on_abandon: Callable[[], None] | None = None
    """Set while it waits for a retry: it stops that wait. The call holds its room until then."""
    held: Outcome | None = None
    """An outcome that came while no request was there to take it."""
    request_state: str | None = None
    input_responses: Json | None = None
    """With `request_state`, for a handler that returned its input requests."""
    is_repeated: bool = False
    """Whether such a handler is being run again, with the answers."""
    outdated: Sequence[Outdated] = ()
    """The old names and deprecated arguments that the request used."""
    clock: Clock | None = None
    """Counts towards a timeout, except while the call waits for its client."""
    is_overdue: bool = False
    is_cleaning_up: bool = False
    """Whether its dependencies are being closed, which a cancellation does not interrupt."""
    helpers: set[asyncio.Task[Any]] | None = None
    """What runs on the loop for a blocking handler, which waits for it."""
    handles: Handles | None = None
    reported: tuple[Exchange, float] | None = None
    """The last progress that was sent."""
    _context: Any = None
    _included_contexts: dict[Homes, Any] | None = None
    _slot: Claim | None = None
    _memory: Claim | None = None
    _binding: bytes | None = None
    _key: str | None = None

    # Its life

    def start(self, weight: int, may_be_hosted: bool = False) -> None:
        """Take a place and `weight` bytes of memory, and begin. Raises `BusyError` if there is no room."""
        calls, exchange = self.calls, self.exchange
        peer = exchange.peer
        if peer.address is not None:
            name = self.params.get("name")
            self.claimant = peer.claimant(exchange.route.method, name[:200] if type(name) is str else "")
            self._slot = calls.budget.calls.take(self.claimant, 1, self)
        else:
            self._slot = calls.budget.calls.take(None)  # It has no others to give way to.
        if weight > SMALL:
            try:
                self._memory = calls.budget.input.take(self.claimant, weight, self)
            except McpError:
                self.release()
                raise
        exchange.work = self
        if may_be_hosted and peer.host is not None:
            self.is_hosted = True
            calls.running[self] = peer.host
        else:
            calls.running[self] = calls.loop.create_task(self.run())

    async def run(self) -> bool:
        """Run the handler, and pass its outcome on. Returns whether something other than `cancel` cancelled it."""
        outcome: Outcome
        is_interrupted = False
        outside = IN_HANDLER.set(handling := Handling())
        try:
            if self.state is not _ADMITTED:
                raise asyncio.CancelledError
            self.state = _RUNNING
            outcome = await self.serve(self)
        except asyncio.CancelledError:
            outcome, is_interrupted = InternalError("The call was cancelled"), not self.is_cancelled
        except KeyboardInterrupt:
            raise
        except GeneratorExit as error:
            if asyncio.current_task(self.calls.loop) is not self.calls.running.get(self):
                raise  # This coroutine is being closed, which is not the handler's doing.
            outcome = self.failure(error)
        except BaseException as error:
            outcome = self.failure(error)
        IN_HANDLER.reset(outside)
        if handling.tasks:
            left = handling.end()
            if self.is_cancelled or self.is_overdue or is_interrupted:
                self.calls.leave_behind(left)
        self._become(_CANCELLED if self.state is _CANCELLING else _FINISHED)
        if self.inputs:
            self.inputs.withdraw()
        if self.helpers:
            self._stop_helpers()
        try:
            if self.task:
                await self.task.finish(outcome)
            else:
                self.deliver(outcome)
        finally:
            del self.calls.running[self]
            self.exchange.work = self._context = self._included_contexts = None
            if self.on_abandon is None:
                self.release()
        return is_interrupted

    def wait(self) -> None:
        """Begin to wait for an answer. Raises `BusyError` if too many calls do."""
        if self.state is _RUNNING:
            if not self.task:
                self._move_to(self.calls.budget.waiting_calls)
            self._become(_WAITING)
            if self.clock:
                self.clock.pause()

    def resume(self) -> None:
        """Go on with the answers."""
        if self.state is _WAITING:
            if not self.task:
                self._move_to(self.calls.budget.calls, force=True)
            self._become(_RUNNING)
            if self.clock:
                self.clock.run()

    def listen(self, as_stream: bool = False) -> None:
        """From now on only wait for events; `as_stream` counts it among the streams. Raises `BusyError`."""
        if as_stream:
            self._move_to(self.calls.budget.streams)
        if self.state is _RUNNING:
            self._become(_LISTENING)

    def count_as_task(self) -> None:
        """Take a place among the tasks. Raises `BusyError` if there is none."""
        self._move_to(self.calls.budget.tasks)

    def cancel(self) -> None:
        """Stop the handler, unless it has ended."""
        if _CANCELLING in TRANSITIONS[self.state]:
            # An asyncio task that is cancelled before its first step would skip the clean-up in `run`.
            has_begun = self.state is not _ADMITTED
            self._become(_CANCELLING)
            if self._slot:
                self._slot.release()
            self._stop_helpers()
            if has_begun and not self.is_cleaning_up:
                self.calls.running[self].cancel()

    def time_out(self, handler: asyncio.Future[Json]) -> None:
        """Stop the handler, and leave the call to go on without it."""
        self.is_overdue = True
        self.calls.overdue.add(handler)
        handler.add_done_callback(self.calls.overdue.discard)
        self._stop_helpers()
        if not self.is_cleaning_up:
            handler.cancel()

    def deliver(self, outcome: Outcome) -> None:
        """Answer the request, or keep the outcome for its retry."""
        if self.exchange.open:
            self.exchange.answer(outcome, self.about)
        else:
            self.held = outcome

    @property
    def is_cancelled(self) -> bool:
        """Whether it was told to stop."""
        return self.state is _CANCELLING or self.state is _CANCELLED

    def runs_alone(self) -> bool:
        """Whether this is the handler's own asyncio task, and it has started no other."""
        handling = IN_HANDLER.get()
        is_own = self.calls.running.get(self) is asyncio.current_task(self.calls.loop)
        return is_own and handling is not None and handling.tasks is None

    @property
    def has_ended(self) -> bool:
        """Whether its handler has returned or raised."""
        return not TRANSITIONS[self.state]

    def _become(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a call that is {self.state.name} cannot become {state.name}")
        self.state = state

    def _stop_helpers(self) -> None:
        for helper in self.helpers or ():
            helper.cancel()

    # Its share of the limits

    def hold_memory(self, size: int) -> None:
        """Add to the bytes that it holds, or with a negative size give some back. Raises `BusyError`."""
        if size > 0 and self._memory is None:
            self._memory = Claim(self.calls.budget.input, self.claimant, self)
        if self._memory:
            self._memory.resize(self._memory.amount + size)

    def release(self) -> None:
        """Give up its place and its memory."""
        if self._slot:
            self._slot.release()
        if self._memory:
            self._memory.release()
        self._slot = self._memory = None
        if self.task and self.has_ended:
            self.task = None  # It refers back to the call, and its result should not wait for the collector.

    def use(self) -> Use:
        """A call can give way while it waits for its client, or after its client has hung up."""
        waits = self.state is _WAITING or self.on_abandon is not None
        is_left = self.exchange.open and not self.exchange.channel.attended
        if self.claimant is None or self.is_cancelled or not (waits or is_left):
            return Use.ACTIVE
        return Use.ABANDONED if waits and is_left else Use.IDLE

    def give_way(self) -> None:
        """End it to make room."""
        reason = "The call was ended to make room for others, while it waited for its client"
        if self.on_abandon:
            self.on_abandon()
        if self.task:
            self.task.cancel(reason)
        self.exchange.answer(InternalError(reason))
        self.cancel()
        self.release()

    def _move_to(self, pool: Pool, force: bool = False) -> None:
        slot = Claim(pool, self.claimant, self)
        if force:
            slot.force(1)
        else:
            slot.resize(1)
        if self._slot:
            self._slot.release()
        self._slot = slot

    # Its client

    @property
    def context(self) -> Any:
        """What its handler, middleware and hooks are passed."""
        if self._context is None:
            self.note_binding()
            self._context = self.calls.make_context(self, ())
        return self._context

    def context_in(self, homes: Homes) -> Any:
        """The same, for the server that is the first of `homes`."""
        if len(homes) == 1:
            return self.context
        contexts = self._included_contexts = self._included_contexts or {}
        if homes not in contexts:
            self.note_binding()
            contexts[homes] = self.calls.make_context(self, homes)
        return contexts[homes]

    @property
    def owner(self) -> str:
        """A key that no other caller has."""
        exchange = self.exchange
        if exchange.peer.caller or exchange.session:
            return exchange.owner
        if exchange.peer.scope is not None:
            return f"connection:{exchange.peer.scope}"
        self._key = self._key or f"call:{secret()}"
        return self._key

    def note_binding(self) -> None:
        """Keep what a retry must repeat, before anything can change the params."""
        if self.exchange.route.may_be_retried:
            self.binding()

    def binding(self) -> bytes:
        """What a retry must repeat."""
        if self._binding is None:
            self._binding = binding_of(self.exchange, self.params)
        return self._binding

    def notify(self, method: str, params: Json) -> bool:
        """Send a notification that belongs to this call, if there is a way to. A log keeps to the client's level."""
        if method == LOG and not self.exchange.revision.allows_log(params.get("level"), self.exchange.log_level):
            return False
        if self.task:
            return self.task.notify(method, params)
        return self.exchange.route.carries_notifications and self.exchange.notify(method, params)

    def log(self, level: str, data: Any, logger: str | None = None) -> bool:
        """Send a log message, if the client's level lets it through."""
        levels = self.exchange.revision.log_levels
        if level not in levels:
            raise ValueError(f"the log level must be one of {', '.join(levels)}, not {level!r}")
        entry = {"level": level, "data": data}
        return self.notify(LOG, entry | {"logger": logger} if logger else entry)

    def supports(self, name: str) -> bool:
        """Whether the client has a capability or an extension, or its revision a feature."""
        exchange = self.exchange
        if name == TASKS:
            return exchange.route.allows_task(exchange.capabilities, self.params)
        return supports(exchange.route.tables, exchange.revision, exchange.capabilities, name)

    def require(self, names: Iterable[str], subject: str) -> None:
        """Raise unless `supports` holds for each name."""
        if missing := [name for name in names if not self.supports(name)]:
            data = requirement(self.exchange.route.tables, self.exchange.capabilities, missing)
            message = f"{subject} needs a client that supports {' and '.join(missing)}"
            raise MissingRequiredClientCapabilityError(message, data)

    def has_scopes(self, scopes: Iterable[str]) -> bool:
        """Whether there is a token with these scopes, or none is needed."""
        peer = self.exchange.peer
        # Whoever can start the process or reach into it needs no token (Authorization, "Protocol Requirements").
        return peer.caller.scopes.issuperset(scopes) if peer.caller else peer.headers is None

    def require_scopes(self, scopes: tuple[str, ...]) -> None:
        """Raise unless `has_scopes` holds."""
        if not self.has_scopes(scopes):
            which = f" with the scope {' '.join(scopes)}" if scopes else ""
            raise InsufficientScopeError(f"This needs a token{which}", {"scopes": list(scopes)})

    def failure(self, error: BaseException) -> Json | McpError:
        """What the client is told of an exception."""
        return outcome_of(error, self.exchange, self.params, self.is_forwarded)


def binding_of(exchange: Exchange, params: Json) -> bytes:
    """The caller, the method, and the params that stay the same in each retry of a request."""
    salient = {name: value for name, value in params.items() if value and name not in _PER_ROUND}
    return _canonical((exchange.owner, exchange.method, salient))
