"""mcpgen, with its default settings."""

import handlers

from mcpgen import Context, Server

server = Server("benchmark", version="1.0.0")


def elicit(form):
    @server.tool
    async def ask(ctx: Context) -> int:
        return sum((await ctx.elicit("Fill this in.", form)).value.model_dump().values())


handlers.register(server, Context, elicit)
server.main(["--http", str(handlers.PORT)] if handlers.PORT else [])
