"""Tools, resources and prompts: their schemas, their results and their failures."""

import asyncio
import enum
import functools
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest
from support.raw_clients import LEGACY, MODERN, PREFIX, code_of, in_memory, text_of, until

from mcpgen import REVISIONS, Cache, Context, Deprecated, Limits, McpError, Server, ToolError, header, types


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Tree:
    value: int
    children: "list[Tree]" = field(default_factory=list)


class Point(TypedDict):
    x: float


@dataclass
class Spot:
    x: float
    name: str


class Box(msgspec.Struct):
    width: Annotated[int, msgspec.Meta(gt=0)]


class User(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=2)
    friends: "list[User]" = []


@dataclass
class Team:
    lead: User


@pytest.fixture
def server():
    return Server("test", version="1")


async def tool_named(client, name):
    return next(tool for tool in (await client.request("tools/list"))["result"]["tools"] if tool["name"] == name)


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (int, 2, "two"),
        (Color, "red", "green"),
        (Literal["a", "b"], "a", "c"),
        (Tree, {"value": 1, "children": [{"value": 2, "children": []}]}, {"value": 1, "children": [{}]}),
        (list[Tree], [{"value": index, "children": []} for index in range(200)], [3]),
        (dict[str, Point], {str(index): {"x": 0.5} for index in range(200)}, {"a": {"x": None}}),
        (Box | None, {"width": 1}, {"width": 0}),
        (User, {"name": "Ada", "friends": [{"name": "Bo", "friends": []}]}, {"name": "A"}),
        (Team, {"lead": {"name": "Ada", "friends": []}}, {"lead": {}}),
        (Path, "notes/a.txt", 5),
        (list[Point | Spot | None], [{"x": 1.5}, {"x": 1.5, "name": "home"}, None], [{"name": "home"}]),
        (Tree | Spot, {"x": 1.5, "name": "home"}, {}),
        (Annotated[int, pydantic.Field(gt=3)], 4, 3),
    ],
)
async def test_a_type_is_listed_loaded_and_returned_alike(server, revision, kind, good, bad):
    @server.tool
    async def echo(value: kind, beside: Box | None = None) -> kind:
        return value

    async with in_memory(server, revision) as client:
        tool = await tool_named(client, "echo")
        arguments = jsonschema.Draft202012Validator(tool["inputSchema"])
        assert arguments.is_valid({"value": good}) and not arguments.is_valid({"value": bad})
        reply = await client.call("echo", {"value": good})
        jsonschema.validate(reply["result"]["structuredContent"], tool["outputSchema"])
        assert reply["result"]["structuredContent"] in (good, {"result": good})
        for wrong in ({"value": bad}, {}, {"value": good, "typo": 1}):
            refused = await client.call("echo", wrong)
            assert refused["result"]["isError"] and "Invalid arguments" in text_of(refused)


async def test_bad_arguments_are_a_protocol_error_in_older_revisions(server):
    @server.tool
    def double(number: int) -> int:
        return number * 2

    async with in_memory(server, "2025-03-26") as client:
        assert code_of(await client.call("double", {"number": "x"})) == -32602
        assert (await client.call("double", {"number": 2.0}))["result"] == {"content": [{"type": "text", "text": "4"}]}


@pytest.mark.parametrize(
    "docstring",
    [
        "Find.\n\nArgs:\n    query (str): What to\n        look for.\n    limit: How many.\n\nReturns:\n    Notes.",
        "Find.\n\nParameters\n----------\nquery : str\n    What to\n    look for.\n"
        "limit : int\n    How many.\n\nReturns:\n    Notes.",
        "Find.\n\n:param query: What to\n    look for.\n:param int limit: How many.\n\nReturns:\n    Notes.",
    ],
)
async def test_descriptions_come_from_the_docstring(server, docstring):
    def find(query: str, limit: int = 5, exact: Annotated[bool, "Whole words."] = False): ...

    find.__doc__ = docstring
    server.tool(find)
    async with in_memory(server) as client:
        tool = await tool_named(client, "find")
    assert tool["description"] == "Find.\n\nReturns:\n    Notes."
    assert tool["inputSchema"]["properties"] == {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "description": "How many.", "default": 5},
        "exact": {"type": "boolean", "description": "Whole words.", "default": False},
    }


