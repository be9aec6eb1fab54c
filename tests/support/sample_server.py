"""A server with one handler for each kind of state. It is also run as a file."""

import asyncio
import os
import subprocess
import sys
import time
from typing import Annotated

from mcpgen import Context, Limits, Server, header, types


def make(**options):
    server = Server("sample", version="1", **options)
    server.steps = steps = []
    server.gate = asyncio.Event()
    server.resource("notes://{name}")(lambda name: name)
    server.on("session_end")(lambda id: steps.append("session ended"))

    @server.tool
    async def echo(text: str, times: int = 1, region: Annotated[str | None, header("Region")] = None) -> str:
        return text * times

    @server.tool
    async def wait(seconds: float = 60, timeout: float | None = None) -> str:
        steps.append("began")
        try:
            async with asyncio.timeout(timeout):
                await asyncio.sleep(seconds)
        except TimeoutError:
            return "timed out"
        finally:
            steps.append("ended")
        return "waited"

    @server.tool
    async def gated(ctx: Context, release: bool = False) -> str:
        await ctx.progress(1)
        if release:
            ctx.release_connection(0.01)
        try:
            await server.gate.wait()
        finally:
            steps.append("ended")
        await ctx.progress(2)
        return "passed"

    async def ask(ctx: Context, times: int = 1) -> str:
        steps.append("asking")
        action = (await ctx.elicit("Sure?", key="sure")).action
        await ctx.progress(1)
        return action * times

    server.tool(ask)
    server.tool(ask, name="ask_in_task", task="optional")

    @server.tool
    async def count_roots(ctx: Context) -> int:
        return len(await ctx.roots())

    @server.tool
    async def stateless(ctx: Context):
        return ctx.request_state or types.InputRequiredResult(request_state="sealed")

    @server.tool
    async def keep(ctx: Context, handle: str = "") -> str:
        return await (ctx.handles.read(handle) if handle else ctx.handles.issue("kept"))

    @server.tool
    async def touch(ctx: Context) -> str:
        server.resource_updated("notes://a")
        await ctx.log("debug", "touched")
        return str(os.getpid())

    @server.tool(scopes=["admin"])
    async def whoami(ctx: Context) -> str:
        return ctx.caller.subject if ctx.caller else "nobody"

    @server.tool
    def noisy(ctx: Context, seconds: float = 0) -> str:
        print("printed")
        subprocess.run([sys.executable, "-I", "-S", "-c", "import sys; print('child', sys.stdin.read())"], check=True)
        ctx.wait_for(ctx.progress(1))
        time.sleep(seconds)
        return "quiet"

    @server.tool
    async def modules() -> list[str]:
        return sorted(sys.modules)

    return server


server = make(limits=Limits(message_size=8_000_000, queued_output=10_000_000))

if __name__ != "support.sample_server":
    print("printed before the start")
if __name__ == "__main__":
    server.main()
