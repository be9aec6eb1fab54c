"""What a server keeps from its callers, and what it never sends or loses, with no option set."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from urllib.parse import urljoin

import httpx2
import pytest
from support.raw_clients import (
    ASKABLE,
    LEGACY,
    MODERN,
    Speaker,
    code_of,
    events,
    in_memory,
    listening,
    next_message,
    over_http,
    text_of,
)

from mcpgen import Client, Context, McpError, Server, errors


def notebook():
    server, notes = Server("notes"), {}

    @server.tool
    async def note(ctx: Context, text: str) -> list[str]:
        notes.setdefault(ctx.owner, []).append(text)
        server.notify("notifications/tools/list_changed", to=ctx.owner)
        return notes[ctx.owner]

    return server


async def test_anonymous_callers_never_share_a_key():
    server = notebook()
    async with listening(server.asgi()) as url, over_http(url) as first, over_http(url) as second:
        listen = second.message(
            "subscriptions/listen", notifications={"toolsListChanged": True, "promptsListChanged": True}
        )
        async with second.stream(listen) as stream:
            await next_message(stream)
            await first.call("note", {"text": "secret"})
            assert text_of(await second.call("note", {"text": "mine"})) == '["mine"]'
            server.notify("notifications/tools/list_changed", {"_meta": {"for": "all"}})
            assert (await next_message(stream))["params"]["_meta"].get("for") == "all"


async def test_a_connection_keeps_its_key_and_shares_it_with_no_other():
    server = notebook()
    async with in_memory(server) as first, in_memory(server) as second:
        await first.call("note", {"text": "a"})
        assert text_of(await first.call("note", {"text": "b"})) == '["a","b"]'
        assert text_of(await second.call("note", {"text": "c"})) == '["c"]'


@pytest.mark.parametrize("fault", ["status", "unreachable", "error", "group"])
async def test_what_a_client_raises_in_a_handler_goes_only_to_the_log(fault, caplog):
    async def failing(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 500, "headers": []})
            await send({"type": "http.response.body", "body": b"hunter2"})

    inner, server = Server("inner"), Server("outer")

    @inner.tool
    def refuse():
        raise McpError("hunter2", code=402)

    async with listening(failing) as url:

        async def use():
            target = {"status": url, "unreachable": "http://127.0.0.1:1/hunter2"}.get(fault, inner)
            async with Client(target) as client:
                if fault == "group":
                    async with asyncio.TaskGroup() as group:
                        group.create_task(client.call_tool("refuse"))
                await client.call_tool("refuse")

        server.tool(use)
        server.prompt(use)
        async with in_memory(server) as client:
            tool, prompt = await client.call("use"), await client.request("prompts/get", name="use")
    assert tool["result"]["isError"] and code_of(prompt) == -32603
    assert "hunter2" not in json.dumps([tool, prompt]) and len([r for r in caplog.records if r.exc_info]) == 2


async def test_a_fallback_passes_on_the_errors_that_it_receives():
    inner, server = Server("inner"), Server("outer")
    inner.tool(lambda: None, name="known")
    async with Client(inner) as upstream:

        @server.fallback
        async def forward(method, params, ctx):
            return await upstream.request(method, {"name": params["name"]})

        async with in_memory(server) as client:
            assert (await client.call("nope"))["error"] == {"code": -32602, "message": "Unknown tool: nope"}


@pytest.mark.parametrize(
    ("code", "modern"), [(-32002, -32602), (-32042, -32600), (-32050, -32603), (-32001, -32001), (402, 402)]
)
async def test_a_code_that_a_revision_forbids_is_not_sent(code, modern):
    server = Server("test")

    @server.tool
    async def fail():
        raise McpError("no", code=code)

    async with in_memory(server) as new, in_memory(server, LEGACY) as old:
        assert [code_of(await client.call("fail")) for client in (new, old)] == [modern, code]


async def test_only_what_the_handshake_declared_is_announced():
    server = Server("test")
    server.tool(lambda: None, name="first")
    async with in_memory(server, LEGACY) as client:
        server.prompt(lambda: "hello", name="late")
        server.notify("notifications/resources/list_changed")
        server.tool(lambda: None, name="second")
        await client.sent("notifications/tools/list_changed")
        assert client.inbox == []


@pytest.mark.parametrize(("level", "sent"), [(None, 0), ("info", 1), ("critical", 0)])
async def test_a_log_that_is_sent_as_a_plain_notification_must_be_asked_for_too(level, sent):
    server = Server("test")

    @server.tool
    async def talk(ctx: Context):
        await ctx.notify("notifications/message", {"level": "error", "data": "hello"})

    async with in_memory(server) as client:
        await client.call("talk", meta={"io.modelcontextprotocol/logLevel": level} if level else {})
        assert len(client.inbox) == sent


async def test_a_listen_stream_carries_no_logs():
    server = Server("test")
    server.resource("notes://a")(lambda: "a")

    @server.on("subscribe")
    async def greet(ctx, uri):
        await ctx.log("error", "hello")
        await ctx.progress(1)

    async with in_memory(server) as client:
        meta = {"io.modelcontextprotocol/logLevel": "debug", "progressToken": 1}
        client.start("subscriptions/listen", meta=meta, notifications={"resourceSubscriptions": ["notes://a"]})
        assert (await client.take())["method"] == "notifications/subscriptions/acknowledged" and client.inbox == []


NESTED = {"type": "object", "properties": {"inner": {"type": "object", "properties": {}}}}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize(
    "question", [{"url": "not a url"}, {"url": "https://"}, {"url": "/relative"}, {"url": ""}, {"form": NESTED}]
)
async def test_a_question_that_is_not_valid_is_the_authors_error(revision, question):
    server = Server("test")

    @server.tool
    async def ask(ctx: Context) -> str:
        with pytest.raises((TypeError, ValueError)):
            await asyncio.wait_for(ctx.elicit("Well?", **question), 2)
        return "refused"

    async with in_memory(server, revision, ASKABLE) as client:
        id = client.start("tools/call", name="ask")
        assert text_of(reply := await client.take()) == "refused" and reply["id"] == id


async def test_http_with_sse_works_behind_a_proxy_that_strips_a_prefix():
    app = notebook().asgi()

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            assert scope["path"].startswith("/team/")
            scope = scope | {"path": scope["path"].removeprefix("/team")}
        await app(scope, receive, send)

    async with listening(proxy, "/team/sse") as url, httpx2.AsyncClient() as http, http.stream("GET", url) as response:
        stream = events(response)
        endpoint = urljoin(url, (await anext(stream))["data"])
        assert (await http.post(endpoint, json=Speaker("2024-11-05", {}).hello())).status_code == 202
        assert (await next_message(stream))["result"]["protocolVersion"] == "2024-11-05"


@pytest.mark.parametrize(("kind", "words"), [("tool", "no tool 'nope'"), ("tools", "tool, prompt, resource")])
def test_removing_what_is_not_there_is_a_clear_error(kind, words):
    with pytest.raises(ValueError, match=words):
        Server("test").remove(kind, "nope")


EXITING = """
import asyncio, sys
from mcpgen import Server
server = Server("test")

