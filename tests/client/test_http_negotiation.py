import asyncio
import time

import pytest
from aiohttp import web
from support.processes import free_port
from support.raw_clients import until
from support.scripted import MODERN, old_transport, scripted

from mcpgen import Client, ConnectError, HttpError, NegotiationError

LEGACY_SIGNS = {
    "404 with text": lambda seen: web.Response(status=404, text="Not Found"),
    "405": lambda seen: web.Response(status=405),
    "400 with no body": lambda seen: web.Response(status=400),
    "400 with a null id": lambda seen: seen.error(-32000, status=400, id=None),
    "200 with -32601": lambda seen: seen.error(-32601),
    "404 with -32601": lambda seen: seen.error(-32601, status=404),
    "an empty result": {},
    "a stream that ends with no message": lambda seen: seen.stream(": nothing\n\n"),
    "an error with no code": lambda seen: seen.error(None),
    "202": lambda seen: web.Response(status=202),
    "a web page": lambda seen: web.Response(text="<html>", content_type="text/html"),
}


@pytest.mark.parametrize("sign", LEGACY_SIGNS)
async def test_any_other_reply_means_legacy(sign):
    async with scripted("2025-06-18", {"server/discover": LEGACY_SIGNS[sign]}) as server, Client(server.url) as client:
        await client.call_tool("work")
        assert client.revision == "2025-06-18"
    assert server.all("tools/call")[0].headers["MCP-Protocol-Version"] == "2025-06-18"
    assert server.methods()[-1] == "DELETE"


@pytest.mark.parametrize("status", [401, 403, 408, 429, 500, 503])
@pytest.mark.parametrize("step", ["server/discover", "initialize"])
async def test_a_fault_says_nothing_of_the_era(status, step):
    async with scripted("2025-11-25", {step: lambda seen: seen.error(-32601, status=status)}) as server:
        with pytest.raises(HttpError) as raised:
            await Client(server.url).__aenter__()
        assert (raised.value.status, server.methods()[-1]) == (status, step)
        server.revision, server.on = MODERN, {}
        async with Client(server.url) as client:
            assert client.era == "modern"


async def test_a_network_fault_says_nothing_of_the_era():
    with pytest.raises(ConnectError, match="Could not reach") as raised:
        await Client(f"http://127.0.0.1:{free_port()}/mcp?key=secret").__aenter__()
    assert "secret" not in str(raised.value)
    for fault in (lambda seen: seen.cut(), lambda seen: asyncio.sleep(60)):
        async with scripted(on={"server/discover": fault}) as server:
            with pytest.raises(ConnectError):
                await Client(server.url, connect_timeout=0.3).__aenter__()
        assert server.methods() == ["server/discover"]


@pytest.mark.parametrize("code", [-32020, -32021])
async def test_a_modern_error_means_modern(code):
    async with scripted(on={"server/discover": lambda seen: seen.error(code, status=400)}) as server:
        async with Client(server.url) as client:
            assert client.era == "modern"
        assert "initialize" not in server.methods()


@pytest.mark.parametrize(("supported", "probes"), [([MODERN], 2), (["2031-05-05"], 1)])
async def test_an_unsupported_version_is_retried_once_at_a_listed_one(supported, probes):
    def refuse(seen):
        return seen.error(-32022, {"supported": supported, "requested": MODERN}, 400)

    async with scripted(on={"server/discover": refuse}) as server:
        with pytest.raises(NegotiationError, match=f"2024-11-05.*{supported[0]}") as raised:
            await Client(server.url).__aenter__()
    assert raised.value.server_revisions == tuple(supported)
    assert server.methods() == ["server/discover"] * probes


async def test_a_listed_legacy_revision_is_used():
    def refuse(seen):
        return seen.error(-32022, {"supported": ["2031-05-05", "2025-06-18"], "requested": MODERN}, 400)

    async with scripted("2025-06-18", {"server/discover": refuse}) as server, Client(server.url):
        assert server.all("initialize")[0].params["protocolVersion"] == "2025-06-18"


async def test_the_era_is_remembered_until_it_proves_wrong():
    async with scripted("2025-11-25") as server:
        for _ in range(2):
            async with Client(server.url):
                pass
        assert server.methods().count("server/discover") == 1
        server.revision = MODERN
        async with Client(server.url) as client:
            assert client.era == "modern"


@pytest.mark.parametrize(("before", "after"), [(MODERN, "2025-06-18"), ("2025-06-18", MODERN)])
async def test_a_server_that_changes_era_is_followed(before, after):
    async with scripted(before) as server, Client(server.url) as client:
        await client.call_tool("work")
        server.revision = after
        server.on["tools/call"] = server.on["ping"] = lambda seen: (
            web.Response(status=404) if after == MODERN and "Mcp-Session-Id" in seen.headers else server.usual(seen)
        )
        assert (await client.call_tool("work")).content[0].text == "done"
        assert client.revision == after


@pytest.mark.parametrize("mode", ["auto", "legacy", "2024-11-05"])
async def test_a_refused_handshake_goes_on_to_the_old_transport(mode):
    async with scripted(on=old_transport("/messages?id=1")) as server, Client(server.url, mode) as client:
        assert (client.transport, (await client.call_tool("work")).content[0].text) == ("http+sse", "old")


