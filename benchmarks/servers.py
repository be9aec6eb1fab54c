"""The rows that compare servers, clients and bridges."""

import json
import math
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from support import peers, processes

from .contenders import LINEUP, WITH_FLOOR, program, sdk, server, tool
from .figures import BESIDE, OURS, Figure, in_turns, medians, row
from .wire import LEGACY, MODERN, expect, over_http, over_stdio, piped

REVISIONS = sorted({peer.revision for peer in peers.PEERS.values()})
WARM_UP = 1.5
"""Seconds of CPU. By the clock, a busy machine would cut them short and flatter mcpgen."""


@contextmanager
def all_of(openers):
    with ExitStack() as stack:
        yield {name: stack.enter_context(opener) for name, opener in openers.items()}


def serving(offer, size=0, revision=MODERN, others=()):
    return all_of({name: over_stdio(server(name, offer, size), revision) for name in LINEUP.of(*others)})


def per_call(connections, work, seconds, clock=lambda connection: connection.cpu()):
    """Microseconds for each `work`, by default of the server's CPU."""

    def measure(connection):
        until, start, calls = time.perf_counter() + seconds / 10, clock(connection), 0
        while not calls or time.perf_counter() < until:
            work(connection)
            calls += 1
        return (clock(connection) - start) / calls * 1e6

    if typescript := connections.get("TypeScript"):  # Its compiler needs thousands of calls to reach full speed.
        until = typescript.cpu() + WARM_UP
        while typescript.cpu() < until:
            work(typescript)
    return in_turns(connections, measure, rounds=15, warm_up=2)


def calling(name, arguments, answer, meta=None):
    params = {"name": name, "arguments": arguments} | ({"_meta": meta} if meta else {})

    def work(connection):
        result = connection.request("tools/call", params)
        expect([block["text"] for block in result["content"]] == [str(answer)], result)
        return result

    return work


ADD = calling("add", {"a": 20, "b": 22}, 42)


def read_rows(connection):
    result = connection.request("tools/call", {"name": "rows", "arguments": {}})
    table = json.loads(result["content"][0]["text"])
    expect(len(table["rows"]) == 1000 and table["rows"][-1]["name"] == "row 999", result)
    expect(connection.revision != MODERN or result["structuredContent"] == table, result)


def list_tools(connection):
    result = connection.request("tools/list", {})
    expect(len({tool["name"] for tool in result["tools"]}) == 500, result)


@row
def http(seconds):
    for revision, label, goal in ((MODERN, "modern", 6), (LEGACY, "legacy with a session", 5)):
        argvs = {name: [*server(name, "add"), "{port}"] for name in LINEUP.of(*WITH_FLOOR)}
        if revision == LEGACY and "TypeScript" in argvs:
            argvs["TypeScript"].append("sessions")
        with all_of({name: over_http(argv, revision) for name, argv in argvs.items()}) as connections:
            if "TypeScript" in connections:
                connections["TypeScript"].under_load(3)
            found = in_turns(connections, lambda each: each.under_load(1), math.ceil(7 * seconds), 1, medians)
        rates, costs = ({name: pair[index] for name, pair in found.items()} for index in (0, 1))
        yield Figure(f"HTTP tools/call, {label}", "calls/s", rates, goal)
        yield Figure(f"HTTP tools/call, {label}", "CPU µs", costs)


@row
def stdio(seconds):
    with serving("add", others=WITH_FLOOR) as connections:
        yield Figure("stdio, a small call", "CPU µs", per_call(connections, ADD, 1.5 * seconds), 4.5, "TypeScript")


@row
def rows(seconds):
    with serving("rows", 1000) as connections:
        values = per_call(connections, read_rows, seconds)
    yield Figure("stdio, 1,000 structured rows", "CPU µs", values, 1.5, "TypeScript")


@row
def text(seconds):
    megabyte = "A line of plain text, fifty characters in length.\n" * 20_000
    echo = calling("echo", {"text": megabyte}, megabyte)

    def work(connection):
        expect("structuredContent" not in echo(connection), "the text came twice")

    with serving("echo") as connections:
        yield Figure("stdio, a 1 MB text echoed", "CPU µs", per_call(connections, work, seconds), goal=1)


@row
def tools_list(seconds):
    for revision in (REVISIONS[0], LEGACY, MODERN):
        with serving("tools", 500, revision) as connections:
            values = per_call(connections, list_tools, seconds / 2)
        yield Figure(f"tools/list of 500 tools, {revision}", "CPU µs", values, goal=2)


@row
def start(seconds):
    def measure(argv):
        began = time.perf_counter()
        with over_stdio(argv) as connection:
            ADD(connection)
            return (time.perf_counter() - began) * 1000

    argvs = {name: server(name, "add") for name in LINEUP.of(*WITH_FLOOR)}
    values = in_turns(argvs, measure, math.ceil(15 * seconds), warm_up=1)
    yield Figure("start to first reply on stdio", "ms", values, goal=3)


@row
def memory(seconds):
    with serving("add", others=WITH_FLOOR) as connections:
        for connection in [*connections.values()] * 100:
            ADD(connection)
        values = {name: connection.resident_megabytes() for name, connection in connections.items()}
    yield Figure("resident memory after 100 calls", "MB", values, goal=3)


@row
def converted(seconds):
    jobs = [("a small call", "add", 0, ADD), ("1,000 rows", "rows", 1000, read_rows)]
    for label, offer, size, work in [*jobs, ("500 tools listed", "tools", 500, list_tools)]:
        oldest = {name: over_stdio(server(name, offer, size), REVISIONS[0]) for name in LINEUP.of(BESIDE)}
        with all_of(oldest | {f"mcpgen on {MODERN}": over_stdio(server(OURS, offer, size))}) as connections:
            values = per_call(connections, work, seconds)
        yield Figure(f"serving {REVISIONS[0]}, {label}", "CPU µs", values, goal=1 / 1.15)


