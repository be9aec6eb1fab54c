"""Each side uses only what the other declared, and answers in the form that the revision demands."""

import pytest
from aiohttp import web
from support.raw_clients import until
from support.scripted import MODERN, scripted, text

from mcpgen import REVISIONS, Client, McpError, Server, errors, types

LEGACY = "2025-11-25"
RELATED = "io.modelcontextprotocol/related-task"
SAMPLE = {"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}], "maxTokens": 5}
SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Ho"}}
TOOL_USES = [{"tools": [{"name": "t", "inputSchema": {"type": "object"}}]}, {"toolChoice": {"mode": "auto"}}]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_server_with_only_tools_is_asked_for_nothing_else(revision):
    async with scripted(revision) as server:
        server.capabilities = {"tools": {}}
        async with Client(server.url, revision) as client:
            before = len(server.seen)
            assert await client.list_prompts() == await client.list_resources() == []
            assert await client.list_resource_templates() == []
            await client.notify("notifications/roots/list_changed")
            for request, capability in [
                (client.get_prompt("a"), "prompts"),
                (client.read_resource("notes://a"), "resources"),
                (client.request("prompts/list"), "prompts"),
            ]:
                with pytest.raises(errors.MethodNotFoundError, match=f"capability {capability}") as raised:
                    await request
                assert raised.value.code == -32601
            assert server.methods()[before:] == []


@pytest.mark.parametrize(("revision", "is_sent"), [("2024-11-05", True), ("2025-03-26", False), (MODERN, False)])
async def test_completion_needs_its_capability_where_there_is_one(revision, is_sent):
    on = {"completion/complete": lambda seen: seen.error(-32601)}
    async with scripted(revision, on) as server, Client(server.url) as client:
        with pytest.raises(errors.MethodNotFoundError):
            await client.complete("a", prompt="p")
    assert bool(server.all("completion/complete")) == is_sent


async def test_a_refresh_finds_what_a_modern_server_has_gained():
    server = Server("growing")
    async with Client(server) as client:
        with pytest.raises(errors.MethodNotFoundError, match="capability prompts"):
            await client.get_prompt("late")
        server.prompt(name="late")(lambda: "Hi")
        assert [prompt.name for prompt in await client.list_prompts(refresh=True)] == ["late"]
        await client.get_prompt("late")


async def response_to(method, params, **options):
    """What a client with these options answers to a legacy server's request."""

    async def ask(seen):
        await seen.stream({"jsonrpc": "2.0", "id": "q", "method": method, "params": params})
        await until(lambda: server.all("response"))
        return await seen.send(seen.result(text("done")))

    async with scripted(LEGACY, {"tools/call": ask}) as server, Client(server.url, **options) as client:
        await client.call_tool("work")
    return server.all("response")[0].message


@pytest.mark.parametrize("use", TOOL_USES)
async def test_sampling_with_tools_needs_its_capability(use):
    request = "sampling/createMessage", SAMPLE | use
    refused = await response_to(*request, on_sample=lambda _: SAMPLED)
    assert refused["error"]["code"] == -32602 and "sampling.tools" in refused["error"]["message"]
    declared = {"sampling": {"tools": {}}}
    assert (await response_to(*request, on_sample=lambda _: SAMPLED, capabilities=declared))["result"] == SAMPLED


@pytest.mark.parametrize("use", TOOL_USES)
async def test_an_input_request_with_undeclared_tools_fails_its_call(use):
    asked = {"q": {"method": "sampling/createMessage", "params": SAMPLE | use}}
    on, sampled = {"tools/call": {"resultType": "input_required", "inputRequests": asked}}, []
    async with scripted(on=on) as server, Client(server.url, on_sample=sampled.append) as client:
        with pytest.raises(errors.InvalidParamsError, match=r"sampling\.tools") as raised:
            await client.call_tool("work")
    assert isinstance(raised.value, errors.LocalError) and not sampled


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("sampling/createMessage", SAMPLE),
        ("roots/list", {}),
        ("elicitation/create", {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}),
    ],
)
async def test_an_answer_within_a_task_names_the_task(method, params):
    options = {"on_sample": lambda _: SAMPLED, "on_elicit": lambda _: {"action": "decline"}, "roots": []}
    meta = {RELATED: {"taskId": "t"}}
    assert (await response_to(method, params | {"_meta": meta | {"a": 1}}, **options))["result"]["_meta"] == meta
    assert "_meta" not in (await response_to(method, params, **options))["result"]


@pytest.mark.parametrize("root", ["https://example.com", {"uri": "s3://bucket"}, types.Root(uri="/no/scheme")])
async def test_a_root_must_be_a_file(root):
    with pytest.raises(ValueError, match="file://"):
        Client(Server("s"), roots=[root])
    async with Client(Server("s"), roots=[]) as client:
        with pytest.raises(ValueError, match="file://"):
            await client.set_roots([root])
    assert "result" not in await response_to("roots/list", {}, roots=lambda: [root])


async def test_a_lone_path_is_one_root(tmp_path):
    answer = await response_to("roots/list", {}, roots=str(tmp_path))
    assert answer["result"] == {"roots": [{"uri": tmp_path.as_uri()}]}


@pytest.mark.parametrize("is_rpc", [False, True])
async def test_a_server_is_not_told_what_a_callback_heard_from_another(is_rpc, caplog):
    def fail(seen):
        error = {"jsonrpc": "2.0", "id": seen.id, "error": {"code": -32603, "message": "hush"}}
        return web.json_response(error) if is_rpc else web.Response(status=500, text="hush")

    async with scripted(on={"tools/call": fail}) as other, Client(other.url) as model:
        answer = await response_to("sampling/createMessage", SAMPLE, on_sample=lambda _: model.call_tool("work"))
    assert answer["error"]["code"] == -32603 and "hush" not in str(answer)
    assert "hush" in caplog.text


async def test_each_error_says_whether_it_was_received_or_is_local():
    server = Server("plain")
    server.tool(name="work")(lambda: "done")
    asked = {"resultType": "input_required", "inputRequests": {"q": {"method": "roots/list"}}}
    async with scripted(on={"tools/call": asked}) as modern, Client(modern.url) as new, Client(server, "legacy") as old:
        for request in (
            new.call_tool("work"),
            new.request("resources/subscribe", {"uri": "a"}),
            old.get_prompt("a"),
            old.call_tool("missing"),
            new.notify("notifications/cancelled", {}),
        ):
            with pytest.raises(McpError) as raised:
                await request
            assert raised.value.is_received != isinstance(raised.value, errors.LocalError)
