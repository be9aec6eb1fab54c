"""Each planted fault is found under its id, and a sound server beside it has none."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from itertools import count

import pytest
from aiohttp import web
from check.checking import LEGACY, MODERN, PLAIN, beside, found, report
from support import peers
from support.processes import serving
from support.projects import MCPGEN, mcpgen
from support.scripted import scripted, text, tool

from mcpgen.interop.check.kinds import COLUMN_OF

TEXT = {"type": "string"}
CACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
PROMPT = {"name": "p", "arguments": [{"name": "a"}]}


def taking(name, **properties):
    return tool(name, inputSchema={"type": "object", "properties": properties})


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


@asynccontextmanager
async def server_with(revision, on, capabilities=None):
    """A scripted server that serves only what it declares."""
    async with scripted(revision) as server:
        server.capabilities = capabilities or {"tools": {}}
        if revision == MODERN:
            discovery = {"supportedVersions": [MODERN], "capabilities": server.capabilities}
            server.on = {"server/discover": discovery | CACHED, "tools/list": {"tools": [tool("work")]} | CACHED}
        server.on |= on
        yield server


async def planted(revision, on, *args, capabilities=None):
    """The report, less what is found in any scripted server, as that checks nothing of what it is sent."""
    usual = "unknown-method,counter-offer,unsupported-version,missing-meta,headers,origin"
    async with server_with(revision, on, capabilities) as server:
        said = await beside(
            mcpgen,
            "check",
            "--format=json",
            "--fail-on=warning",
            f"--revisions={revision}",
            f"--ignore={usual}",
            *args,
            server.url,
            code=1,
        )
    return json.loads(said.stdout)


def test_what_is_wrong_with_tools_and_what_hosts_reject(monkeypatch):
    tuple_of = {"type": "array", "items": [TEXT]}
    faulty = {
        "invalid-schema": [
            taking("typo", a={"type": "strnig"}),
            tool("dangling", outputSchema={"type": "object", "properties": {"a": {"$ref": "#/$defs/none"}}}),
            tool("old_tuple", outputSchema={"type": "object", "properties": {"a": tuple_of}}),
        ],
        "unchecked-schema": [tool("elsewhere", outputSchema={"type": "object", "$ref": "urn:example:elsewhere"})],
        "duplicate-name": [tool("twice"), tool("twice")],
        "tool-name": [tool("Make a share"), tool(""), tool("n" * 129)],
        "host-tool-name": [tool("a.b"), tool("n" * 65)],
        "host-argument-name": [taking("dollar", **{"$filter": TEXT})],
        "host-root-union": [tool("union", inputSchema={"type": "object", "anyOf": [{"required": ["a"]}]})],
        "host-array-items": [taking("bare", a={"anyOf": [{"type": "array"}, {"type": "null"}]})],
        "host-enum-type": [taking("choice", a={"enum": ["x"]})],
        "host-reference": [taking("refers", a={"$ref": "#"})],
    }
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {"a": tuple_of}}
    sound = [
        tool("declared", outputSchema=draft_7),
        taking("lookalikes", enum=TEXT, type=TEXT | {"not": {"enum": [""]}}, a={"default": {"type": "array"}}),
        taking("header", a={"type": "number", "x-mcp-header": "Only later revisions mind"}),
    ]
    monkeypatch.setenv("TOOLS", json.dumps(sound + [each for tools in faulty.values() for each in tools]))
    said = report("--revisions", f"2025-06-18,{LEGACY}", "--", *PLAIN, code=1)
    assert found(said, "id", "subject") == {(id, each["name"]) for id, tools in faulty.items() for each in tools}
    old_tuple = {
        (revision, severity)
        for subject, revision, severity in found(said, "subject", "revision", "severity")
        if subject == "old_tuple"
    }
    assert old_tuple == {("2025-06-18", "warning"), (LEGACY, "error")}


def test_advice_names_the_bridge_only_where_it_helps(monkeypatch):
    mended = [tool("empty", inputSchema={}), tool("php", inputSchema={"type": "object", "properties": []})]
    monkeypatch.setenv("TOOLS", json.dumps([*mended, tool("draft3", inputSchema={"type": "object", "required": True})]))
    before = report("--revisions", LEGACY, "--", *PLAIN, code=1)
    assert {subject for subject, advice in found(before, "subject", "advice") if "bridge" in advice} == {
        "empty",
        "php",
        "draft3",
    }
    assert report("--revisions", LEGACY, "--", MCPGEN, "bridge", "--", *PLAIN, code=0)["findings"] == []
    monkeypatch.setenv("TOOLS", json.dumps([{"inputSchema": {"type": "object"}}, taking("t", a={"type": "strnig"})]))
    assert "bridge" not in mcpgen("check", "--revisions", LEGACY, "--", *PLAIN, code=1).output


def test_the_fields_of_other_revisions_take_one_line_for_each_revision(monkeypatch):
    monkeypatch.setenv("TOOLS", json.dumps([tool(name, title="T", annotations={}, icons=[]) for name in "abc"]))
    lines = [line for line in mcpgen("check", "--", *PLAIN).output.splitlines() if line.startswith("warning")]
    assert [(line.split()[1], sorted(re.findall(r"tools\[]\.(\w+)", line))) for line in lines] == [
        ("2024-11-05:", ["annotations", "icons", "title"]),
        ("2025-03-26:", ["icons", "title"]),
        ("2025-06-18:", ["icons"]),
    ]


def test_an_answer_to_a_notification_is_not_taken_for_the_next_ones(monkeypatch):
    monkeypatch.setenv("ANSWERS_NOTIFICATIONS", "1")
    assert found(report("--revisions", LEGACY, "--", *PLAIN, code=1), "id") == {("response-id",)}


async def test_a_declared_capability_must_be_served():
    methods = [
        "logging/setLevel",
        "tools/list",
        "resources/read",
        "resources/subscribe",
        "prompts/get",
        "completion/complete",
    ]
    on = dict.fromkeys([*methods, "resources/templates/list"], lambda seen: seen.error(-32601))
    on |= {"resources/list": {"resources": [{"name": "r", "uri": "a://b"}]}, "prompts/list": {"prompts": [PROMPT]}}
    declared = {"logging": {}, "tools": {}, "resources": {"subscribe": True}, "prompts": {}, "completions": {}}
    assert found(await planted(LEGACY, on, capabilities=declared), "id", "method", "severity") == {
        *(("unserved-capability", method, "error") for method in methods),
        ("unserved-capability", "resources/templates/list", "warning"),
    }


async def test_our_own_refusal_that_comes_back_is_no_unserved_capability():
    refused = asyncio.Event()

    async def prompt(seen):
        await seen.stream(notification("roots/list") | {"id": "r"})
        await refused.wait()
        return await seen.send({"jsonrpc": "2.0", "id": seen.id, "error": {"code": -32601, "message": "no"}})

    on = {"prompts/list": {"prompts": [PROMPT]}, "prompts/get": prompt}
    on["response"] = lambda seen: refused.set() or web.Response(status=202)
    assert found(await planted(LEGACY, on, "--serial", capabilities={"prompts": {}}), "id") == {
        ("undeclared-by-client",)
    }


async def test_a_list_must_end_but_may_pause_or_keep_its_cursor():
    numbers, pages = count(), iter([[], ["a"], ["b"], ["c"]])

    def scrolling(seen):
        names = next(pages)
        return {"prompts": [{"name": name} for name in names]} | ({} if names == ["c"] else {"nextCursor": "same"})

    on = {
        "tools/list": {"tools": [tool("work")], "nextCursor": ""},
        "resources/list": lambda seen: {"resources": [], "nextCursor": str(next(numbers))},
        "resources/templates/list": lambda seen: (
            seen.error(-32602)
            if seen.params
            else {"resourceTemplates": [{"name": "t", "uriTemplate": "a://{b"}], "nextCursor": "1"}
        ),
        "prompts/list": scrolling,
        "prompts/get": {"messages": []},
    }
    said = await planted(LEGACY, on, "--serial", capabilities={"tools": {}, "resources": {}, "prompts": {}})
    assert found(said, "id", "method") == {
        ("endless-list", "tools/list"),
        ("endless-list", "resources/list"),
        ("list-failed", "resources/templates/list"),
        ("invalid-uri", "resources/templates/list"),
    }


async def test_what_a_legacy_call_may_not_do():
    async def call(seen):
        token = seen.params["_meta"]["progressToken"]
        sampling = notification("sampling/createMessage", messages=[], maxTokens=1) | {"id": "s"}
        image = {"type": "image", "data": "data:image/png;base64,AAAA", "mimeType": "png"}
        blob = {"type": "resource", "resource": {"uri": "a://b", "blob": "AAA"}}
        sound = {"type": "audio", "data": "AAAA\nAA==", "mimeType": "audio/L16; rate=8000"}
        return await seen.stream(
            *(notification("notifications/progress", progressToken=each, progress=1) for each in (token, token, 7)),
            notification("notifications/message", level="info", data="x"),
            sampling,
            seen.result({"content": [image, blob, sound], "structuredContent": {"at": "noon"}, "_meta": {"_own": 1}}),
        )

    timed = {"type": "object", "properties": {"at": TEXT | {"format": "date-time"}}}
    on = {"tools/list": {"tools": [tool("work", outputSchema=timed)]}, "tools/call": call}
    assert found(await planted(LEGACY, on, "--call=work"), "id", "path") == {
        ("progress", "params.progress"),
        ("progress", "params.progressToken"),
        ("undeclared-by-server", "method"),
        ("undeclared-by-client", "method"),
        ("invalid-base64", "result.content[0].data"),
        ("invalid-base64", "result.content[1].resource.blob"),
        ("mime-type", "result.content[0].mimeType"),
        ("meta-key", "result._meta"),
        ("host-output-format", "result.structuredContent.at"),
    }


TASK = {"taskId": "1", "status": "working", "createdAt": "", "lastUpdatedAt": ""}


async def test_a_task_that_was_not_asked_for():
    said = await planted(LEGACY, {"tools/call": {"task": TASK | {"ttl": None}}}, "--call=work")
    assert found(said, "id", "path") == {("undeclared-by-client", "result.task")}


async def test_what_a_modern_server_may_not_do():
    def asking(method, **params):
        return {"resultType": "input_required", "inputRequests": {"q": {"method": method, "params": params}}}

    results = {
        "task": TASK | {"resultType": "task", "ttlMs": None},
        "sampling": asking("sampling/createMessage", messages=[], maxTokens=1),
        "url": asking("elicitation/create", mode="url", message="", url="https://example.com"),
    }

    async def tools(seen):
        if "cursor" in seen.params:
            return CACHED | {"tools": [taking("header", a={"type": "number", "x-mcp-header": "A"})]}
        page = CACHED | {"tools": [*map(tool, [*results, "code"])], "nextCursor": "1", "cacheScope": "public"}
        return await seen.stream(notification("notifications/message", level="info", data="x"), seen.result(page))

    on = {
        "tools/list": tools,
        "tools/call": lambda seen: results.get(seen.params["name"]) or seen.error(-32050),
        "resources/list": CACHED | {"resources": [{"name": "r", "uri": "no uri"}]},
        "resources/templates/list": CACHED | {"resourceTemplates": []},
        "resources/read": CACHED | {"contents": []},
        "subscriptions/listen": lambda seen: seen.stream(notification("notifications/tools/list_changed")),
    }
    calls = [f"--call={name}" for name in (*results, "code")]
    said = await planted(
        MODERN, on, *calls, capabilities={"tools": {"listChanged": True}, "resources": {}, "logging": {}}
    )
    assert found(said, "id", "subject") == {
        *(("undeclared-by-client", name) for name in results),
        ("error-code", "code"),
        ("header-annotation", "header"),
        ("invalid-uri", "no uri"),
        *((id, "") for id in ("cache-scope", "unasked-log", "missing-resource", "listen")),
    }


async def test_what_http_requires():
    def initialize(seen):
        result = {"protocolVersion": LEGACY, "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
        return web.json_response(seen.result(result), headers={"Mcp-Session-Id": "a b"})

    ended = []
    on = {
        "initialize": initialize,
        "notifications/initialized": lambda seen: web.json_response({}),
        "ping": lambda seen: web.Response(status=400) if ended else {},
        "GET": lambda seen: web.Response(text="<p>Welcome"),
        "DELETE": lambda seen: ended.append(seen) or web.Response(),
    }
    async with server_with(LEGACY, on) as server:
        said = await beside(report, "--serial", "--revisions", LEGACY, server.url, code=1)
    assert {id for id, check in found(said, "id", "check") if check == "http"} == {
        *("notification-status", "session-id", "ended-session", "get-stream", "origin")
    }


async def test_a_primed_stream_that_closes_is_resumed():
    calls = []

    async def call(seen):
        calls.append(seen)
        return await seen.stream("id: first\nretry: 10\ndata:\n\n")

    async def resume(seen):
        match seen.headers.get("Last-Event-ID"):
            case "first":
                return await seen.cut("id: second\ndata:\n\n")
            case "second":
                return await seen.stream(calls[0].result(text("done") | {"isError": None}))
        return web.Response(status=405)

    said = await planted(LEGACY, {"tools/call": call, "GET": resume}, "--call=work")
    assert found(said, "id", "path") == {("invalid-value", "result.isError")} and len(calls) == 1


def test_a_revision_that_is_served_but_not_offered_is_no_fault():
    with serving([MCPGEN, "bridge", "--http", "{port}", "--", *PLAIN]) as bridge:
        said = report("--revisions", MODERN, bridge.url, code=0)
    assert said["findings"] == [] and said["revisions"][MODERN]["agrees"] == "yes"
    assert any("does not offer" in note for note in said["notes"])


async def test_revisions_are_tried_at_the_same_time():
    """No list is answered until two revisions have asked for theirs."""
    together = asyncio.Barrier(2)

    def initialize(seen):
        agreed = min(seen.params["protocolVersion"], LEGACY)
        return {"protocolVersion": agreed, "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}

    async def tools(seen):
        await together.wait()
        return {"tools": []}

    on = {"initialize": initialize, "ping": {}, "tools/list": tools}
    async with scripted(LEGACY, on) as server:
        said = await beside(report, "--revisions", f"2025-06-18,{LEGACY}", server.url, code=1)
    assert "no-answer" not in dict(found(said, "id", "revision")) and len(server.all("tools/list")) == 2


def test_a_server_that_allows_one_process_gets_the_same_report(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCK", str(tmp_path / "lock"))
    said = report("--", *PLAIN, code=0)
    assert said["findings"] == [] and [row["agrees"] for row in said["revisions"].values()] == ["yes"] * 4 + ["no"]


def test_the_manual_explains_each_id():
    manual = (peers.CHECKOUT / "docs" / "check-findings.md").read_text()
    assert [id for id in COLUMN_OF if f"`{id}`" not in manual] == []


@pytest.mark.outside
@pytest.mark.parametrize(
    ("peer", "errors"),
    [
        ("mcp-1.9.4", {"batch", "response-id"}),  # It turns the id "2" into 2.
        ("mcp-1.30.0", {"batch", "undeclared-by-server"}),  # It logs the batch, with no `logging` capability.
        ("mcp-2.4.1", {"batch"}),
        ("everything", {"batch"}),
    ],
)
def test_a_real_server_has_only_its_known_errors_and_passes_with_a_baseline(peer, errors, tmp_path):
    server = [
        "--",
        *(peers.npm_command("mcp-server-everything") if peer == "everything" else peers.server_command(peer)),
    ]
    baseline = ["--baseline", tmp_path / "accepted.json", "--fail-on=warning"]
    mcpgen("check", *baseline, "--update-baseline", *server)
    said = report("--baseline", tmp_path / "accepted.json", "--fail-on=warning", *server, code=0)
    accepted = {entry["id"] for entry in json.loads(baseline[1].read_text())["accepted"]}
    assert accepted - {"foreign-field", "unknown-method"} == errors and said["accepted"]


@pytest.mark.parametrize("newer", [LEGACY, MODERN])
async def test_a_handshake_that_met_a_cold_start_is_tried_again(newer):
    async def greet(seen):
        if len(server.all("initialize")) == 1:
            await asyncio.sleep(60)
        offer = seen.params["protocolVersion"]
        server.revision = offer if offer == LEGACY else "2024-11-05"
        return server.usual(seen)

    async with server_with(LEGACY, {"initialize": greet}) as server:
        options = [f"--revisions=2024-11-05,{newer}", "--call=work", "--ignore=unknown-method,origin,version-header"]
        said = await beside(mcpgen, "check", "--timeout=3", *options, server.url)
    assert re.search(r"^2024-11-05 +yes ", said.stdout, re.MULTILINE)
