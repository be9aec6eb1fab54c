"""A server on `mcp` 2.x."""

import sys
from typing import Annotated

import notes
from mcp.server.mcpserver import Elicit, ElicitationResult, MCPServer, Resolve

transport, *port = sys.argv[1:]
server = MCPServer("peer", version="1.0.0", log_level="WARNING")
notes.offer(server)


def ask() -> Elicit[notes.Confirm]:
    return Elicit(notes.QUESTION, notes.Confirm)


@server.tool()
async def wipe(answer: Annotated[ElicitationResult[notes.Confirm], Resolve(ask)]) -> str:
    """Ask, then delete."""
    return notes.outcome(answer)


server.run("streamable-http" if transport == "http" else transport, **({"port": int(port[0])} if port else {}))
