"""Sound requests with any one part replaced, and any HTTP headers: each gets one answer, and nothing is logged."""

import asyncio
import json
import logging
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.raw_clients import ASKABLE, LEGACY, MODERN, PREFIX, TASKS, Speaker, in_memory, text_of
from support.sample_server import make

from mcpgen import REVISIONS, Limits

ODD = [None, True, 0, -1, 0.75, 10**400, "", "\0é", "sealed1:", "0123456789abcdef.x", [], [[]], [{}], {}, {"": []}]
EVERYTHING = ASKABLE | TASKS | {"tasks": {"requests": {}}, "experimental": {"a": {}}}
META = {"progressToken": 1, PREFIX + "logLevel": "debug", PREFIX + "clientInfo": {"name": "a", "version": "1"}}
ANSWERS = {"sure": {"action": "accept", "content": {"a": 1}}}
REQUESTS = [
    ("tools/list", {"cursor": "6563686f"}),
    ("tools/call", {"name": "echo", "arguments": {"text": "a", "region": "b"}}),
    ("tools/call", {"name": "touch"}),
    ("tools/call", {"name": "keep", "arguments": {"handle": "a"}}),
    ("tools/call", {"name": "ask"}),
    ("tools/call", {"name": "ask_in_task", "task": {"ttl": 1000}}),
    ("tools/call", {"name": "stateless", "requestState": "sealed1:AAAA", "inputResponses": ANSWERS}),
    ("resources/read", {"uri": "notes://a"}),
    ("resources/subscribe", {"uri": "notes://a"}),
    ("logging/setLevel", {"level": "debug"}),
    ("tasks/list", {"cursor": "a"}),
    ("tasks/update", {"taskId": "a", "inputResponses": ANSWERS}),
    ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["notes://a"], "taskIds": ["a"]}}),
    (
        "completion/complete",
        {
            "ref": {"type": "ref/resource", "uri": "notes://{name}"},
            "argument": {"name": "name", "value": "a"},
            "context": {"arguments": {"b": "c"}},
        },
    ),
]


