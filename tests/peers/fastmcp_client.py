"""A client on FastMCP."""

import asyncio
from functools import partial
from types import SimpleNamespace

from fastmcp import Client
from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport
from tour import ANSWER, JOB, on_progress, report, tour

METHODS = ("list_tools", "list_resources", "list_prompts", "read_resource", "get_prompt")


async def on_form(message, response_type, params, context):
    report["questions"].append(message)
    return ANSWER


async def main():
    target = JOB["target"]
    if JOB["transport"] == "stdio":
        transport = StdioTransport(target[0], target[1:], keep_alive=False)
    else:
        transport = (SSETransport if JOB["transport"] == "sse" else StreamableHttpTransport)(target)
    async with Client(transport, mode=JOB["mode"], elicitation_handler=on_form) as client:
        session = SimpleNamespace(**{name: getattr(client, f"{name}_mcp") for name in METHODS})
        await tour(session, client.protocol_version, partial(client.call_tool_mcp, progress_handler=on_progress))


asyncio.run(main())