async def test_given_schemas_pass_whole_and_are_enforced(server):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"next": {"$ref": "#"}, "n": {"type": "integer"}},
    }
    server.tool(lambda n=0: {"n": n or "none"}, name="chain", input_schema=schema, output_schema=schema)
    async with in_memory(server) as client:
        assert (await tool_named(client, "chain"))["inputSchema"] == schema
        assert (await client.call("chain", {"n": 1, "next": {}}))["result"]["structuredContent"] == {"n": 1}
        assert "$.next.n" in text_of(await client.call("chain", {"next": {"n": "x"}}))
        assert "does not fit its schema" in text_of(await client.call("chain"))


def test_mistakes_are_caught_at_registration(server, tmp_path):
    def odd(lock: threading.Thread): ...

    def mirrored(ratio: Annotated[float, header("Ratio")]): ...

    (tmp_path / "schema.json").write_text("{}")
    server.tool(lambda: 1, name="one")
    for register, word in [
        (lambda: server.tool(odd), "JSON cannot carry"),
        (lambda: server.tool(mirrored), "x-mcp-header"),
        (lambda: server.tool(lambda: 1, name="one"), "already"),
        (lambda: server.tool(lambda: 1, titel="x"), "titel"),
        (lambda: server.tool(lambda: 1, requires=["elicit"]), "elicit"),
        (lambda: server.tool(lambda: 1, input_schema={"$ref": (tmp_path / "schema.json").as_uri()}), "cannot be used"),
        (lambda: server.resource("notes://{name}")(lambda title: ""), "name, title"),
        (lambda: server.extension("no-prefix"), "identifier"),
        (lambda: server.extension("com.example/x", [1]), "object"),
    ]:
        with pytest.raises((TypeError, ValueError), match=word):
            register()


@pytest.mark.parametrize("value", [Tree("x"), Tree(float("nan")), None, object()])
async def test_a_wrong_result_is_not_sent(server, value):
    @server.tool
    async def wrong() -> Tree:
        return value

    async with in_memory(server) as client:
        result = (await client.call("wrong"))["result"]
        assert result["isError"] and "structuredContent" not in result


@pytest.mark.parametrize("error", [KeyError("secret"), SystemExit("secret"), StopIteration("secret")])
async def test_a_traceback_goes_to_the_log_and_not_to_the_client(server, caplog, error):
    def fail():
        raise error

    server.tool(fail)
    server.prompt(fail)
    async with in_memory(server) as client:
        called, got = await client.call("fail"), await client.request("prompts/get", name="fail")
    assert called["result"]["isError"] and code_of(got) == -32603
    assert "secret" not in f"{called}{got}"
    assert "Traceback" in caplog.text and "secret" in caplog.text


async def test_deliberate_errors_keep_their_words(server):
    @server.tool
    async def fail(code: int = 0):
        raise McpError("No funds", {"left": 0}, code=code) if code else ToolError("No such note")

    server.tool(lambda: "\ud800", name="unencodable")
    async with in_memory(server) as client:
        assert text_of(await client.call("fail")) == "No such note"
        assert (await client.call("fail", {"code": 402}))["error"] == {
            "code": 402,
            "message": "No funds",
            "data": {"left": 0},
        }
        assert code_of(await client.call("absent")) == -32602
        assert code_of(await client.call("unencodable")) == -32603


async def test_a_blocking_tool_stalls_nothing_and_can_use_its_context(server):
    gate = threading.Event()

    @server.tool
    def slow(ctx: Context) -> str:
        ctx.wait_for(ctx.progress(1))
        gate.wait(10)
        return "slow"

    server.tool(lambda: "quick", name="quick")
    async with in_memory(server) as client:
        id = client.start("tools/call", name="slow", meta={"progressToken": 0})
        assert (await client.sent("notifications/progress"))["params"] == {"progressToken": 0, "progress": 1}
        assert text_of(await client.call("quick")) == "quick"
        gate.set()
        assert text_of(await client.reply(id)) == "slow"


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
async def test_cancelling_stops_the_handler_and_frees_its_place(revision):
    server, steps = Server("test", limits=Limits(calls=1)), []

    @server.tool
    async def wait():
        steps.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("ended")

    async with in_memory(server, revision) as client:
        id = client.start("tools/call", name="wait")
        await until(lambda: steps)
        assert "limit of 1 calls" in (await client.request("tools/list"))["error"]["message"]
        client.notify("notifications/cancelled", requestId=str(id))
        assert "error" in await client.request("tools/list")
        client.notify("notifications/cancelled", requestId=id)
        assert "result" in await client.request("tools/list")
        await until(lambda: "ended" in steps)
        assert steps == ["began", "ended"] and not client.inbox


