"""Notes in memory: tools, a resource template with updates, a prompt, a question and a task.

mcpgen call write '{"name": "today", "text": "Buy milk"}' -- python examples/server_notes.py
mcpgen run examples/server_notes.py --http 8000
"""

import asyncio
from dataclasses import dataclass
from urllib.parse import quote

from mcpgen import Context, Server, ToolError, types

server = Server("notes", version="1.0.0")
notes: dict[str, str] = {}


@dataclass
class Match:
    name: str
    line: str


@dataclass
class Confirm:
    sure: bool


async def names(typed: str) -> list[str]:
    return [name for name in notes if name.startswith(typed)]


@server.tool
async def write(name: str, text: str) -> str:
    """Keep a note.

    Args:
        name: What to call it. A note of that name is replaced.
        text: What it says.
    """
    notes[name] = text
    uri = f"notes://{quote(name, safe='')}"
    server.resource_updated(uri)
    return uri


@server.tool(task="optional", annotations=types.ToolAnnotations(read_only_hint=True))
async def search(word: str, ctx: Context) -> list[Match]:
    """Find the lines that hold a word."""
    matches = []
    for done, (name, text) in enumerate(list(notes.items()), 1):
        matches += [Match(name, line) for line in text.splitlines() if word in line]
        await ctx.progress(done, total=len(notes), message=name)
        await asyncio.sleep(0)
    return matches


@server.tool(annotations=types.ToolAnnotations(destructive_hint=True))
async def delete(name: str, ctx: Context) -> str:
    """Delete a note, if the user agrees."""
    if name not in notes:
        raise ToolError(f"There is no note {name!r}")
    answer = await ctx.elicit(f"Delete the note {name!r}?", Confirm)
    if not (answer and answer.value.sure):
        return "kept"
    notes.pop(name, None)
    return "deleted"


@server.resource("notes://{name}", complete={"name": names})
async def note(name: str) -> str | None:
    """One note."""
    return notes.get(name)


@server.prompt(complete={"name": names})
async def summarise(name: str) -> str:
    """Ask for a summary of a note."""
    return f"Summarise this note in one sentence:\n\n{notes.get(name, '')}"


if __name__ == "__main__":
    server.main()
