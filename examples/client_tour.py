"""Use one server at every revision, with the same code. Give a URL or a command to list another server's tools."""

import asyncio
import sys
from dataclasses import dataclass

from mcpgen import REVISIONS, Client, Context, Server, types

server = Server("notes")


@dataclass
class Confirm:
    sure: bool


@server.tool
async def wipe(ctx: Context) -> str:
    """Delete every note, if the user agrees."""
    await ctx.progress(1, total=1)
    if not ctx.supports("elicitation"):
        return "kept, as nobody could be asked"
    answer = await ctx.elicit("Delete every note?", Confirm)
    return "deleted" if answer.value and answer.value.sure else "kept"


def agree(question: types.ElicitRequestFormParams) -> types.ElicitResult:
    print(f"  asked: {question.message}")
    return types.ElicitResult(action="accept", content={"sure": True})


async def tour() -> None:
    for revision in REVISIONS:
        async with Client(server, mode=revision, on_elicit=agree) as client:
            print(f"{client.revision} ({client.era})")
            result = await client.call_tool("wipe", on_progress=lambda report: print(f"  progress: {report.progress}"))
            print("  result:", *(block.text for block in result.content if isinstance(block, types.TextContent)))


async def list_tools(arguments: list[str]) -> None:
    async with Client(arguments[0] if "://" in arguments[0] else arguments) as client:
        print(client.revision, *(tool.name for tool in await client.list_tools()))


if __name__ == "__main__":
    asyncio.run(list_tools(sys.argv[1:]) if sys.argv[1:] else tour())