async def test_log_levels_follow_the_era(server):
    @server.tool
    async def talk(ctx: Context):
        await ctx.log("debug", "small")
        await ctx.log("error", {"big": True})

    async def heard(client, **params):
        await client.call("talk", **params)
        return [client.inbox.pop(0)["params"]["level"] for _ in list(client.inbox)]

    async with in_memory(server) as modern, in_memory(server, LEGACY) as legacy:
        assert await heard(modern) == []
        assert await heard(modern, meta={PREFIX + "logLevel": "info"}) == ["error"]
        assert await heard(legacy) == ["debug", "error"]
        await legacy.request("logging/setLevel", level="warning")
        assert await heard(legacy) == ["error"]


async def test_a_loss_is_logged_once(server, caplog):
    server.tool(lambda: [types.AudioContent(data="AAAA", mime_type="audio/wav")] * 2, name="chime")
    async with in_memory(server, "2024-11-05") as client:
        for _ in range(2):
            assert (await client.call("chime"))["result"]["content"][1]["resource"]["blob"] == "AAAA"
    assert [record.name for record in caplog.records if "content[]" in record.getMessage()] == ["mcpgen"]


async def test_lists_have_pages_and_cache_hints():
    server = Server("test", limits=Limits(page_size=2), cache=Cache(1.5, public=True))
    for name in "abcde":
        server.tool(lambda: None, name=name)
    async with in_memory(server) as client:
        names, page = [], {"nextCursor": None}
        while "nextCursor" in page:
            page = (await client.request("tools/list", cursor=page["nextCursor"]))["result"]
            assert (page["ttlMs"], page["cacheScope"]) == (1500, "public")
            names.append("".join(tool["name"] for tool in page["tools"]))
        assert names == ["ab", "cd", "e"]
        assert code_of(await client.request("tools/list", cursor="nonsense")) == -32602


@pytest.mark.parametrize(
    ("template", "uri", "expected"),
    [
        ("notes/{a}", "notes/7", "7 None"),
        ("n://{a}/{b}", "n://x%20y/3", "x y 3"),
        ("n://{a}.txt", "n://x.y.txt", "x.y None"),
        ("file:///{+a}/{b}", "file:///x/y/3", "x/y 3"),
        ("n://{a}{?b}", "n://x?b=4&c=5", "x 4"),
        ("n://{a}{/b}", "n://x/4", "x 4"),
        ("n://{a}/{b}", "n://x/three", None),
        ("n://{a}", "n://x/y", None),
        ("n://{a}", "n://..%2Fsecret", None),
        ("file:///{+a}", "file:///x/../../secret", None),
        ("file:///{+a}", "file:////secret", None),
    ],
)
async def test_templates_match_uris_but_never_leave_their_folder(server, template, uri, expected):
    @server.resource(template)
    def read(a: str, b: int | None = None):
        return f"{a} {b!r}"

    async with in_memory(server) as client:
        reply = await client.request("resources/read", uri=uri)
    if expected:
        assert reply["result"]["contents"] == [{"uri": uri, "mimeType": "text/plain", "text": expected}]
    else:
        assert reply["error"]["data"] == {"uri": uri}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_missing_resource_has_the_code_of_its_revision(server, revision):
    server.resource("notes://{name}")(lambda name: None)
    async with in_memory(server, revision) as client:
        assert code_of(await client.request("resources/read", uri="notes://x")) == (
            -32602 if revision == MODERN else -32002
        )


async def test_prompts_take_typed_strings_and_complete_them(server):
    @server.prompt(complete={"city": lambda text, color: [f"{text}{color}{index}" for index in range(150)]})
    def plan(city: str, color: Color, days: int = 1):
        return [f"{city} {color.name} {days + 1}", {"role": "assistant", "content": "Gladly"}]

    async def complete(name, value):
        reference, context = {"type": "ref/prompt", "name": "plan"}, {"arguments": {"color": "red"}}
        reply = await client.request(
            "completion/complete", ref=reference, argument={"name": name, "value": value}, context=context
        )
        return reply["result"]["completion"]

    async with in_memory(server) as client:
        got = await client.request("prompts/get", name="plan", arguments={"city": "12", "color": "red", "days": "2"})
        assert [each["content"]["text"] for each in got["result"]["messages"]] == ["12 RED 3", "Gladly"]
        assert code_of(await client.request("prompts/get", name="plan")) == -32602
        assert (await complete("color", "B"))["values"] == ["blue"]
        cities = await complete("city", "R")
        assert (cities["values"][0], len(cities["values"]), cities["total"], cities["hasMore"]) == (
            "Rred0",
            100,
            150,
            True,
        )


