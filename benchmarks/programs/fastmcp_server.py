"""FastMCP, with JSON replies, no logging and no check for updates."""

import fastmcp
import handlers

fastmcp.settings.check_for_updates = "off"
server = fastmcp.FastMCP("benchmark", version="1.0.0")


def elicit(form):
    @server.tool
    async def ask(ctx: fastmcp.Context) -> int:
        return sum((await ctx.elicit("Fill this in.", form)).data.model_dump().values())


handlers.register(server, fastmcp.Context, elicit)
if handlers.PORT:
    handlers.serve_http(server.http_app(json_response=True))
else:
    server.run(show_banner=False, log_level="ERROR")
