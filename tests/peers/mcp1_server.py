"""A server on any 1.x release of `mcp`."""

import sys

import notes
from mcp.server.fastmcp import Context, FastMCP

transport, *port = sys.argv[1:]
server = FastMCP("peer", host="127.0.0.1", port=int(port[0]) if port else 0, log_level="WARNING")
notes.offer(server)

if hasattr(Context, "elicit"):

    @server.tool()
    async def wipe(ctx: Context) -> str:
        """Ask, then delete."""
        return notes.outcome(await ctx.elicit(notes.QUESTION, notes.Confirm))


server.run("streamable-http" if transport == "http" else transport)
