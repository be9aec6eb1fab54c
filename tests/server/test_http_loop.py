"""The event loop of a process that serves HTTP keeps every timer but uvicorn's."""

import asyncio
from contextvars import ContextVar, copy_context

import pytest
import uvloop

from mcpgen.runtime.server.transports.http import loop

WHERE = ContextVar("where", default="outside")


@pytest.mark.parametrize(("run", "spare"), [(loop.run, []), (asyncio.run, [("spare", "outside")])])
def test_only_this_loop_leaves_a_spare_timer_unset(run, spare):
    fired = []

    def note(name):
        fired.append((name, WHERE.get()))

    async def main():
        running, context = asyncio.get_running_loop(), copy_context()
        context.run(WHERE.set, "inside")
        running.call_later(loop.SpareDelay(0), note, "spare")
        running.call_later(loop.SpareDelay(0), note, "cancelled").cancel()
        running.call_later(0.01, note, "cancelled").cancel()
        running.call_later(0.01, note, "later", context=context)
        running.call_at(running.time() + 0.02, note, "at")
        await asyncio.sleep(0.05)

    run(main())
    assert fired == [*spare, ("later", "inside"), ("at", "outside")]


def test_libraries_that_look_at_its_class_find_uvloop():
    async def class_name():
        return str(type(asyncio.get_running_loop()))

    assert loop.run(class_name()) == uvloop.run(class_name())
