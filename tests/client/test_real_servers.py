"""Auto mode against the releases of other SDKs, on each transport that they have."""

import subprocess
from contextlib import ExitStack

import pytest
from support import peers
from support.processes import serving

from mcpgen import Client

pytestmark = pytest.mark.outside

PAIRS = [(name, transport) for name, peer in peers.PEERS.items() for transport in peer.transports]


@pytest.mark.parametrize(("name", "transport"), PAIRS)
async def test_auto_mode_uses_a_real_server(name, transport):
    with ExitStack() as stack:
        target = peers.server_command(name, transport)
        if transport != "stdio":
            target = stack.enter_context(serving(target, "/sse" if transport == "sse" else "/mcp")).url
        answer = {"action": "accept", "content": {"sure": True}}
        async with Client(target, on_elicit=lambda _: answer, stderr=subprocess.DEVNULL) as client:
            assert client.revision == peers.PEERS[name].revision or transport == "sse"
            assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"
            assert (await client.read_resource("notes://today")).contents[0].text == "Buy milk"
            assert (await client.get_prompt("greet", {"name": "Ada"})).messages[0].content.text == "Say hello to Ada"
            if "wipe" in [tool.name for tool in await client.list_tools()] and name != "fastmcp":
                assert (await client.call_tool("wipe")).content[0].text == "deleted"
            await client.ping()


@pytest.mark.parametrize("name", ["mcp-2.4.1", "fastmcp", "typescript"])
async def test_a_wrapper_that_a_server_uses_on_every_revision_is_kept(name):
    async with Client(peers.server_command(name), mode="legacy", stderr=subprocess.DEVNULL) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}
