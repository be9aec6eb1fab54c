"""Prints how many `add` calls a second the client of mcpgen or `mcp` makes: `SDK TARGET SECONDS IN_FLIGHT...`."""

import asyncio
import json
import statistics
import sys
import time

sdk, target, seconds, *in_flight = sys.argv[1:]
target = json.loads(target)

if sdk == "mcpgen":
    from mcpgen import Client
else:
    from mcp import Client, StdioServerParameters

    if isinstance(target, list):
        target = StdioServerParameters(command=target[0], args=target[1:])


async def keep_calling(client, until):
    calls = 0
    while not calls or time.perf_counter() < until:
        result = await client.call_tool("add", {"a": calls, "b": 1})
        calls += 1
        if result.structured_content not in (calls, {"result": calls}):
            raise ValueError(f"wrong reply: {result}")
    return calls


async def rate(client, width):
    start = time.perf_counter()
    calls = await asyncio.gather(*(keep_calling(client, start + float(seconds) / 3) for _ in range(width)))
    return sum(calls) / (time.perf_counter() - start)


async def main():
    async with Client(target) as client:
        await client.list_tools()
        for width in map(int, in_flight):
            _warm_up, *rates = [await rate(client, width) for _ in range(4)]
            print(statistics.median(rates))


asyncio.run(main())
