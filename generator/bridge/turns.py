"""Tells whose a message is when the upstream server does not say: only one call at a time could have caused it."""

import asyncio
from collections import deque
from time import monotonic

from ...runtime.server import Context
from ...runtime.tables import Json

PATIENCE = 60.0
"""How long a question that gets no answer may keep other calls waiting."""
_PAUSE = 0.25
"""After this long with a question open, the server has sent all else that it had for the call."""


class Turns:
    """A call that can be asked, or wants logs, runs alone. The others run together, and hear neither."""

    def __init__(self) -> None:
        self._holder: Context | None = None
        self._queue: deque[tuple[Context | None, asyncio.Future[None]]] = deque()
        """Each waiting call, named if it runs alone."""
        self._together = 0
        self._resuming = 0
        self._empty = asyncio.Event()

    async def take(self, ctx: Context, alone: bool) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._queue.append((ctx if alone else None, turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            self._admit() if turn.cancelled() else self.give_back(ctx)
            raise

    def give_back(self, ctx: Context) -> None:
        if self._holder is ctx:
            self._holder = None
        else:
            self._together -= 1
            if not self._together:
                self._empty.set()
        self._admit()

    async def await_answer(self, ctx: Context, question: "asyncio.Task[Json]") -> None:
        """Wait for a client's answer. Calls that hear nothing may pass meanwhile, and the others do not wait long."""
        latest = monotonic() + PATIENCE
        while not (await asyncio.wait([question], timeout=_PAUSE))[0]:
            if self._holder is ctx and not self._resuming:
                for alone, turn in self._queue:
                    if not (alone or turn.done()):
                        self._join(turn)
                self._queue = deque(entry for entry in self._queue if not entry[1].done())
                if self._queue and monotonic() > latest:
                    break
        # With the answer the server goes on, and what it then sends must be known for this call's.
        self._resuming += 1
        try:
            while self._holder is ctx and self._together:
                await self._empty.wait()
        finally:
            self._resuming -= 1

    def _admit(self) -> None:
        while self._queue and not self._holder:
            alone, turn = self._queue[0]
            if not turn.done():
                if not alone:
                    self._join(turn)
                elif self._together:
                    return
                else:
                    self._holder = alone
                    turn.set_result(None)
            self._queue.popleft()

    def _join(self, turn: "asyncio.Future[None]") -> None:
        self._together += 1
        self._empty.clear()
        turn.set_result(None)
