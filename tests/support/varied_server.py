"""A server with a little of everything, for the tests of the client and the bridge. Run it as any server."""

import asyncio
import os
from dataclasses import dataclass

from mcpgen import Context, Limits, Server, ToolError, types


@dataclass
class Confirm:
    sure: bool
    share: float = 0.75


@dataclass
class Row:
    n: int


@dataclass
class Box:
    result: int


def build(**options):
    server = Server("sample", "1.0.0", instructions="Be brief.", limits=Limits(page_size=3), **options)
    stops = []

    async def wait_to_be_stopped(name):
        try:
            await asyncio.sleep(60)
        finally:
            stops.append(name)

    @server.tool
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool
    async def rows() -> list[Row]:
        return [Row(1)]

    @server.tool
    async def maybe() -> Row | None:
        return Row(2)

    @server.tool
    async def boxed() -> Box:
        return Box(3)

    @server.tool
    async def loose() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="[4]")], structured_content=[4])

    @server.tool
    async def chime() -> list[types.AudioContent | types.ResourceLink]:
        return [
            types.AudioContent(data="AAAA", mime_type="audio/wav"),
            types.ResourceLink(uri="notes://today", name="n"),
        ]

    @server.tool
    async def fail() -> str:
        raise ToolError("No luck")

    @server.tool
    async def chatter(word: str, ctx: Context) -> str:
        await ctx.progress(1, total=2, message=word)
        await asyncio.sleep(0.01)
        await ctx.log("info", word)
        await ctx.progress(2, total=2)
        return word

    @server.tool
    async def wipe(ctx: Context, message: str = "Delete?") -> str:
        await asyncio.sleep(0.01)
        answer = await ctx.elicit(message, Confirm)
        return f"deleted {answer.value.share}" if answer.action == "accept" and answer.value.sure else "kept"

    @server.tool
    async def survey(ctx: Context) -> str:
        return f"{(await ctx.sample('ha')).content.text} {(await ctx.roots())[0].uri}"

    @server.tool
    async def hold() -> None:
        await wait_to_be_stopped("hold")

    @server.tool
    async def stopped() -> str:
        await asyncio.sleep(0.05)
        return " ".join(stops)

    @server.tool(task="required")
    async def job(ctx: Context, ask: bool = False, hold: bool = False) -> list[int]:
        if hold:
            await wait_to_be_stopped("job")
        return [1, 2] if ask and (await ctx.elicit("Go on?", Confirm)).action == "accept" else [1]

    @server.tool
    async def touch() -> None:
        server.resource_updated("notes://today")
        server.tool(name="added")(lambda: "new")

    @server.tool
    async def process(end: bool = False) -> str:
        return os._exit(3) if end else str(os.getpid())

    @server.resource("notes://today")
    async def today() -> str:
        return "Buy milk"

    @server.resource("notes://day/{day}")
    async def day(day: str) -> str:
        return day

    @server.prompt(complete={"name": ["Ada", "Bob"]})
    async def greet(name: str) -> str:
        return f"Hello, {name}"

    return server


if __name__ == "__main__":
    build().main()