def variants(value):
    """The value with each one of its parts replaced by each odd value."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        for other in [*ODD, *variants(member)]:
            changed = value.copy()
            changed[key] = other
            yield changed


@contextmanager
def no_errors_logged():
    handler = BufferingHandler(10**6)
    handler.setLevel(logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
    assert not {handler.format(record) for record in handler.buffer}


async def replies_to(client, messages):
    """Send them all and answer every question. Only a stream that listens may still be open at the end."""
    for id, message in enumerate(messages):
        client.send(message | {"id": id})
    replies, waiting = [], set(range(len(messages)))
    while waiting:
        await asyncio.sleep(0)
        received = await client.take()
        if "method" not in received:
            waiting.remove(received["id"])
            replies.append(received)
        elif "id" in received:
            client.answer(received, {"action": "decline"})
        elif received["method"].endswith("acknowledged"):
            waiting.remove(id := received["params"]["_meta"][PREFIX + "subscriptionId"])
            client.notify("notifications/cancelled", requestId=id)
    assert not [reply for reply in replies if reply.get("error", {}).get("code") == -32603]
    return replies


@pytest.mark.parametrize("revision", REVISIONS)
async def test_any_part_of_a_request_may_be_odd(revision):
    with no_errors_logged():
        async with in_memory(make(), revision, EVERYTHING) as client:
            for method, params in REQUESTS:
                sound = client.message(method, META, **params)
                await replies_to(client, [sound | {"params": each} for each in variants(sound["params"])])


@pytest.mark.parametrize("revision", ["2025-06-18", LEGACY])
async def test_any_part_of_a_handshake_may_be_odd(revision):
    hello = Speaker(revision, EVERYTHING).hello()
    with no_errors_logged():
        async with in_memory(make(), None) as client:
            for params in variants(hello["params"]):
                await replies_to(client, [hello | {"params": params}])
                await replies_to(client, [client.message("tools/call", name=name) for name in ("ask", "ask_in_task")])


@pytest.mark.parametrize("revision", ["2025-06-18", LEGACY, MODERN])
async def test_any_part_of_an_answer_may_be_odd(revision):
    with no_errors_logged():
        async with in_memory(make(), revision, ASKABLE) as client:
            for odd in [*variants({"result": ANSWERS["sure"]}), *variants({"error": {"code": 1, "message": "no"}})]:
                id = client.start("tools/call", name="ask")
                if revision == MODERN:
                    state, answers = (await client.reply(id))["result"]["requestState"], {"sure": odd.get("result")}
                    id = client.start("tools/call", name="ask", requestState=state, inputResponses=answers)
                else:
                    client.send({"jsonrpc": "2.0", "id": (await client.sent("elicitation/create"))["id"]} | odd)
                assert (await client.reply(id)).get("error", {}).get("code") != -32603


@given(st.lists(st.sampled_from(["echo", "wait", "cancel", "tick"]), max_size=20), st.randoms())
@settings(max_examples=40)
def test_calls_in_any_order_are_answered_once_unless_cancelled(steps, random):
    async def run():
        async with in_memory(make(limits=Limits(calls=3)), LEGACY) as client:
            sent, cancelled = [], set()
            for step in steps:
                if step == "tick":
                    await asyncio.sleep(0)
                elif step != "cancel":
                    arguments = {"text": "a"} if step == "echo" else {"seconds": 0.001}
                    sent.append(client.start("tools/call", name=step, arguments=arguments))
                elif sent and (id := random.choice(sent)) not in [reply["id"] for reply in client.inbox]:
                    client.notify("notifications/cancelled", requestId=id)
                    cancelled.add(id)
            await client.connection.finish_calls()
            assert sorted(reply["id"] for reply in client.inbox) == sorted(set(sent) - cancelled)
            assert text_of(await client.call("echo", {"text": "next"})) == "next"

    asyncio.run(run())


PIECES = [
    *REVISIONS,
    "=?base64?",
    "?=",
    "w6k=",
    "0123456789abcdef",
    ".",
    "37",
    "2222",
    "5b" * 90,
    "²",
    "9" * 30,
    ",",
    " ",
]
HEADERS = ["mcp-protocol-version", "mcp-session-id", "last-event-id", "mcp-method", "mcp-name", "mcp-param-region"]
HEADERS += ["accept", "content-type", "origin", "authorization"]
VALUES = st.lists(st.sampled_from(PIECES) | st.text(st.characters(codec="latin-1"), max_size=2), max_size=6).map(
    "".join
)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([LEGACY, MODERN]),
            st.sampled_from(["POST", "POST", "GET", "PUT"]),
            st.dictionaries(st.sampled_from(HEADERS), VALUES, min_size=1, max_size=2),
        ),
        min_size=10,
        max_size=10,
    )
)
@settings(max_examples=60)
def test_any_headers_get_an_answer_or_a_refusal(requests):
    async def send(app, verb, headers, body):
        """A client that leaves as soon as the response has begun."""
        pairs = [(name.encode(), value.encode("latin-1")) for name, value in ({"host": "localhost"} | headers).items()]
        incoming, sent = asyncio.Queue(), []
        incoming.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})

        async def take(event):
            sent.append(event)
            incoming.put_nowait({"type": "http.disconnect"})

        scope = {"type": "http", "method": verb, "path": "/mcp", "query_string": b"", "headers": pairs}
        await app(scope, incoming.get, take)
        assert not sent[-1].get("more_body")
        return httpx2.Response(sent[0]["status"], headers=sent[0]["headers"])

    async def run():
        async with (server := make()).running():
            app = server.asgi()
            session = (await send(app, "POST", {}, Speaker(LEGACY, {}).hello())).headers["mcp-session-id"]
            for revision, verb, odd in requests:
                sound = {"mcp-protocol-version": revision, "mcp-session-id": session, "mcp-method": "tools/call"}
                sound |= {"mcp-name": "echo", "mcp-param-region": "é"}
                call = Speaker(revision, {}).message("tools/call", name="echo", arguments={"text": "a", "region": "é"})
                assert (await send(app, verb, sound | odd, call)).status_code < 500

    with no_errors_logged():
        asyncio.run(run())