@pytest.mark.parametrize("endpoint", ["?sessionId=a%2Fb", "sse?sessionId=a%2Fb", "../team/sse?sessionId=a%2Fb"])
async def test_a_relative_endpoint_stays_under_the_prefix_of_a_proxy(endpoint):
    on = old_transport(endpoint, lambda request: request.raw_path == "/team/sse?sessionId=a%2Fb")
    async with scripted(on=on) as server, Client(server.url.replace("/mcp", "/team/sse?key=1")) as client:
        assert (await client.call_tool("work")).content[0].text == "old"


async def held(seen):
    await asyncio.sleep(60)


async def held_stream(seen):
    await seen.stream(": open\n\n")
    await asyncio.sleep(60)


@pytest.fixture
def little_patience(monkeypatch):
    monkeypatch.setattr("mcpgen.runtime.client.conversations.negotiation._HTTP_SILENCE", 0.5)


@pytest.mark.parametrize("hold", [held, held_stream])
async def test_a_server_that_holds_the_probe_open_is_greeted(hold, little_patience):
    async with scripted("2025-06-18", {"server/discover": hold}) as server:
        async with Client(server.url, connect_timeout=15) as client:
            assert (client.revision, (await client.call_tool("work")).content[0].text) == ("2025-06-18", "done")
        assert (server.sessions, server.all("notifications/cancelled")) == (1, [])


@pytest.mark.parametrize("revision", [MODERN, "2025-11-25"])
async def test_a_server_that_is_slow_to_wake_stays_modern(revision, little_patience):
    async def wake(seen):
        await until(lambda: server.all("initialize" if revision == MODERN else "notifications/initialized"))
        return {"supportedVersions": [MODERN], "capabilities": {}}

    async with scripted(revision, {"server/discover": wake}) as server, Client(server.url) as client:
        assert client.era == "modern"


async def test_a_cold_start_of_some_seconds_brings_no_handshake():
    async def start(seen):
        await asyncio.sleep(4)
        return {"supportedVersions": [MODERN], "capabilities": {}}

    async with scripted("2025-11-25", {"server/discover": start}) as server, Client(server.url) as client:
        assert (client.era, server.all("initialize")) == ("modern", [])


async def test_a_short_connect_timeout_leaves_time_for_the_handshake():
    on = {"server/discover": held}
    async with scripted("2025-06-18", on) as server, Client(server.url, connect_timeout=9) as client:
        assert client.revision == "2025-06-18"


async def test_an_era_that_only_silence_showed_is_soon_forgotten(little_patience, monkeypatch):
    async def era():
        async with Client(server.url) as client:
            return client.era

    async with scripted("2025-11-25", {"server/discover": held}) as server:
        assert await era() == "legacy"
        server.on["server/discover"] = {"supportedVersions": [MODERN], "capabilities": {}}
        assert await era() == "legacy"
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 601)
        assert await era() == "modern"


async def test_servers_of_two_eras_on_one_origin_are_remembered_apart():
    def by_path(seen):
        server.revision = MODERN if seen.request.path == "/mcp/new" else "2025-11-25"
        return server.usual(seen)

    # The new one shakes hands too, so the old one's era would never prove wrong for it.
    async with scripted(on={"server/discover": by_path}) as server:
        for path, era in [("old", "legacy"), ("new", "modern")] * 2:
            server.revision = "2025-11-25"
            async with Client(f"{server.url}/{path}") as client:
                assert client.era == era
    assert [seen.request.path for seen in server.all("server/discover")].count("/mcp/old") == 1


@pytest.mark.parametrize("holds_stream", [False, True])
async def test_a_server_that_has_left_the_old_transport_is_probed_again(monkeypatch, holds_stream):
    async def get(seen):
        if holds_stream:
            await seen.stream(": open\n\n")
            await asyncio.sleep(60)
        return web.Response(text="Welcome")

    monkeypatch.setattr("mcpgen.runtime.client.transports.http._ENDPOINT_WAIT", 0.5)
    async with scripted(on=old_transport("/messages")) as server:
        async with Client(server.url) as client:
            assert client.transport == "http+sse"
        server.on = {"GET": get}
        async with Client(server.url, connect_timeout=10) as client:
            assert client.era == "modern"


async def test_credentials_stay_on_their_origin():
    async with scripted() as other:
        redirect = {"server/discover": lambda seen: web.Response(status=307, headers={"Location": other.url})}
        for on, error in ((redirect, HttpError), (old_transport(other.url), ConnectError)):
            async with scripted(on=on) as server:
                with pytest.raises(error, match=other.url):
                    await Client(server.url, token="secret").__aenter__()
        assert other.seen == []


async def test_a_redirect_on_the_same_origin_is_followed_once():
    def redirect(seen):
        moved = web.Response(status=307, headers={"Location": "/mcp/"})
        return moved if seen.request.path == "/mcp" else server.usual(seen)

    async with scripted(on={"server/discover": redirect}) as server, Client(server.url, token="secret") as client:
        await client.list_tools()
    assert [seen.request.path for seen in server.seen] == ["/mcp", "/mcp/", "/mcp/"]
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer secret"}
