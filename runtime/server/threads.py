"""The threads that blocking handlers run in.

`run_in_executor` costs more than the rest of a call together, and its threads would keep a stopped server alive.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Threads:
    def __init__(self, loop: asyncio.AbstractEventLoop, most: int) -> None:
        self._loop = loop
        self._most = most
        self._jobs: SimpleQueue[tuple[asyncio.Future[Any], Context, Callable[[], Any]] | None] = SimpleQueue()
        self._started = 0
        self._unfinished = 0

    def run(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if self._started <= self._unfinished and self._started < self._most:
            # Where the system has no room for another thread, the job waits for one that there is.
            try:
                Thread(target=self._work, name="mcpgen", daemon=True).start()
                self._started += 1
            except RuntimeError:
                if not self._started:
                    raise
        self._unfinished += 1
        self._jobs.put((future, copy_context(), function))
        return future

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job

    def _do(self, future: asyncio.Future[Any], context: Context, function: Callable[[], Any]) -> None:
        value: Any = None
        failure: BaseException | None = None
        try:
            value = None if future.cancelled() else context.run(function)
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._settle, future, value, failure)

    def _settle(self, future: asyncio.Future[Any], value: Any, failure: BaseException | None) -> None:
        self._unfinished -= 1
        if future.cancelled():
            return
        if failure is None:
            future.set_result(value)
        elif isinstance(failure, StopIteration):  # A future cannot hold one.
            error = RuntimeError("the handler raised StopIteration")
            error.__cause__ = failure
            future.set_exception(error)
        else:
            future.set_exception(failure)
