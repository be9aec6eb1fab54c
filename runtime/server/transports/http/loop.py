"""The event loop of a process that is given to serving HTTP.

uvicorn sets a timer after each response, and has no setting to do without. The sweep in `connections` closes idle
connections anyway, and at no cost to a call.
"""

import asyncio
import sys
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from ....override import override


class SpareDelay(int):
    """The seconds of a timer whose work is also done elsewhere. This loop does not set it; any other does."""


class _UnsetTimer:
    def cancel(self) -> None:
        """There is nothing to stop."""


_UNSET_TIMER = _UnsetTimer()

if sys.platform == "win32":
    run = asyncio.run
else:
    import uvloop

    class Loop(uvloop.Loop):
        """It keeps uvloop's names, by which libraries know not to patch asyncio, as with `nest_asyncio`."""

        __module__ = uvloop.Loop.__module__

        @override
        def call_later(  # type: ignore[override]  # uvloop's own signature is not asyncio's.
            self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
        ) -> Any:
            if type(delay) is SpareDelay:
                return _UNSET_TIMER
            return super().call_later(delay, callback, *args, context=context)

    run = partial(uvloop.run, loop_factory=Loop)
