"""Streamable HTTP and HTTP+SSE, on real sockets."""

import asyncio
import http.client
import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing
from functools import partial

import httpx2
import pytest
from fastapi import FastAPI
from support import sample_server
from support.crowd import Visitor
from support.processes import serving
from support.raw_clients import (
    ASKABLE,
    LEGACY,
    MODERN,
    Speaker,
    code_of,
    events,
    listening,
    next_message,
    over_http,
    text_of,
    until,
)
from support.sample_server import make

from mcpgen import REVISIONS, Limits

TOKEN = {"progressToken": 1}


@pytest.fixture
def server():
    return make(limits=Limits(message_size=1_000_000))


@pytest.fixture
async def url(server, caplog):
    async with listening(server.asgi(hosts=["mcp.example"], origins=["https://app.example"])) as url:
        yield url
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


def echo(client, **arguments):
    return client.message("tools/call", name="echo", arguments={"text": "hi"} | arguments)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_every_revision_gets_json_with_no_redirect_and_no_406(url, revision):
    async with over_http([url, url + "/"], revision) as client:
        for headers in (
            {},
            {"Accept": "*/*"},
            {"Accept": "application/json"},
            {"Content-Type": "application/json; charset=utf-8"},
        ):
            assert text_of((await client.send(echo(client), headers)).json()) == "hi"
        async with client.stream(echo(client), {"Accept": "text/event-stream"}) as stream:
            assert text_of(await next_message(stream)) == "hi"
        assert (await client.send({"jsonrpc": "2.0", "method": "notifications/initialized"})).status_code == 202


@pytest.mark.parametrize(
    ("headers", "status", "code"),
    [
        ({"MCP-Protocol-Version": None}, 400, -32020),
        ({"MCP-Protocol-Version": LEGACY}, 400, -32020),
        ({"Mcp-Method": "tools/list"}, 400, -32020),
        ({"Mcp-Name": None}, 400, -32020),
        ({"Mcp-Name": "=?base64?ZWNobw==?=", "Mcp-Session-Id": "ignored"}, 200, None),
        ({"Mcp-Param-Region": "north"}, 400, -32020),
        ({"Content-Type": "text/plain"}, 415, -32600),
        ({"Host": "rebound.example"}, 403, -32600),
        ({"Host": "localhost.rebound.example"}, 403, -32600),
        ({"Origin": "https://other.example"}, 403, -32600),
        ({"Origin": "null"}, 403, -32600),
        ({"Origin": "http://localhost:6274", "Host": "[::1]:80"}, 200, None),
        ({"Origin": "https://app.example", "Host": "MCP.example:8443"}, 200, None),
    ],
)
async def test_headers_are_checked(url, headers, status, code):
    async with over_http(url) as client:
        response = await client.send(echo(client), headers)
    assert (response.status_code, response.json().get("error", {}).get("code")) == (status, code)
    assert ("access-control-allow-origin" in response.headers) == ("app.example" in headers.get("Origin", ""))


async def test_a_mirrored_argument_needs_its_header(url):
    async with over_http(url) as client:
        assert (await client.send(echo(client, region="north"))).status_code == 400
        assert (await client.send(echo(client, region="north"), {"Mcp-Param-Region": "north"})).status_code == 200


async def test_a_session_keeps_its_version_until_it_is_ended(server, url):
    async with over_http(url, "2025-06-18") as client:
        assert (await client.send(client.message("ping"), {"MCP-Protocol-Version": None})).json()["result"] == {}
        for session in ({}, {"Mcp-Session-Id": None}):
            banana = await client.send(client.message("ping"), {"MCP-Protocol-Version": "banana"} | session)
            assert banana.status_code == 400 and "2025-06-18" in banana.text
        assert (await client.send(client.message("ping"), {"Mcp-Session-Id": None})).status_code == 400
        async with client.stream() as stream:
            call = asyncio.create_task(client.call("wait"))
            await until(lambda: server.steps)
            assert (await client.send(verb="DELETE")).status_code == 200
            assert "session has ended" in (await call)["error"]["message"]
            assert await next_message(stream) is None
        assert (await client.send(client.message("ping"))).status_code == 404
        await until(lambda: set(server.steps) == {"began", "ended", "session ended"})


async def test_sessions_are_bounded_and_idle_ones_expire():
    server = make(limits=Limits(sessions=2, session_idle=0.6))
    async with (
        listening(server.asgi()) as url,
        over_http(url, LEGACY) as busy,
        busy.stream(),
        over_http(url, LEGACY) as idle,
    ):
        async with idle.stream():
            refused = await idle.send(idle.hello(), {"Mcp-Session-Id": None})
        assert refused.status_code == 503 and "mcp-session-id" not in refused.headers
        await until(lambda: server.steps)
        assert [(await each.send(each.message("ping"))).status_code for each in (idle, busy)] == [404, 200]
        assert (await idle.send(idle.hello(), {"Mcp-Session-Id": None})).status_code == 200


