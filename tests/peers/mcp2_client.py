"""A client on `mcp` 2.x."""

import asyncio
from functools import partial

from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from tour import JOB, on_form, on_progress, tour


async def main():
    target = JOB["target"]
    if JOB["transport"] == "stdio":
        target = StdioServerParameters(command=target[0], args=target[1:])
    elif JOB["transport"] == "sse":
        target = sse_client(target)
    async with Client(target, mode=JOB["mode"], elicitation_callback=on_form) as client:
        await tour(client, client.protocol_version, partial(client.call_tool, progress_callback=on_progress))


asyncio.run(main())
