"""Tells whose a message is when the upstream server does not say: only one call at a time could have caused it."""

import asyncio

from ...runtime.client.call import Call
from ...runtime.server import Context
from ...runtime.tables import Json

GRACE = 5.0
"""How long a cancelled call may take to stop, where the server does not say that it has."""
PATIENCE = 60.0
"""How long a question that gets no answer may keep other calls waiting."""


class Turns:
    """A call that can be asked, or wants logs, runs alone. The others run together, and hear neither."""

    def __init__(self) -> None:
        self.holder: Context | None = None
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._together = 0
        self._empty = asyncio.Event()
        self._empty.set()

    async def take(self, ctx: Context, alone: bool) -> None:
        self._waiting += 1
        try:
            await self._lock.acquire()
        finally:
            self._waiting -= 1
        if not alone:
            self._join()
            return self._lock.release()
        try:
            await self._empty.wait()
        except BaseException:
            self._lock.release()
            raise
        self.holder = ctx

    async def await_answer(self, ctx: Context, question: "asyncio.Task[Json]") -> None:
        """Wait for a client's answer. One that has walked away does not keep the others out for long."""
        await asyncio.wait([question], timeout=PATIENCE)
        while not question.done() and not (self.holder is ctx and self._waiting):
            await asyncio.wait([question], timeout=0.25)

    def give_back(self, ctx: Context, abandoned: Call | None = None) -> None:
        """End a turn. What an `abandoned` call still sends must not reach the next holder, who therefore waits."""
        if self.holder is ctx:
            self._join()
            self.holder = None
            self._lock.release()
        self._leave(abandoned, asyncio.get_running_loop().time() + GRACE)

    def _join(self) -> None:
        self._together += 1
        self._empty.clear()

    def _leave(self, abandoned: Call | None, latest: float) -> None:
        if abandoned and not abandoned.was_answered_late and (loop := asyncio.get_running_loop()).time() < latest:
            loop.call_later(0.02, self._leave, abandoned, latest)
            return
        self._together -= 1
        if not self._together:
            self._empty.set()
