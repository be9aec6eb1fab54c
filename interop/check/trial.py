"""One connection at one revision, on which all is tried that the revision requires of a server."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...runtime.protocol import converters
from . import http
from .fit import BRIDGE
from .http import UNKNOWN
from .report import Severity
from .survey import Call, Survey
from .wire import CANCELLED, Answer, Wire


@dataclass
class Pace:
    """How fast a server answers, which all trials of it share."""

    patience: float
    """How long to wait where a server may stay silent; shorter once it has answered a handshake."""
    is_up: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once it has answered an opening."""


class Trial:
    """What is found goes to the report of the `wire`. `calls` are the tools to call, with their arguments."""

    def __init__(self, wire: Wire, pace: Pace, calls: Sequence[Call]) -> None:
        self.wire, self._pace, self._calls = wire, pace, calls
        self.opening = Answer([])
        """The answer to the handshake, or to `server/discover`."""
        self.tools: set[str] = set()

    @property
    def is_unanswered(self) -> bool:
        """Whether the opening got neither a message nor an HTTP status."""
        return not (self.opening.messages or self.opening.status)

    @property
    def is_in_doubt(self) -> bool:
        """Whether something failed that may work if the server has no other connection."""
        if self.wire.revision.opening == "handshake":
            return self.wire.has_failed or self.opening.result is None
        is_turned_away = (self.opening.status or 0) in (409, 429) or (self.opening.status or 0) >= 500
        return self.wire.has_failed or is_turned_away or self.is_unanswered

    async def run(self, offer: str) -> None:
        """Connect and try everything. Where a handshake offers another version than the wire's, it only opens."""
        start = time.monotonic()
        async with self.wire as wire:
            if wire.revision.opening != "handshake":
                await self._modern()
                return
            self.opening = await wire.exchange(wire.opening(offer))
            if self.opening.messages and not self._pace.is_up.is_set():
                self._pace.patience = min(wire.timeout, 2 + 2 * (time.monotonic() - start))
                self._pace.is_up.set()
            if offer == wire.revision.name == wire.result(self.opening).get("protocolVersion"):
                await self._legacy()

    async def _survey(self, declared: object) -> Survey:
        survey = Survey(self.wire, declared)
        await survey.run(self._calls)
        self.tools = set(survey.tools)
        return survey

    async def _legacy(self) -> None:
        wire = self.wire
        wire.agree(self.opening)
        taken = await wire.exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})
        if (pong := await wire.ask("ping")).error:
            wire.has_failed = True
            wire.fault("ping", "ping", f"it got {pong}", "Answer with an empty result.")
        await self._survey(wire.result(self.opening).get("capabilities"))
        if wire.is_http:
            http.accepted(wire, taken)
            await http.version_header(wire)
            await http.origin(wire, "ping")
            await http.get_stream(wire, self._pace.patience)
        # Some servers die of one of these, so they come last; and one death is one finding.
        await self._late_cancellation("ping")
        await self._batch()
        if not wire.is_lost:
            await self._unknown_method()
        if wire.is_http:
            await http.session(wire, self._pace.patience)

    async def _modern(self) -> None:
        wire, name, patience = self.wire, self.wire.revision.name, self._pace.patience
        answer = self.opening = await wire.exchange(wire.opening(name), patience=patience)
        if answer.messages:
            self._pace.is_up.set()
        listed = wire.result(answer).get("supportedVersions")
        if answer.error.get("code") == wire.revision.errors["UnsupportedProtocolVersionError"]:
            self._unsupported(answer, name)
            return
        if type(listed) is list and name in listed:
            wire.agree(answer)
        elif not await self._serves_unlisted(answer, type(listed) is list):
            return
        wire.report.ran(name, "discover")
        known = wire.inspector.history.revisions
        if untried := [str(other) for other in listed if str(other) not in known] if type(listed) is list else None:
            wire.report.note(f"The server also speaks {', '.join(untried)}, which this mcpgen does not.")
        survey = await self._survey(wire.result(answer).get("capabilities", {"tools": {}}))
        if answer.result is not None:
            unknown = wire.restated(wire.request("server/discover"), "version", UNKNOWN)
            self._unsupported(await wire.exchange(unknown), UNKNOWN)
            refusal = await wire.exchange(wire.restated(wire.request("server/discover"), "capabilities", None))
            wire.expect("missing-meta", "a request with no capabilities", refusal, "InvalidParamsError", 400)
            if wire.is_http:
                await http.routing_headers(wire, survey.offers("resources/read"))
                await http.origin(wire, "server/discover")
            else:  # Over HTTP a client cancels by hanging up.
                await self._late_cancellation("server/discover")
        if not wire.is_lost:
            await self._unknown_method()
        if not wire.is_lost:
            await survey.listen()

    async def _serves_unlisted(self, discovery: Answer, has_list: bool) -> bool:
        """Whether the server speaks the revision, though discovery does not say so."""
        wire = self.wire
        if not discovery.messages:
            return False
        # A legacy server may serve this too, so it is the result's shape that shows the era.
        other = await wire.exchange(wire.request("tools/list"), patience=self._pace.patience)
        if has_list and other.error.get("code") == wire.revision.errors["MethodNotFoundError"]:
            other = discovery  # It has no tools.
        if "resultType" not in wire.result(other):
            return False
        wire.agree(discovery if has_list else other)
        if has_list:  # The list is what a client is to choose from, and may depend on who asks.
            wire.report.note(f"The server serves {wire.revision.name}, but does not offer it in `server/discover`.")
        else:
            wire.fault("discover", discovery.method, f"it got {discovery}", "Answer it, with the revisions to use.")
        return True

    def _unsupported(self, answer: Answer, asked: str) -> None:
        """A refused version must be named, with those that are supported."""
        wire = self.wire
        if wire.expect("unsupported-version", f"a request at {asked}", answer, "UnsupportedProtocolVersionError"):
            data = answer.error.get("data")
            if type(data) is not dict or data.get("requested") != asked or not data.get("supported"):
                problem, advice = "the refusal does not say what is supported", "Give `supported` and `requested`."
                wire.fault("unsupported-version", answer.method, problem, advice, "error.data")

    async def _late_cancellation(self, method: str) -> None:
        """Cancellation, "Timing Considerations": it may come after the response, and the server must go on."""
        wire = self.wire
        done = await wire.exchange(wire.request(method))
        if done.result is None:
            return
        params = converters.outgoing(wire.revision, CANCELLED, "params", {"requestId": done.wanted[0]})
        await wire.exchange({"jsonrpc": "2.0", "method": CANCELLED, "params": params})
        wire.report.ran(wire.revision.name, "errors")
        after = await wire.exchange(wire.request(method))
        # An error with no id answers the notification, which is another fault.
        is_stray = not wire.is_http and after.error and after.messages[0].get("id") is None
        if after.result is None and not is_stray and after.status != 429:
            problem = f"after a request that had its answer was cancelled, the next got {after}"
            wire.fault("cancellation", CANCELLED, problem, "Ignore a cancellation that comes too late.")

    async def _batch(self) -> None:
        """Each request of a batch must be answered, where there are batches."""
        wire = self.wire
        if "batching" in wire.revision.features and not wire.is_lost:
            answer = await wire.exchange([wire.request("ping"), wire.request("ping")], patience=self._pace.patience)
            wire.report.ran(wire.revision.name, "batches")
            if sum("result" in message for message in answer.messages) != 2:
                advice = f"Answer each request of a batch. {BRIDGE}"
                wire.fault("batch", "ping", f"a batch of two requests got {answer}", advice)

    async def _unknown_method(self) -> None:
        """A method that nobody has must get its error."""
        wire = self.wire
        answer = await wire.exchange(wire.request("mcpgen/no-such-method"), patience=self._pace.patience)
        # Only where the code decides the HTTP status does the specification insist on it.
        is_lenient = bool(answer.error) and "MethodNotFoundError" not in wire.revision.statuses
        severity: Severity = "warning" if is_lenient else "error"
        wire.expect("unknown-method", "an unknown method", answer, "MethodNotFoundError", severity=severity)
