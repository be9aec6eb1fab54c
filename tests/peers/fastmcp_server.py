"""A server on FastMCP."""

import sys

import fastmcp
import notes

fastmcp.settings.check_for_updates = "off"
transport, *port = sys.argv[1:]
server = fastmcp.FastMCP("peer", version="1.0.0")
notes.offer(server)


@server.tool
async def wipe(ctx: fastmcp.Context) -> str:
    """Ask, then delete."""
    return notes.outcome(await ctx.elicit(notes.QUESTION, notes.Confirm))


address = {"host": "127.0.0.1", "port": int(port[0])} if port else {}
server.run(transport, show_banner=False, log_level="WARNING", **address)