async def test_a_batch_is_one_array(url):
    async with over_http(url, "2025-03-26") as client, over_http(url, LEGACY) as newer:
        assert [text_of(each) for each in (await client.send([echo(client), echo(client)])).json()] == ["hi", "hi"]
        refused = await newer.send([echo(newer)])
        assert (refused.status_code, code_of(refused.json())) == (400, -32600)


async def test_a_body_past_the_limit_is_refused_however_it_comes(url):
    async def pieces():
        for _ in range(20):
            yield b" " * 100_000

    async with over_http(url) as client:
        assert (await client.send(echo(client, text="x" * 1_000_000))).status_code == 413
        assert (await client.http.post(url, content=pieces())).status_code == 413
        assert len(text_of(await client.call("echo", {"text": "x" * 900_000}))) == 900_000


async def test_a_handler_that_suspends_keeps_its_own_timeouts(url):
    async with over_http(url) as client:
        assert text_of(await client.call("wait", {"timeout": 0.08})) == "timed out"
        assert text_of(await client.call("wait", {"seconds": 0})) == "waited"


async def test_closing_the_connection_cancels_a_modern_call(server, url):
    async with over_http(url) as client:
        async with client.stream(client.message("tools/call", TOKEN, name="gated")) as stream:
            await next_message(stream)
        await until(lambda: server.steps == ["ended"])
        call = asyncio.create_task(client.call("wait"))
        await until(lambda: "began" in server.steps)
        call.cancel()
        await until(lambda: server.steps == ["ended", "began", "ended"])


async def test_a_slow_call_is_kept_alive(url, monkeypatch):
    monkeypatch.setattr("mcpgen.runtime.server.transports.http.streams.KEEP_ALIVE", 0.02)
    async with over_http(url) as client:
        response = await client.send(client.message("tools/call", name="wait", arguments={"seconds": 0.3}))
    assert response.text.startswith(":\n\n") and "waited" in response.text


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_http_with_sse(server, url, path):
    speaker = Speaker("2024-11-05", ASKABLE)
    async with httpx2.AsyncClient(base_url=url.removesuffix("/mcp"), trust_env=False) as http:
        async with http.stream("GET", path) as response:
            stream = events(response)
            opening = await anext(stream)
            assert opening["event"] == "endpoint"
            for message in (speaker.hello(), echo(speaker), speaker.message("tools/call", name="wait")):
                assert (await http.post(opening["data"], json=message)).status_code == 202
            assert (await next_message(stream))["result"]["protocolVersion"] == "2024-11-05"
            assert text_of(await next_message(stream)) == "hi"
        await until(lambda: {"ended", "session ended"} <= set(server.steps))
        assert (await http.post(opening["data"], json=echo(speaker))).status_code == 404


async def test_a_server_of_one_era_turns_the_other_away_clearly():
    async with listening(make(revisions=[MODERN]).asgi()) as url, over_http(url) as client:
        bare = {"MCP-Protocol-Version": None}
        assert [(await client.send(None, bare, verb)).status_code for verb in ("GET", "DELETE")] == [405, 405]
        refused = await client.send(Speaker(LEGACY, {}).hello(), bare)
        assert refused.status_code == 400 and MODERN in refused.json()["error"]["message"]
    async with listening(make(revisions=[LEGACY]).asgi()) as url, over_http(url) as client:
        refused = await client.send(client.message("server/discover"))
        assert (refused.status_code, code_of(refused.json())) == (400, -32600)


async def test_streams_are_bounded_and_one_that_is_not_read_is_ended():
    server = make(limits=Limits(streams=1, queued_output=1000))
    async with listening(server.asgi()) as url, over_http(url) as client:
        listen = client.message("subscriptions/listen", notifications={"resourceSubscriptions": ["notes://a"]})
        async with client.stream(listen) as stream:
            await next_message(stream)
            assert (await client.send(listen)).status_code == 503
            for _ in range(1000):
                server.resource_updated("notes://a")
            messages = [event["data"] async for event in stream]
        assert len(messages) < 20 and "not reading" in messages[-1]["error"]["message"]


@pytest.mark.parametrize(("place", "path"), [("/", "/mcp"), ("/api", "/api/mcp"), ("/mcp", "/mcp/"), (None, "/mcp")])
async def test_it_mounts_in_fastapi(server, place, path):
    app = FastAPI(lifespan=server.running)
    server.on("shutdown")(lambda: server.steps.append("stopped"))
    app.mount(place, server.asgi()) if place else app.add_route("/mcp", server.asgi())

    async with listening(app, path) as url, over_http(url, MODERN, ASKABLE) as client:
        state = (await client.call("ask"))["result"]["requestState"]
        assert (
            text_of(await client.call("ask", requestState=state, inputResponses={"sure": {"action": "accept"}}))
            == "accept"
        )
        async with client.http.stream("GET", url) as response:
            assert (await anext(events(response)))["data"].startswith("?sessionId=")
    assert "stopped" in server.steps


