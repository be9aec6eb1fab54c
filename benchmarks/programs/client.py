"""A client that calls `add`: `mcpgen|mcp async|sync TARGET SECONDS`.

Each line of its input is a number of calls to keep in flight for those seconds. It answers with the calls a second.
"""

import asyncio
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

sdk, flavour, target, seconds = sys.argv[1:]
target = json.loads(target)

if sdk == "mcpgen":
    from mcpgen import Client
else:
    from mcp import Client, StdioServerParameters

    if isinstance(target, list):
        target = StdioServerParameters(command=target[0], args=target[1:])


def check(result, expected):
    if result.structured_content not in (expected, {"result": expected}):
        raise ValueError(f"wrong reply: {result}")


async def keep_calling(client, until):
    calls = 0
    while not calls or time.perf_counter() < until:
        check(await client.call_tool("add", {"a": calls, "b": 1}), calls + 1)
        calls += 1
    return calls


async def rate(client, width):
    start = time.perf_counter()
    calls = await asyncio.gather(*(keep_calling(client, start + float(seconds)) for _ in range(width)))
    return sum(calls) / (time.perf_counter() - start)


async def main():
    async with Client(target) as client:
        await client.list_tools()
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(await rate(client, int(line)), flush=True)


def keep_calling_in_thread(client, until):
    calls = 0
    while not calls or time.perf_counter() < until:
        check(client.call_tool("add", {"a": calls, "b": 1}), calls + 1)
        calls += 1
    return calls


def rate_of_threads(client, width):
    start = time.perf_counter()
    with ThreadPoolExecutor(width) as threads:
        calls = sum(threads.map(keep_calling_in_thread, [client] * width, [start + float(seconds)] * width))
    return calls / (time.perf_counter() - start)


def main_with_threads():
    from mcpgen import SyncClient

    with SyncClient(target) as client:
        client.list_tools()
        for line in sys.stdin:
            print(rate_of_threads(client, int(line)), flush=True)


if flavour == "sync":
    main_with_threads()
else:
    asyncio.run(main())