async def test_any_method_can_be_served_and_its_result_is_checked(server):
    @server.method("completion/complete")
    async def complete(params, ctx: Context):
        return {"completion": {"values": [params.argument.value]}} if params.argument.value else {"completion": 5}

    server.method("acme/echo")(lambda params, context: params | {"era": context.era})
    async with in_memory(server, LEGACY) as client:
        assert "completions" in client.welcome["capabilities"]
        ask = {"ref": {"type": "ref/prompt", "name": "p"}}
        assert (await client.request("completion/complete", **ask, argument={"name": "a", "value": "x"}))["result"] == {
            "completion": {"values": ["x"]}
        }
        assert (
            code_of(await client.request("completion/complete", **ask, argument={"name": "a", "value": ""})) == -32603
        )
        assert code_of(await client.request("completion/complete")) == -32602
        assert (await client.request("acme/echo", n=None))["result"] == {"n": None, "era": "legacy"}


async def test_a_fallback_gets_what_has_no_handler_with_unknown_keys_intact(server):
    seen = []

    @server.fallback
    async def forward(method, params, ctx):
        seen.append(method)
        return {"content": [{"type": "audio", "data": "AA", "mimeType": "audio/wav"}], "acme": params.get("acme")}

    @server.describe
    async def describe(ctx):
        return {
            "capabilities": {"tools": {}, "extensions": {PREFIX + "tasks": {}}},
            "instructions": ctx.client_info["name"],
        }

    async with in_memory(server, "2024-11-05") as old, in_memory(server, LEGACY) as newer:
        assert (old.welcome["capabilities"], old.welcome["instructions"]) == ({"tools": {}}, "test")
        assert newer.welcome["capabilities"].keys() == {"tools", "tasks"}
        old.notify("notifications/roots/list_changed")
        result = (await old.call("any", acme=[1]))["result"]
        assert (result["acme"], result["content"][0]["type"]) == ([1], "resource")
        assert code_of(await old.request("tasks/list")) == -32601
        await old.request("acme/thing")
    assert seen == ["notifications/roots/list_changed", "tools/call", "acme/thing"]


async def test_hooks_and_middleware_run_in_order(server):
    steps = []

    @server.lifespan
    async def life():
        steps.append("open")
        yield "pool"
        steps.append("close")

    @server.middleware
    async def hide(ctx, proceed):
        result = await proceed()
        if ctx.method == "tools/list":
            result["tools"].pop()
        return result

    server.on("startup")(lambda: steps.append("up"))
    server.on("shutdown")(lambda: steps.append("down"))
    server.on("session_end")(lambda id: steps.append("left"))
    server.tool(lambda ctx: ctx.lifespan, name="first")
    server.tool(lambda: None, name="second")
    async with server.running(), in_memory(server, LEGACY) as client:
        assert text_of(await client.call("first")) == "pool"
        for _ in range(2):
            assert [tool["name"] for tool in (await client.request("tools/list"))["result"]["tools"]] == ["first"]
    assert steps == ["open", "up", "left", "down", "close"]


async def test_a_failed_start_is_raised_and_can_be_tried_again(server):
    faults = [OSError("no database")]

    @server.on("startup")
    async def start():
        if faults:
            raise faults.pop()

    with pytest.raises(OSError, match="no database"):
        async with server.running():
            pass
    async with in_memory(server, LEGACY) as client:
        assert (await client.request("ping"))["result"] == {}


async def test_changes_reach_those_who_asked_in_both_eras(server):
    follows = []
    server.resource("notes://{name}")(lambda name: name)
    server.tool(lambda: server.resource_updated("notes://a"), name="touch")
    server.on("subscribe")(lambda ctx, uri: follows.append(uri))
    server.on("unsubscribe")(lambda ctx, uri: follows.remove(uri))
    async with in_memory(server) as modern, in_memory(server, LEGACY) as legacy, in_memory(server, LEGACY) as other:
        wanted = {"resourceSubscriptions": ["notes://a"], "promptsListChanged": True}
        id = modern.start("subscriptions/listen", notifications=wanted)
        assert (await modern.take())["params"]["notifications"] == {"resourceSubscriptions": ["notes://a"]}
        await legacy.request("resources/subscribe", uri="notes://a")
        await other.call("touch")
        assert (await modern.take())["params"] == {"uri": "notes://a", "_meta": {PREFIX + "subscriptionId": id}}
        assert (await legacy.take())["params"] == {"uri": "notes://a"}
        server.tool(lambda: None, name="new")
        assert (await legacy.take())["method"] == (await other.take())["method"] == "notifications/tools/list_changed"
        server.tool(lambda ctx: server.notify("acme/hello", to=ctx.session), name="mine")
        await legacy.call("mine")
        await legacy.sent("acme/hello")
        assert [message["method"] for message in other.inbox + modern.inbox] == ["notifications/tools/list_changed"]
        assert follows == ["notes://a"] * 2
        modern.notify("notifications/cancelled", requestId=id)
        await legacy.request("resources/unsubscribe", uri="notes://a")
        await until(lambda: not follows)