def test_it_starts_by_itself_where_no_lifespan_reaches_it(server):
    async def call():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
            return await http.post("/mcp", json=Speaker(LEGACY, {}).hello())

    app = server.asgi()
    assert [asyncio.run(call()).status_code for _ in range(2)] == [200, 200]


async def test_sigterm_lets_running_calls_finish_and_closes_streams():
    with serving([sys.executable, sample_server.__file__, "--http", "{port}"]) as running:
        async with over_http(running.url, LEGACY, ASKABLE) as client, client.stream() as standing:
            slow = client.message("tools/call", TOKEN, name="noisy", arguments={"seconds": 0.4})
            async with client.stream(client.message("tools/call", name="ask")) as asking, client.stream(slow) as stream:
                await next_message(stream)
                running.process.send_signal(signal.SIGTERM)
                assert text_of(await next_message(stream)) == "quiet"
                assert "shutting down" in [event async for event in asking][-1]["data"]["error"]["message"]
            assert await next_message(standing) is None
        assert running.process.wait(10) == 0 and "Traceback" not in running.log.read_text()


def impatient():
    """A server that closes a connection at the second look, a second apart, where it would after 80 seconds."""
    script = (
        "import runpy, sys; from mcpgen.runtime.server.transports.http import connections; "
        "connections.IDLE, connections.SWEEP = 1, 1; "
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return serving([sys.executable, "-c", script, sample_server.__file__, "--http", "{port}"])


async def test_clients_that_stop_writing_or_reading_lose_their_connections():
    with impatient() as running, ExitStack() as stack:
        slow, *stalled = [stack.enter_context(closing(Visitor(running.port, MODERN))) for _ in range(5)]
        await (await slow.open()).call("echo", {"text": "a"})
        descriptors = partial(os.listdir, f"/proc/{running.process.pid}/fd")
        before = len(descriptors())
        call = asyncio.create_task(slow.call("wait", {"seconds": 3.5}))
        request = slow.encoded(echo(slow, times=3_900_000))
        for visitor, end in zip(stalled, (20, request.index(b"\r\n\r\n") + 4, -5, None), strict=True):
            await visitor.line.write(request[:end])
        await until(lambda: len(descriptors()) > before)
        await until(lambda: len(descriptors()) <= before)
        assert (await call)["content"][0]["text"] == "waited"


async def test_a_client_that_reads_slowly_keeps_its_connection():
    with impatient() as running, socket.socket() as line:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
        line.connect(("127.0.0.1", running.port))
        visitor = await Visitor(running.port, MODERN).open()
        line.sendall(visitor.encoded(echo(visitor, times=3_900_000)))
        response = http.client.HTTPResponse(line)
        response.begin()
        start = b""
        for _ in range(50):
            start += response.read(25_000)
            await asyncio.sleep(0.1)
        assert len(text_of(json.loads(start + response.read()))) == 7_800_000


async def test_clients_that_wait_to_be_accepted_are_taken_together():
    """Each call blocks the loop, so each turn is long. With one accepted to a turn, no call would overlap another."""
    script = (
        "import asyncio, time, mcpgen; server = mcpgen.Server('busy'); running = []\n"
        "@server.tool\n"
        "async def crowded() -> int:\n"
        "    running.append(1); await asyncio.sleep(0); most = len(running); time.sleep(0.02); running.pop()\n"
        "    return most\n"
        "server.main()"
    )
    with serving([sys.executable, "-c", script, "--http", "{port}"]) as running, ExitStack() as stack:
        visitors = [await stack.enter_context(closing(Visitor(running.port, MODERN))).open() for _ in range(50)]
        results = await asyncio.gather(*(visitor.call("crowded") for visitor in visitors))
        assert max(result["structuredContent"] for result in results) > 10


async def test_pipelined_requests_are_served_and_only_idle_connections_closed():
    with impatient() as running:
        async with over_http(running.url, LEGACY) as client, client.stream() as standing:
            await client.request("resources/subscribe", uri="notes://a")
            reader, writer = await asyncio.open_connection("127.0.0.1", running.port)
            body = json.dumps(Speaker(LEGACY, {}).hello()).encode()
            writer.write(
                b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body) * 3
            )
            assert (await reader.read()).count(b'"protocolVersion"') == 3
            writer.close()
            async with over_http(running.url) as other:
                await other.call("touch")
            assert (await next_message(standing))["params"] == {"uri": "notes://a"}
