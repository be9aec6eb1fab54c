"""The real client against the real server over HTTP. Only the authorization server is a mock."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx2
import pytest
import uvicorn
from support.authorization import ISSUER

from mcpgen import REVISIONS, Auth, Caller, Client, OAuth, Server


@asynccontextmanager
async def guarded_server(world):
    def verify(token):
        grant = world.access.get(token)
        return grant and Caller(issuer=ISSUER, subject="ada", scopes=frozenset(grant["scope"].split()))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = Server("notes", auth=Auth(resource=url, issuer=ISSUER, scopes="read", verify=verify))

        @server.tool(scopes=["write"])
        async def save() -> str:
            return "saved"

        running = uvicorn.Server(uvicorn.Config(server.asgi(), log_level="error"))
        task = asyncio.create_task(running.serve([listener]))
        try:
            yield url
        finally:
            running.should_exit = True
            await task


@pytest.mark.parametrize("revision", REVISIONS)
async def test_login_step_up_and_refresh(world, revision):
    async def slow_person(page):
        await asyncio.sleep(2.5 if revision == REVISIONS[-1] and not world.logins else 0)
        await world.browse(page)

    mounts = {ISSUER: httpx2.MockTransport(world.handle)}
    async with guarded_server(world) as url, httpx2.AsyncClient(mounts=mounts, trust_env=False) as http:
        auth = OAuth(open_browser=slow_person, http_client=http)
        async with Client(url, revision, auth=auth, connect_timeout=2) as client:
            assert [tool.name for tool in await client.list_tools()] == ["save"]
            world.access.clear()
            assert (await client.call_tool("save")).content[0].text == "saved"
    assert [set(login["scope"].split()) for login in world.logins] == [{"read"}, {"read", "write"}]
    assert world.grant_types == ["authorization_code", "refresh_token", "authorization_code"]
