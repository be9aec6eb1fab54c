"""A client on any 1.x release of `mcp`."""

import asyncio
from functools import partial
from inspect import signature

from mcp import ClientSession, StdioServerParameters, types
from tour import JOB, on_form, on_progress, tour


def connect(transport, target):
    if transport == "stdio":
        from mcp.client.stdio import stdio_client

        return stdio_client(StdioServerParameters(command=target[0], args=target[1:]))
    if transport == "sse":
        from mcp.client.sse import sse_client

        return sse_client(target)
    from mcp.client.streamable_http import streamablehttp_client

    return streamablehttp_client(target)


async def on_message(message):
    if isinstance(getattr(message, "root", None), types.ProgressNotification):
        params = message.root.params
        await on_progress(params.progress, params.total, getattr(params, "message", None))


async def drain(session):
    async for message in session.incoming_messages:
        await on_message(message)


async def call_with_token(session, name, arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": name}}
    request = types.ClientRequest.model_validate({"method": "tools/call", "params": params})
    return await session.send_request(request, types.CallToolResult)


async def main():
    takes_callback = "progress_callback" in signature(ClientSession.call_tool).parameters
    wanted = {"elicitation_callback": on_form, "message_handler": None if takes_callback else on_message}
    options = {name: value for name, value in wanted.items() if name in signature(ClientSession).parameters}
    async with connect(JOB["transport"], JOB["target"]) as streams, ClientSession(*streams[:2], **options) as session:
        # The oldest releases block until the application takes each notification.
        draining = asyncio.create_task(drain(session)) if hasattr(session, "incoming_messages") else None
        agreed = await session.initialize()
        if takes_callback:
            call_tool = partial(session.call_tool, progress_callback=on_progress)
        else:
            call_tool = partial(call_with_token, session)
        await tour(session, agreed.protocolVersion, call_tool)
        if draining:
            draining.cancel()


asyncio.run(main())
