"""Other SDKs' clients read all that one server sends, on each transport."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from support import official, peers
from support.processes import serving

pytestmark = pytest.mark.outside

SERVER = [sys.executable, str(Path(__file__).with_name("server.py"))]
ARGUMENTS = {"add": {"a": 1, "b": 2}, "review": {"name": "One"}}
TOOLS = ["add", "chime", "link", "track", "tracks", "render", "wipe"]
TRACK = {"name": "Étude ♪", "seconds": 61.5}
TRACKS = [{"name": "One", "seconds": 1.5}, {"name": "Two", "seconds": 2.5}]
MODERN = "2026-07-28"


def visits():
    for name, peer in peers.PEERS.items():
        for transport in dict.fromkeys([*peer.transports, "sse"]):
            if peer.revision != MODERN or transport != "sse":
                yield name, transport, "auto", peer.revision
            if peer.revision == MODERN:
                yield name, transport, "legacy", "2025-11-25"


@pytest.fixture(scope="module")
def targets():
    with serving([*SERVER, "--http", "{port}"]) as listener:
        yield {"stdio": SERVER, "http": listener.url, "sse": listener.url}


def only_block(result):
    assert "content" in result and not result.get("isError"), result
    (block,) = result["content"]
    return block


def assert_sound(block, revision):
    if revision >= "2025-03-26":
        assert block == {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    else:
        assert (block["resource"]["blob"], block["resource"]["mimeType"]) == ("AAAA", "audio/wav")


def assert_link(block, revision):
    if revision >= "2025-06-18":
        assert (block["type"], block["uri"], block["title"]) == ("resource_link", "notes://today", "Today")
    else:
        assert "notes://today" in block["text"]


@pytest.mark.parametrize(("peer", "transport", "mode", "revision"), list(visits()))
def test_a_client_reads_every_result(peer, transport, mode, revision, targets):
    report = peers.visit(peer, transport, targets[transport], ARGUMENTS, mode)
    calls, structured = report["calls"], revision >= "2025-06-18"
    assert report["revision"] == revision
    assert list(calls) == TOOLS

    add = report["tools"][0]
    assert ("title" in add, "outputSchema" in add, "icons" in add) == (structured, structured, revision >= "2025-11-25")
    assert only_block(calls["add"])["text"] == "3"
    assert_sound(only_block(calls["chime"]), revision)
    assert_link(only_block(calls["link"]), revision)

    assert json.loads(only_block(calls["track"])["text"]) == TRACK
    assert json.loads(only_block(calls["tracks"])["text"]) == TRACKS
    assert calls["track"].get("structuredContent") == (TRACK if structured else None)
    wrapped = TRACKS if revision == MODERN else {"result": TRACKS}
    assert calls["tracks"].get("structuredContent") == (wrapped if structured else None)

    assert only_block(calls["render"])["text"] == "rendered"
    messages = ["mixed", "mastered"] if revision >= "2025-03-26" else [None, None]
    sent = [step for step in report["progress"] if step["total"]]  # the TypeScript client adds steps of its own
    assert sent == [{"progress": n, "total": 2, "message": text} for n, text in enumerate(messages, 1)]

    if revision >= "2025-06-18":
        assert report["questions"] == ["Delete every track?"]
        assert only_block(calls["wipe"])["text"] == "deleted"
    else:
        assert calls["wipe"]["isError"]
        assert "Delete every track?" in calls["wipe"]["content"][0]["text"]

    assert report["reads"]["notes://today"]["contents"][0]["text"] == "Tune the piano"
    text, sound, link = (message["content"] for message in report["gets"]["review"]["messages"])
    assert text["text"] == "Review One"
    assert_sound(sound, revision)
    assert_link(link, revision)


@pytest.mark.parametrize("peer", [*peers.OLD, "mcp-2.4.1"])
def test_the_server_sends_nothing_that_the_revision_leaves_undefined(peer, tmp_path):
    logs = tmp_path / "received.jsonl", tmp_path / "sent.jsonl"
    tapped = f"tee {shlex.quote(str(logs[0]))} | {shlex.join(SERVER)} | tee {shlex.quote(str(logs[1]))}"
    revision = peers.visit(peer, "stdio", ["/bin/sh", "-c", tapped], ARGUMENTS)["revision"]
    received, sent = ([json.loads(line) for line in log.read_bytes().splitlines()] for log in logs)
    methods = {message["id"]: message["method"] for message in received if message.keys() >= {"id", "method"}}

    assert revision == peers.PEERS[peer].revision
    assert {message["id"] for message in sent if "result" in message} == methods.keys()
    assert sum(message.get("method") == "notifications/progress" for message in sent) == 2
    for message in sent:
        assert official.faults(revision, message, message.get("method") or methods[message["id"]]) == [], message


@pytest.mark.parametrize(
    ("transport", "era"),
    [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy"), ("http", "modern"), ("sse", "legacy")],
)
def test_the_inspector_calls_a_tool(transport, era, targets, tmp_path):
    target = SERVER if transport == "stdio" else [targets[transport]]
    options = [f"--transport={transport}", f"--protocol-era={era}", "--method=tools/call", "--tool-name=tracks"]
    env = {**peers.node_environment(), "HOME": str(tmp_path)}  # it keeps its settings there
    result = json.loads(peers.run(*peers.npm_command("mcp-inspector"), "--cli", *target, *options, env=env))
    assert result["structuredContent"] == (TRACKS if era == "modern" else {"result": TRACKS})