@pytest.mark.parametrize("revision", [MODERN, "2025-06-18"])
async def test_an_extension_falls_back_or_rejects(server, revision):
    server.extension("com.example/charts", {"kinds": ["bar"]})
    server.tool(lambda ctx: str(ctx.extension("com.example/charts")), name="soft")
    server.tool(lambda: "drawn", name="hard", requires=["com.example/charts"])
    declared = {"extensions": {"com.example/charts": {"wide": True}}}
    async with in_memory(server, revision) as plain, in_memory(server, revision, declared) as able:
        assert [text_of(await each.call("soft")) for each in (plain, able)] == ["None", "{'wide': True}"]
        assert text_of(await able.call("hard")) == "drawn"
        server.extension("com.example/charts", required=True)
        for refused in (await plain.call("hard"), await plain.call("soft")):
            if revision == MODERN:
                assert refused["error"]["data"] == {"requiredCapabilities": {"extensions": {"com.example/charts": {}}}}
            else:
                assert "com.example/charts" in text_of(refused)


async def test_handles_belong_to_their_caller_and_expire(server):
    @server.tool
    async def make(ctx: Context, lifetime: float = 60) -> str:
        return await ctx.handles.issue(Tree(1), lifetime=lifetime)

    @server.tool
    async def grow(handle: str, ctx: Context) -> int:
        tree = await ctx.handles.read(handle, Tree)
        await ctx.handles.write(handle, Tree(tree.value + 1))
        return tree.value

    async with in_memory(server, LEGACY) as owner, in_memory(server, LEGACY) as other:
        handle = {"handle": text_of(await owner.call("make"))}
        assert [text_of(await owner.call("grow", handle)) for _ in range(2)] == ["1", "2"]
        assert "unknown" in text_of(await other.call("grow", handle))
        server.tool(lambda handle, ctx: ctx.handles.revoke(handle), name="drop")
        await owner.call("drop", handle)
        assert "unknown" in text_of(await owner.call("grow", handle))
        brief = {"handle": text_of(await owner.call("make", {"lifetime": 0.01}))}
        await asyncio.sleep(0.02)
        assert "expired" in text_of(await owner.call("grow", brief))


async def test_retiring_goes_by_stages_and_is_counted(server, caplog):
    for stage in ("listed", "warning", "removed"):
        server.tool(
            lambda: "ran",
            name=stage,
            deprecated=Deprecated(since="1.2", replacement="search", removal="2.0", stage=stage),
        )
    server.remove("resource", "old://{name}", replacement="new://{name}")
    async with in_memory(server, LEGACY) as client, in_memory(server) as modern:
        tools = (await client.request("tools/list"))["result"]["tools"]
        assert [tool["name"] for tool in tools] == ["listed", "warning"]
        assert all(word in tools[0]["description"] for word in ("1.2", "search", "2.0"))
        assert "_meta" not in (await client.call("listed"))["result"] and not client.inbox
        assert text_of(await client.call("warning")) == "ran"
        assert "search" in (await client.sent("notifications/message"))["params"]["data"] and "search" in caplog.text
        assert (await modern.call("warning"))["result"]["_meta"]["mcpgen/deprecated"]["replacement"] == "search"
        assert "search" in (await client.call("removed"))["error"]["message"]
        assert "new://" in (await client.request("resources/read", uri="old://a"))["error"]["message"]
    report = server.report()
    assert [report["revisions"][name]["calls"] for name in REVISIONS] == [0, 0, 0, 4, 1]
    assert [each["calls"] for each in report["deprecations"]] == [1, 2, 1, 1]


async def test_a_local_type_and_a_wrapped_coroutine_work(server):
    @dataclass
    class Local:
        n: int

    async def inner(value: "Local") -> str:
        return repr(value.n)

    server.tool(functools.wraps(inner)(lambda **arguments: inner(**arguments)))
    async with in_memory(server) as client:
        assert text_of(await client.call("inner", {"value": {"n": 1}})) == "1"
