"""Tries a server at each revision, at the same time where that is safe, and then judges what holds across them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from ... import ConnectError, HttpError
from ...generator.problems import Problem
from ...runtime.protocol.errors import McpError
from ...runtime.protocol.tables import Revision
from .authorization import Authorization, Stranger
from .fit import Inspector
from .http import UNKNOWN
from .kinds import NO_REVISION
from .report import Finding, Report
from .survey import Call
from .trial import Pace, Trial
from .wire import Reach, Wire

NO_CALLS = "No tool was called, since tools have side effects. --call TOOL[=JSON] checks a result."


class Probes:
    """Tests one server.

    Args:
        reach: How to reach it.
        inspector: Its report gets the findings.
        calls: The tools to call, with their arguments.
        is_serial: Whether the server is to have only one connection at a time.
        stranger: How to reach it without the token, if one is used.
    """

    def __init__(
        self, reach: Reach, inspector: Inspector, calls: Sequence[Call], is_serial: bool, stranger: Stranger | None
    ) -> None:
        self._reach, self._inspector, self._report = reach, inspector, inspector.report
        self._calls, self._stranger = calls, stranger
        # Tools have side effects: two calls must not overlap, and a trial that makes one cannot be made again.
        self._is_serial = is_serial or bool(calls)
        self._pace = Pace(reach.timeout)
        self._sse = False
        self._trials: dict[str, Trial] = {}
        """By the version that was offered."""
        self._too_early: list[Revision] = []
        """Those that met silence before the server had answered any, so that it may have been starting."""

    async def run(self, revisions: list[Revision]) -> None:
        """Try each revision, and then what holds across them.

        Raises:
            McpError: The server cannot be started or reached, or refuses the credentials.
            Problem: It lacks a tool that was to be called.
        """
        offers = {revision.name: revision for revision in revisions}
        if legacy := [revision for revision in revisions if revision.opening == "handshake"]:
            offers[UNKNOWN] = legacy[-1]
        if not self._is_serial:
            await self._together(offers)
        await self._in_turn(revisions)
        if UNKNOWN not in self._trials and self._agreed(legacy):
            await self._try(UNKNOWN, offers[UNKNOWN])
        for revision in revisions:
            if revision.name in self._trials:
                self._report.include(self._trials[revision.name].wire.report)
            self._report.ran(revision.name, "agrees", "no")
        if not self._agreed(revisions):
            said = "; ".join(dict.fromkeys(str(self._trials[each.name].opening) for each in legacy))
            problem = "the server agrees to none of the revisions tried" + (
                f": the handshake got {said}" if said else ""
            )
            advice = "See that TARGET is an MCP server, and starts: --verbose shows its errors."
            self._report.add(Finding(NO_REVISION, revisions[-1].name, "", problem, advice))
            return
        self._counter_offers(legacy, self._agreed(revisions))
        newest = next(each for each in revisions if each.name == self._agreed(revisions)[-1])
        if self._stranger and "authorization" in newest.features and not self._sse:
            await Authorization(self._stranger, self._reach, newest, self._inspector).run()
        tools = {name for trial in self._trials.values() for name in trial.tools}
        for name in sorted({call.name for call in self._calls} - tools):
            raise Problem(f"--call: the server lists no tool {name!r}; it has {', '.join(sorted(tools)) or 'none'}")
        if tools and not self._calls:
            self._report.note(NO_CALLS)

    def _agreed(self, revisions: list[Revision]) -> list[str]:
        return [each.name for each in revisions if each.name in self._trials and self._trials[each.name].wire.agreed]

    async def _together(self, offers: dict[str, Revision]) -> None:
        """Make the trials at once, and forget each that the others may have disturbed.

        They wait for the first answer: by then a package is installed, a database is set up, and a person is signed in.
        """
        first, *others = offers.items()
        tasks = [asyncio.create_task(self._try(*first))]
        is_up = asyncio.create_task(self._pace.is_up.wait())
        try:
            await asyncio.wait([tasks[0], is_up], return_when=asyncio.FIRST_COMPLETED)
            # Many a server of HTTP+SSE has one stream, and gives it to whoever came last.
            if not self._pace.is_up.is_set() or self._sse:
                await tasks[0]
                return
            tasks += [asyncio.create_task(self._try(*offer)) for offer in others]
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, BaseException) and not isinstance(outcome, ConnectError | HttpError):
                    raise outcome
        finally:
            for task in (is_up, *tasks):
                task.cancel()
            await asyncio.gather(is_up, *tasks, return_exceptions=True)
        self._trials = {offer: trial for offer, trial in self._trials.items() if not trial.is_in_doubt}

    async def _in_turn(self, revisions: list[Revision]) -> None:
        """Make the trials that are left, one at a time, and then again those that came before the server was up."""
        for revision in revisions:
            if revision.name not in self._trials:
                await self._try(revision.name, revision)
        if self._pace.is_up.is_set():
            for revision in self._too_early:
                await self._try(revision.name, revision)
                if self._trials[revision.name].is_unanswered:
                    return

    async def _try(self, offer: str, revision: Revision) -> None:
        if self._sse and revision.opening != "handshake":
            return
        trial = await self._trial(offer, revision)
        is_refused = trial.opening.status in (400, 404, 405) and not trial.opening.messages
        if trial.wire.is_http and is_refused and revision.opening == "handshake" and not self._pace.is_up.is_set():
            self._sse = True
            with suppress(McpError, TimeoutError):
                trial = await self._trial(offer, revision)
            self._sse = not trial.wire.is_http
        self._trials[offer] = trial
        if trial.is_unanswered and not self._pace.is_up.is_set():
            self._too_early.append(revision)

    async def _trial(self, offer: str, revision: Revision) -> Trial:
        trial = Trial(Wire(self._reach, revision, self._inspector.into(Report()), self._sse), self._pace, self._calls)
        await trial.run(offer)
        return trial

    def _counter_offers(self, legacy: list[Revision], spoken: list[str]) -> None:
        """Lifecycle, "Version Negotiation": a server must answer a version that it lacks with one that it has."""
        tried, shaken = [revision.name for revision in legacy], self._agreed(legacy)
        offers = [(name, name) for name in tried if name not in spoken] + [(name, UNKNOWN) for name in shaken[-1:]]
        for name in tried:
            self._report.ran(name, "negotiation")
        for row, offered in offers:
            answer = self._trials[offered].opening
            got = self._reach.tables.peek(answer.result or {}, "protocolVersion")
            if not shaken and answer.result is None:
                if not any(name in str(answer.error) for name in spoken):
                    problem = "the refusal names no revision"
                    advice = "Name them in the error: it is all that an old client can show."
                    self._report.add(Finding("vague-refusal", row, "initialize", problem, advice, "error", "warning"))
            elif not isinstance(got, str) or got == offered or (got in tried and got not in spoken):
                problem = f"an offer of {offered} got {f'{got}, which the server does not speak' if got else answer}"
                advice = "Answer with the newest revision that the server speaks."
                self._report.add(Finding("counter-offer", row, "initialize", problem, advice, "result.protocolVersion"))