async def leave():
    sys.exit(0)

@server.tool
async def parse(how: str) -> str:
    if how == "wait_for":
        await asyncio.wait_for(leave(), 5)
    elif how == "gather":
        await asyncio.gather(asyncio.to_thread(sys.exit, 2))
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(leave())
    return "alive"

server.run()
"""


async def test_an_exit_in_a_task_of_a_tool_fails_only_that_call():
    async with Client([sys.executable, "-c", EXITING]) as client:
        for how in ("wait_for", "gather", "group"):
            assert (await client.call_tool("parse", {"how": how})).is_error
        assert (await client.call_tool("parse", {"how": "not"})).content[0].text == "alive"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_tool_whose_task_group_fails_is_answered_over_http(revision):
    server = Server("test")

    async def fail():
        raise ValueError("a mirror is down")

    @server.tool
    async def fetch(catches: bool) -> str:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        except ExceptionGroup:
            if not catches:
                raise
        return "from the cache"

    async with listening(server.asgi()) as url, over_http(url, revision) as client:
        assert text_of(await client.call("fetch", {"catches": True})) == "from the cache"
        assert (await client.call("fetch", {"catches": False}))["result"]["isError"]


@pytest.mark.parametrize("is_http", [False, True])
@pytest.mark.parametrize("place", ["loop", "thread", "task", "timed"])
async def test_a_tool_that_raises_generator_exit_is_answered(place, is_http):
    def thread():
        raise GeneratorExit

    async def loop():
        thread()

    async def task():
        await asyncio.gather(loop())

    server = Server("test")
    for function in (loop, thread, task):
        server.tool(function)
    server.tool(loop, name="timed", timeout=60)
    async with AsyncExitStack() as stack:
        way = over_http(await stack.enter_async_context(listening(server.asgi()))) if is_http else in_memory(server)
        client = await stack.enter_async_context(way)
        assert (await asyncio.wait_for(client.call(place), 10))["result"]["isError"]


WRITING = """
import sys, time
from mcpgen import Server
server = Server("test")
server.on("shutdown")(lambda: print("shutdown", file=sys.stderr))

@server.tool
def write() -> None:
    print("began", file=sys.stderr, flush=True)
    time.sleep(2.5)
    print("written", file=sys.stderr)

server.run()
"""


@pytest.mark.parametrize("ending", ["close", "signal"])
def test_a_blocking_tool_gets_the_grace_period_although_it_was_cancelled(ending):
    with subprocess.Popen([sys.executable, "-c", WRITING], stdin=-1, stdout=-1, stderr=-1, text=True) as process:
        print(json.dumps(Speaker(MODERN, {}).message("tools/call", name="write")), file=process.stdin, flush=True)
        assert process.stderr.readline() == "began\n"
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        print(json.dumps(cancel), file=process.stdin, flush=True)
        if ending == "close":
            process.stdin.close()
        else:
            ping = Speaker(MODERN, {}).message("tools/list") | {"id": 2}
            print(json.dumps(ping), file=process.stdin, flush=True)
            process.stdout.readline()
            process.send_signal(signal.SIGTERM)
        assert process.stderr.read().split() == ["written", "shutdown"] and process.wait() == 0


async def test_an_error_of_the_authors_own_still_reaches_the_client():
    server = Server("test")

    @server.tool
    async def fail():
        raise errors.InvalidParamsError("mine")

    async with in_memory(server) as client:
        assert (await client.call("fail"))["error"]["message"] == "mine"
