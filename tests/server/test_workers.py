"""Several workers on one store act as one server. Each request goes to the next worker in turn."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from redis import Redis
from support import sample_server
from support.processes import free_port, serving
from support.raw_clients import (
    ASKABLE,
    LEGACY,
    MODERN,
    TASKS,
    Speaker,
    code_of,
    events,
    listening,
    next_message,
    over_http,
    text_of,
    until,
)
from support.redis_servers import redis_cluster
from support.sample_server import make

from mcpgen import Context, Limits, errors
from mcpgen.runtime.server.state.messaging import Messenger
from mcpgen.runtime.server.state.store import MemoryStore
from mcpgen.runtime.server.transports.http import forwarding as tunnels

YES = {"sure": {"action": "accept"}}
TOKEN = {"progressToken": 1}


def redis(port=None):
    return serving(["redis-server", "--port", "{port}", "--bind", "127.0.0.1", "--save", ""], port=port)


@pytest.fixture(scope="module")
def three_nodes():
    with redis_cluster() as running:
        yield running


@pytest.fixture(params=["memory", *(pytest.param(kind, marks=pytest.mark.outside) for kind in ("redis", "cluster"))])
def store(request):
    if request.param == "memory":
        yield MemoryStore(Limits())
    elif request.param == "cluster":
        running = request.getfixturevalue("three_nodes")
        for node in running.nodes:
            node.client.flushall()
        yield running.url
    else:
        with redis() as running:
            yield f"redis://127.0.0.1:{running.port}"


@asynccontextmanager
async def cluster(store):
    servers = [make(store=store) for _ in range(3)]
    async with AsyncExitStack() as stack:
        yield servers, [await stack.enter_async_context(listening(server.asgi())) for server in servers]


def steps(servers):
    return [step for server in servers for step in server.steps]


async def status(client, id, wanted):
    async with asyncio.timeout(15):
        while (task := (await client.request("tasks/get", taskId=id))["result"])["status"] != wanted:
            await asyncio.sleep(0.01)
    return task


async def test_a_session_its_questions_and_its_cancellations(store):
    async with cluster(store) as (servers, urls), over_http(urls, LEGACY, ASKABLE) as client:
        await client.request("logging/setLevel", level="error")
        assert "result" in await client.call("touch")
        async with client.stream(client.message("tools/call", name="ask")) as stream:
            await client.send({"jsonrpc": "2.0", "id": (await next_message(stream))["id"], "result": YES["sure"]})
            assert text_of(await next_message(stream)) == "accept"
        call = asyncio.create_task(client.send(message := client.message("tools/call", name="wait")))
        await until(lambda: "began" in steps(servers))
        await client.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
        )
        assert (await call).status_code == 202 and "ended" in steps(servers)
        await client.send(verb="DELETE")
        assert (await client.send(client.message("ping"))).status_code == 404
        await until(lambda: steps(servers).count("session ended") == 3)


async def test_a_sessions_stream_carries_no_log_below_its_level(store):
    async with cluster(store) as (servers, urls), over_http(urls, LEGACY) as client:
        await client.request("logging/setLevel", level="warning")
        async with client.stream() as standing:

            async def heard():
                for level in ("debug", "info", "warning", "error", "emergency"):
                    servers[0].notify("notifications/message", {"level": level, "data": "hello"})
                levels = []
                while (level := (await next_message(standing))["params"]["level"]) != "emergency":
                    levels.append(level)
                return levels

            assert await heard() == ["warning", "error"]
            await client.request("logging/setLevel", level="info")
            async with asyncio.timeout(15):  # The worker with the stream learns of it from another.
                while (levels := await heard()) == ["warning", "error"]:
                    await asyncio.sleep(0.01)
            assert levels == ["info", "warning", "error"]


class Lossy(MemoryStore):
    """While it has a `fault`, what is published goes to that instead."""

    fault = None

    async def publish(self, channel, message):
        await (self.fault or super().publish)(channel, message)


async def down(channel, message):
    raise errors.BusyError("down")


async def unheard(channel, message):
    pass


@pytest.mark.parametrize(("fault", "as_batch"), [(down, False), (down, True), (unheard, False), (unheard, True)])
async def test_an_answer_is_not_accepted_unless_it_reaches_its_call(fault, as_batch, monkeypatch):
    monkeypatch.setattr(tunnels, "PROBE", 0.05)
    store = Lossy(Limits())
    async with (
        cluster(store) as (_, urls),
        over_http(urls[0], "2025-03-26", ASKABLE) as client,
        client.stream(client.message("tools/call", name="count_roots")) as stream,
    ):
        answer = {"jsonrpc": "2.0", "id": (await next_message(stream))["id"], "result": {"roots": []}}
        lost = []

        async def once(channel, message):
            store.fault = None
            lost.append(message)
            await fault(channel, message)

        client.urls, store.fault = urls[1:], once
        refused = await client.send([answer] if as_batch else answer)
        assert refused.status_code in (502, 503) and answer["id"].encode() in lost[0]
        assert (await client.send([answer] if as_batch else answer)).status_code == 202
        assert text_of(await next_message(stream)) == "0"


async def test_a_cancellation_is_not_accepted_unless_it_is_passed_on():
    store = Lossy(Limits())
    async with cluster(store) as (servers, urls), over_http(urls, LEGACY) as client:
        call = asyncio.create_task(client.send(message := client.message("tools/call", name="wait")))
        await until(lambda: "began" in steps(servers))
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
        store.fault = down
        assert (await client.send(cancel)).status_code == 503
        store.fault = None
        assert (await client.send(cancel)).status_code == (await call).status_code == 202


@pytest.mark.parametrize("release", [False, True])
async def test_a_broken_stream_is_resumed(store, release):
    async with cluster(store) as (servers, urls), over_http(urls, LEGACY) as client, over_http(urls, LEGACY) as other:
        async with client.stream(
            client.message("tools/call", TOKEN, name="gated", arguments={"release": release})
        ) as stream:
            assert (await anext(stream))["data"] == ""
            last = {"Last-Event-ID": (await anext(stream))["id"]}
            assert not release or [event["retry"] async for event in stream] == ["10"]
        async with other.stream(None, last) as stream:
            assert "error" in await next_message(stream)
        for _ in range(3):
            async with client.stream(None, last) as stream:
                for server in servers:
                    server.gate.set()
                assert (await next_message(stream))["params"]["progress"] == 2
                assert text_of(await next_message(stream)) == "passed"


async def test_changes_reach_each_listener_once_and_outlast_a_break(store):
    async with cluster(store) as (_, urls), over_http(urls, LEGACY) as legacy, over_http(urls) as modern:
        listen = modern.message("subscriptions/listen", notifications={"resourceSubscriptions": ["notes://a"]})
        async with legacy.stream() as standing, modern.stream(listen) as listening:
            await legacy.request("resources/subscribe", uri="notes://a")
            await next_message(listening)
            await anext(standing)
            for _ in range(3):
                await modern.call("touch")
                event = await anext(standing)
                assert event["data"]["params"]["uri"] == (await next_message(listening))["params"]["uri"] == "notes://a"
        await modern.call("touch")
        async with legacy.stream(None, {"Last-Event-ID": event["id"]}) as resumed:
            assert (await next_message(resumed))["params"]["uri"] == "notes://a"
            await legacy.send(verb="DELETE")
            assert await next_message(resumed) is None


async def test_waiting_calls_sealed_state_handles_and_counts(store):
    async with cluster(store) as (servers, urls), over_http(urls, MODERN, ASKABLE) as client:
        large = {"times": 1_000_000}
        state = (await client.call("ask", large))["result"]["requestState"]
        retry = client.message("tools/call", TOKEN, name="ask", arguments=large, requestState=state, inputResponses=YES)
        progress, reply = (await client.send(retry)).text.strip().split("\n\n")
        assert "notifications/progress" in progress and reply.count("accept") == 1_000_000
        for _ in range(3):
            assert len(text_of((await client.send(retry)).json())) == 6_000_000
        assert steps(servers) == ["asking"]
        assert (
            text_of(
                await client.call("stateless", requestState=(await client.call("stateless"))["result"]["requestState"])
            )
            == "sealed"
        )
        assert text_of(await client.call("keep", {"handle": text_of(await client.call("keep"))})) == "kept"
        await until(lambda: all(server.report()["revisions"][MODERN]["calls"] == 5 for server in servers))


async def test_changes_to_a_handle_at_the_same_time_are_kept_or_fail_visibly(store):
    async def add(ctx: Context, handle: str, item: int, atomic: bool) -> list[int]:
        if atomic:
            return await ctx.handles.update(handle, lambda items: [*items, item], list[int])
        items = [*await ctx.handles.read(handle, list[int]), item]
        await asyncio.sleep(0.01)
        await ctx.handles.write(handle, items)
        return items

    async def basket(ctx: Context, handle: str = "") -> list[int] | str:
        return await (ctx.handles.read(handle) if handle else ctx.handles.issue([]))

    async with cluster(store) as (servers, urls), over_http(urls) as client:
        for server in servers:
            server.tool(add)
            server.tool(basket)
        for atomic in (False, True):
            handle = text_of(await client.call("basket"))
            calls = (client.call("add", {"handle": handle, "item": item, "atomic": atomic}) for item in range(20))
            done = [item for item, reply in enumerate(await asyncio.gather(*calls)) if "isError" not in reply["result"]]
            kept = (await client.call("basket", {"handle": handle}))["result"]["structuredContent"]
            assert sorted(kept) == done and len(done) >= (20 if atomic else 1)


async def test_tasks_in_both_forms(store):
    async with (
        cluster(store) as (_, urls),
        over_http(urls, MODERN, ASKABLE | TASKS) as modern,
        over_http(urls, LEGACY, ASKABLE) as legacy,
    ):
        id = (await modern.call("ask_in_task"))["result"]["taskId"]
        await status(modern, id, "input_required")
        await modern.request("tasks/update", taskId=id, inputResponses=YES)
        assert text_of(await status(modern, id, "completed")) == "accept"
        ids = [(await legacy.call("ask_in_task", task={}))["result"]["task"]["taskId"] for _ in range(2)]
        assert [task["taskId"] for task in (await legacy.request("tasks/list"))["result"]["tasks"]] == ids
        assert (await legacy.request("tasks/cancel", taskId=ids[0]))["result"]["status"] == "cancelled"
        async with legacy.stream(legacy.message("tasks/result", taskId=ids[1])) as stream:
            await legacy.send({"jsonrpc": "2.0", "id": (await next_message(stream))["id"], "result": YES["sure"]})
            assert text_of(await next_message(stream)) == "accept"


async def test_posts_outwait_an_outage_and_then_travel_together():
    published, heard = [], []

    class Unsteady(MemoryStore):
        async def publish(self, channel, message):
            published.append(message)
            if len(published) == 1:
                raise errors.BusyError("down")
            await super().publish(channel, message)

    store = Unsteady(Limits())
    sender, receiver = Messenger(store, 10**6), Messenger(store, 10**6)
    receiver.handle("note", heard.append)
    await receiver.open()
    delivering = asyncio.create_task(sender.deliver_posts())
    for note in (notes := [f"line\n{number}" for number in range(100)]):
        sender.post(receiver.id, "note", note)
    await until(lambda: heard)
    delivering.cancel()
    assert heard == notes and len(published) == 2


async def test_http_with_sse(store):
    async with cluster(store) as (_, urls), over_http(urls) as client, client.http.stream("GET", urls[0]) as response:
        query = (await anext(stream := events(response)))["data"].removeprefix("/mcp")
        assert (await client.http.post(urls[1] + query, json=Speaker("2024-11-05", {}).hello())).status_code == 202
        assert (await next_message(stream))["result"]["protocolVersion"] == "2024-11-05"


def worker(port, *more):
    return serving(
        [sys.executable, sample_server.__file__, "--http", "{port}", "--store", f"redis://127.0.0.1:{port}", *more]
    )


@pytest.mark.outside
async def test_a_killed_worker_fails_only_what_ran_in_it():
    with redis() as store, worker(store.port) as doomed, worker(store.port) as survivor:
        async with (
            over_http(doomed.url, MODERN, ASKABLE | TASKS) as modern,
            over_http(doomed.url, LEGACY, ASKABLE) as legacy,
        ):
            state = (await modern.call("ask"))["result"]["requestState"]
            finished, running = [(await modern.call("ask_in_task"))["result"]["taskId"] for _ in range(2)]
            await modern.request("tasks/update", taskId=finished, inputResponses=YES)
            await status(modern, finished, "completed")
            async with legacy.stream(call := legacy.message("tools/call", name="ask")) as stream:
                last = {"Last-Event-ID": (await anext(stream))["id"]}
            modern.urls = legacy.urls = [survivor.url]
            async with legacy.stream(None, last) as forwarded:
                await next_message(forwarded)
                doomed.process.kill()
                assert (await next_message(forwarded)).keys() >= {"id", "error"}
            async with legacy.stream(None, last) as stream:
                assert (await next_message(stream))["id"] == call["id"]
            assert (await legacy.request("ping"))["result"] == {}
            assert code_of(await modern.call("ask", requestState=state, inputResponses=YES)) == -32602
            assert text_of(await status(modern, finished, "completed")) == "accept"
            assert "stopped" in (await status(modern, running, "failed"))["error"]["message"]


@pytest.mark.outside
async def test_stateless_calls_outlive_redis_and_the_rest_recovers():
    port = free_port()
    async with AsyncExitStack() as stack:
        with redis(port):
            _, urls = await stack.enter_async_context(cluster(f"redis://127.0.0.1:{port}"))
            modern = await stack.enter_async_context(over_http(urls, MODERN, ASKABLE | TASKS))
            legacy = await stack.enter_async_context(over_http(urls, LEGACY))
            waiting, sealed = [(await modern.call(name))["result"]["requestState"] for name in ("ask", "stateless")]
        assert text_of(await modern.call("stateless", requestState=sealed)) == "sealed"
        assert "result" in await modern.call("touch")
        assert (await legacy.send(legacy.message("ping"))).status_code == 503
        with redis(port), Redis(port=port) as peek:
            assert (await legacy.send(legacy.message("ping"))).status_code == 404
            assert text_of(await modern.call("ask", requestState=waiting, inputResponses=YES)) == "accept"
            async with over_http(urls, LEGACY) as again:
                assert (await again.request("ping"))["result"] == {}
                key = f"mcpgen:sample:session:{again.headers['Mcp-Session-Id']}"
                assert peek.hget(key, "format") == b"1" and peek.ttl(key) > 0
                peek.hset(key, "format", 2)
                assert "format 2" in (await again.request("ping"))["error"]["message"]


@pytest.mark.outside
async def test_workers_share_a_port_and_a_dead_one_is_replaced():
    async def pid():
        async with over_http(running.url) as client:
            return int(text_of(await client.call("touch")))

    with redis() as store, worker(store.port, "--workers", "2") as running:
        os.kill(first := await pid(), signal.SIGKILL)
        await until(lambda: "starting another" in running.log.read_text())
        assert await pid() not in (first, running.process.pid)
        running.process.terminate()
        assert running.process.wait(15) == 0


@pytest.mark.outside
def test_a_store_out_of_reach_stops_the_start():
    with worker(free_port(), "--workers", "2") as running:
        assert running.process.wait(15) == 1
        assert "cannot be reached" in running.log.read_text() and "Traceback" not in running.log.read_text()
