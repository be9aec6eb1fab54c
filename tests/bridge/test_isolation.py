"""Whose connection, message or token goes where."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest
from support import varied_server
from support.raw_clients import ASKABLE, in_memory, listening, until
from support.scripted import MODERN, scripted

from mcpgen import Auth, Caller, Client, Limits, McpError, RequestTimeoutError
from mcpgen.generator.bridge import Bridge, turns

LEGACY = "2025-11-25"
YES = {"action": "accept", "content": {"sure": True}}


def command(revision):
    return [sys.executable, varied_server.__file__, "--revisions", revision]


async def said(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


def is_running(pid):
    with suppress(ProcessLookupError):
        os.kill(int(pid), 0)
        return True
    return False


@pytest.mark.parametrize("upstream", [LEGACY, MODERN])
async def test_each_client_gets_only_its_own(upstream):
    bridge = Bridge(partial(Client, varied_server.build(revisions=[upstream]))).server

    async def visit(name, mode, is_curious):
        heard = []
        callbacks = {
            "on_elicit": lambda question: heard.append(question.message) or YES,
            "on_log": lambda entry: heard.append(entry.data),
        }
        async with Client(bridge, mode=mode, **callbacks if is_curious else {}) as client:
            for _ in range(2):
                await client.call_tool(
                    "chatter", {"word": name}, on_progress=lambda report: heard.append(report.message or name)
                )
                with suppress(McpError):
                    assert (await said(client, "wipe", message=name) == "deleted 0.75") == is_curious
        assert heard == [name] * (8 if is_curious else 4)

    async with bridge.running():
        await asyncio.gather(*(visit(f"client {n}", (MODERN, MODERN, LEGACY)[n % 3], n % 2 == 0) for n in range(12)))


@pytest.mark.parametrize("upstream", [LEGACY, MODERN])
async def test_a_task_finishes_on_the_connection_that_others_have_left(upstream):
    bridge = Bridge(partial(Client, command(upstream))).server
    async with Client(bridge, on_elicit=lambda question: YES, on_log=print) as client:
        old, task = await said(client, "process"), await client.start_tool("job", {"ask": True})
        with pytest.raises(RequestTimeoutError):
            await client.call_tool("hold", timeout=0.2)
        assert (await said(client, "process") != old, is_running(old)) == (True, True)
        assert (await task.result()).structured_content == [1, 2]
        await until(lambda: not is_running(old))


async def test_sessions_have_a_process_each_and_anonymous_clients_share_one():
    bridge = Bridge(partial(Client, command(LEGACY)), most_upstreams=3).server
    async with listening(bridge.asgi()) as url, AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(url, mode)) for mode in (MODERN, MODERN, LEGACY, LEGACY)]
        pids = [await said(client, "process") for client in clients]
        assert (pids[0] == pids[1], len(set(pids))) == (True, 3)
        with pytest.raises(McpError, match="limit of 3"):
            await Client(url, LEGACY).__aenter__()
        await clients[2].close()
        await until(lambda: not is_running(pids[2]))
    await until(lambda: not any(map(is_running, pids)))


async def test_callers_have_a_connection_each_until_idle_and_their_tokens_stay_here():
    auth = Auth(
        resource="https://mcp.example/mcp",
        issuer="https://login.example",
        verify=lambda token: Caller(issuer="i", subject=token),
    )
    async with scripted(LEGACY) as server:
        connect = partial(Client, server.url, token="the bridge's", remember=False)
        async with listening(Bridge(connect, auth=auth, limits=Limits(session_idle=1)).server.asgi()) as url:
            for token in ("ada", "ada", "bob"):
                async with Client(url, token=token) as client:
                    await client.call_tool("work")
            await until(lambda: len(server.all("DELETE")) == 2)
    assert [seen.headers["Mcp-Session-Id"] for seen in server.all("tools/call")] == ["s1", "s1", "s2"]
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer the bridge's"}


@pytest.mark.parametrize(("upstream", "revision"), [(LEGACY, MODERN), (MODERN, LEGACY)])
async def test_when_the_server_dies_waiting_calls_fail_and_the_next_one_reconnects(upstream, revision):
    bridge = Bridge(partial(Client, command(upstream))).server
    async with Client(bridge, mode=revision) as client, client.listen(uris=["notes://today"]) as changes:
        first = await said(client, "process")
        outcomes = await asyncio.gather(said(client, "hold"), said(client, "process", end=True), return_exceptions=True)
        assert ["exited with status 3" in str(outcome) for outcome in outcomes] == [True, True]
        assert await said(client, "process") != first
        assert (await anext(changes)).uri == "notes://today"


@pytest.mark.parametrize(("patience", "answer_wait"), [(0.2, 600), (600, 0.2)])
async def test_a_question_that_is_never_answered_ends_and_frees_the_turn(monkeypatch, patience, answer_wait):
    monkeypatch.setattr(turns, "PATIENCE", patience)
    bridge = Bridge(
        partial(Client, varied_server.build(revisions=[LEGACY])), limits=Limits(answer_wait=answer_wait)
    ).server
    async with in_memory(bridge, MODERN, ASKABLE) as absent, Client(bridge, roots=[]) as client:
        assert (await absent.call("wipe"))["result"]["resultType"] == "input_required"
        assert await said(client, "add", a=1, b=2) == "3"
        assert not bridge.engine().waiting
