"""A stdio server, written without mcpgen, that stops for no cancellation and keeps the first roots that it gets.

Its argument is its revision. It answers a cancellation only for a call with `answers_cancellation`. With a second
argument it asks for roots after the handshake and when they change, and at no other time. A method
that is not the protocol's breaks it, as it does mcp 1.8.1: it answers nothing, and exits when it reads another line.
"""

import asyncio
import json
import os
import sys
from itertools import count

REVISION = sys.argv[1]
CAPABILITIES = {"tools": {"listChanged": True}, "logging": {}, "resources": {"subscribe": True}}
ids, questions, calls, kept = count(), {}, {}, {}
gate, listing = asyncio.Event(), asyncio.Event()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


async def ask(method, **params):
    questions[id := next(ids)] = asyncio.get_running_loop().create_future()
    send(id=id, method=method, params=params)
    return await questions[id]


async def fetch_roots():
    if answer := (await ask("roots/list")).get("result"):
        kept["roots"] = [root["uri"] for root in answer["roots"]]


async def work(
    id, token, pause=0, held=False, release=False, log=None, question=None, roots=False, touch=False, **more
):
    await asyncio.sleep(pause)
    if held:
        if token is not None:
            send(method="notifications/progress", params={"progressToken": token, "progress": 0})
        await gate.wait()
    if more.get("once_rooted"):
        await kept["fetching"]
    if more.get("after_list"):
        await listing.wait()
    elif release:
        gate.set()
        await asyncio.sleep(0.05)
    said = {"pid": os.getpid()}
    if log:
        send(method="notifications/message", params={"level": "error", "data": log})
        send(method="acme/news", params={"data": log})
    if "list" in kept:
        send(id=kept.pop("list"), result={"prompts": []})
    if touch and "subscribed" in kept:
        send(method="notifications/resources/updated", params={"uri": kept["subscribed"] + "/part"})
    if question:
        form = {"type": "object", "properties": {}}
        said["answer"] = (await ask("elicitation/create", message=question, requestedSchema=form)).get("result")
    if roots:
        if "roots" not in kept and not sys.argv[2:]:
            await fetch_roots()
        said["roots"] = kept.get("roots")
    content = [{"type": "text", "text": json.dumps(said)}]
    send(id=id, result={"content": content, "isError": bool(question) and not said["answer"]})


async def main():
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    async for line in reader:
        message = json.loads(line)
        id, method, params = message.get("id"), message.get("method"), message.get("params", {})
        if method is None:
            questions.pop(id).set_result(message)
        elif method == "tools/call":
            token = params.get("_meta", {}).get("progressToken")
            calls[id] = asyncio.create_task(work(id, token, **params["arguments"])), params["arguments"]
        elif method == "notifications/cancelled":
            task, arguments = calls.get(params["requestId"], (None, {}))
            if arguments.get("answers_cancellation") and task.cancel():
                send(id=params["requestId"], error={"code": 0, "message": "Cancelled"})
        elif method in ("notifications/initialized", "notifications/roots/list_changed") and sys.argv[2:]:
            kept["fetching"] = asyncio.create_task(fetch_roots())
        elif method == "initialize":
            info = {"name": "deaf", "version": "1"}
            send(id=id, result={"protocolVersion": REVISION, "capabilities": CAPABILITIES, "serverInfo": info})
        elif method == "server/discover" and REVISION >= "2026":
            send(id=id, result={"supportedVersions": [REVISION], "capabilities": {"tools": {}, "logging": {}}})
        elif method == "prompts/list":  # The next call answers it.
            kept["list"] = id
            listing.set()
        elif method == "acme/fatal":
            await reader.readline()
            os._exit(1)
        elif id is not None:
            if method == "resources/subscribe":
                kept["subscribed"] = params["uri"]
            send(id=id, result={"tools": []} if method == "tools/list" else {})


asyncio.run(main())