def client_rates(names, flavour, widths, seconds):
    """By transport and by the calls in flight, each client's calls a second."""

    def measure(width, client):
        client.send(width)
        return client.receive()

    argv = server(OURS, "add")
    with processes.serving([*argv, "{port}"]) as listener:
        for transport, target in (("stdio", argv), ("HTTP", listener.url)):
            job = (flavour, json.dumps(target), str(seconds / 10))
            with all_of({name: piped([*program(name, "client.py"), sdk(name), *job]) for name in names}) as clients:
                for width in widths:
                    yield transport, width, in_turns(clients, partial(measure, width), rounds=15, warm_up=2)


@row
def client(seconds):
    for transport, width, rates in client_rates(LINEUP.of(BESIDE, "mcp"), "async", (1, 16), seconds):
        yield Figure(f"client on {transport}, {width} in flight", "calls/s", rates, goal=2)


@row
def sync_client(seconds):
    for transport, width, rates in client_rates([OURS], "sync", (1, 10), seconds):
        yield Figure(f"SyncClient on {transport}, {width} in flight", "calls/s", rates)


@row
def bridge(seconds):
    backend = server(OURS, "add")
    bridges = {
        name: program(name, "fastmcp_proxy.py") if name == "FastMCP" else [tool(name), "bridge"]
        for name in LINEUP.of(BESIDE, "FastMCP")
    }
    with_token = partial(over_http, token="benchmark")  # Without one, each call would get a process of its own.
    for transport, connect, port in (("stdio", over_stdio, []), ("HTTP", with_token, ["{port}"])):
        argvs = {name: [*argv, *(["--http", *port] if port else []), "--", *backend] for name, argv in bridges.items()}
        argvs["direct"] = [*backend, *port]
        with all_of({name: connect(argv) for name, argv in argvs.items()}) as connections:
            times = per_call(connections, ADD, seconds, clock=lambda _: time.perf_counter())
        added = {name: times[name] - times["direct"] for name in bridges}
        yield Figure(f"time added by a bridge, {transport} to stdio", "µs", added, goal=5)


def small_and_large(offer, label, size, work_for, seconds, goal=None, others=()):
    """Two figures. A `goal` is for the larger, against TypeScript."""
    with serving(offer, others=others) as connections:
        for count, least in ((size, None), (10 * size, goal)):
            values = per_call(connections, work_for(count), seconds / 3)
            yield Figure(label.format(count), "CPU µs", values, least, "TypeScript" if least else None)


@row
def blocking(seconds):
    def work_for(count):
        return calling("total", {"numbers": [1] * count}, count)

    return small_and_large("blocking", "a blocking tool, {:,} numbers", 10, work_for, seconds)


@row
def pydantic(seconds):
    def work_for(count):
        return calling("count", {"order": {"items": [{"name": "pen", "quantity": 2}] * count}}, 2 * count)

    return small_and_large("model", "a pydantic argument, {:,} items", 10, work_for, seconds, 1.5, WITH_FLOOR)


@row
def resources(seconds):
    def read(size, connection):
        result = connection.request("resources/read", {"uri": f"notes://{size}"})
        expect(result["contents"][0]["text"] == "x" * size, result)

    return small_and_large("resource", "a resource, {:,} characters", 10_000, lambda n: partial(read, n), seconds)


@row
def prompts(seconds):
    def get(code, connection):
        result = connection.request("prompts/get", {"name": "review", "arguments": {"code": code}})
        expect(result["messages"][0]["content"]["text"] == f"Review this: {code}", result)

    return small_and_large("prompt", "a prompt, {:,} characters", 2000, lambda n: partial(get, "x" * n), seconds)


@row
def progress(seconds):
    def follow(steps, connection):
        calling("work", {"steps": steps}, steps, {"progressToken": next(connection.ids)})(connection)
        expect(connection.progress == steps, f"{connection.progress} of {steps} notifications")

    return small_and_large("progress", "a call with {:,} progress reports", 10, lambda n: partial(follow, n), seconds)


@row
def elicitation(seconds):
    # FastMCP's `await ctx.elicit` works only in the legacy era.
    for revision, others in ((MODERN, (BESIDE, "mcp", "TypeScript")), (LEGACY, ())):
        for fields in (3, 30):
            with serving("elicit", fields, revision, others) as connections:
                values = per_call(connections, calling("ask", {}, fields), seconds / 3)
            yield Figure(f"a form of {fields} fields, {revision}", "CPU µs", values, 1.5, "TypeScript")


@row
def forgiving(seconds):
    """The object comes as a text with JSON in it, and each number as a text. The official SDK reads that too."""

    def work_for(count):
        return calling("count", {"order": json.dumps({"items": [{"name": "pen", "quantity": "2"}] * count})}, 2 * count)

    return small_and_large("model", "an argument to be repaired, {:,} items", 10, work_for, seconds, others=["mcp"])


@row
def depends(seconds):
    for count in (1, 10):
        with serving("depends", count, others=["FastMCP"]) as connections:
            values = per_call(connections, calling("depth", {}, count), seconds / 3)
        yield Figure(f"a tool with Depends, {count} deep", "CPU µs", values)


@row
def include(seconds):
    for count in (1, 10):
        with serving("include", count, others=["FastMCP"]) as connections:
            values = per_call(connections, calling("part_" * count + "add", {"a": 20, "b": 22}, 42), seconds / 3)
        yield Figure(f"a tool of an included server, {count} deep", "CPU µs", values)
