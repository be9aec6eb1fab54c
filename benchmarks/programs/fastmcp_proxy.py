"""FastMCP's proxy, started like `mcpgen bridge`: `[--http PORT] -- COMMAND`."""

import logging
import sys

import fastmcp
import uvloop
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

fastmcp.settings.check_for_updates = "off"
logging.disable(logging.INFO)
split = sys.argv.index("--")
options, (command, *arguments) = sys.argv[1:split], sys.argv[split + 1 :]
http = {"transport": "http", "host": "127.0.0.1", "port": int(options[1]), "json_response": True} if options else {}


async def main():
    # Given a client that is already connected, the proxy uses its session for every call.
    async with fastmcp.Client(StdioTransport(command, arguments)) as client:
        await create_proxy(client).run_async(show_banner=False, log_level="ERROR", **http)


uvloop.run(main())
