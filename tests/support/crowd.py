"""Clients of every revision that are light enough to run by the thousand, and check that each answer is their own."""

import asyncio
import os
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urljoin

from msgspec import json

from .raw_clients import ASKABLE, LEGACY, MODERN, TASKS, Speaker, accept

SERVER = Path(__file__).with_name("crowd_server.py")
OLDEST = "2024-11-05"
REVISIONS = (MODERN, LEGACY, "2025-06-18", "2025-03-26", OLDEST)
KINDS = ("echo", "read", "echo", "progress", "thread", "question", "echo", "mistake", "handle", "echo", "task", "list")


class CallFailedError(Exception):
    """The call ended with an error. A wrong answer is an `AssertionError` instead."""


class Line:
    """One HTTP connection to a loopback port, opened when it is first needed."""

    def __init__(self, port):
        self.port = port
        self.reader = self.writer = None
        self.headers = {}

    def close(self):
        if self.writer:
            self.writer.transport.abort()
        self.reader = self.writer = None

    async def write(self, data):
        if self.reader is None or self.reader.at_eof() or self.headers.get("connection") == "close":
            self.close()
            self.headers = {}
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writer.write(data)

    async def head(self):
        """Read the status and the headers."""
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
        self.status = int(first.split()[1])
        self.headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}

    async def body(self):
        """The whole body, or the data of each event."""
        if "content-length" in self.headers:
            if data := await self.reader.readexactly(int(self.headers["content-length"])):
                yield data
        else:
            rest = b""
            while size := int(await self.reader.readuntil(b"\r\n"), 16):
                *events, rest = (rest + (await self.reader.readexactly(size + 2))[:-2]).split(b"\n\n")
                for event in events:
                    if data := event.partition(b"data:")[2].strip():
                        yield data
            await self.reader.readexactly(2)


def http_request(verb, path, headers, body=b""):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{verb} {path} HTTP/1.1\r\nHost: localhost\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Visitor(Speaker):
    """All visitors use the same request ids, so an answer that went astray would look right but for its text."""

    def __init__(self, port, revision):
        super().__init__(revision, ASKABLE)
        self.line, self.side = Line(port), Line(port)
        self.path = "/mcp"
        self.headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self.inbox = None
        self.text = ""

    def close(self):
        self.line.close()
        self.side.close()

    async def open(self):
        if self.revision == OLDEST:
            await self.side.write(http_request("GET", "/sse", self.headers))
            await self.side.head()
            self.inbox = self.side.body()
            self.path = urljoin("/sse", (await anext(self.inbox)).decode())
        if self.revision != MODERN:
            self.headers.pop("Mcp-Session-Id", None)
            assert (await self.exchange(self.hello()))["protocolVersion"] == self.revision
            if session := self.line.headers.get("mcp-session-id"):
                self.headers["Mcp-Session-Id"] = session
        self.headers["MCP-Protocol-Version"] = self.revision
        return self

    def encoded(self, message):
        headers = self.headers
        if self.revision == MODERN:
            params = message["params"]
            name = params.get("name") or params.get("uri") or params.get("taskId")
            headers = headers | {"Mcp-Method": message["method"]} | ({"Mcp-Name": name} if name else {})
        return http_request("POST", self.path, headers, json.encode(message))

    async def post(self, message, line):
        await line.write(self.encoded(message))
        await line.head()
        if line.status not in (200, 202, 400):
            raise CallFailedError(line.status, [data async for data in line.body()])

    async def exchange(self, message):
        """The result of a request. Questions on the way are answered with the text of the call."""
        await self.post(message, self.line)
        replies = []
        async with aclosing(self.line.body()) as body:
            while data := await anext(self.inbox or body, None):
                received = json.decode(data)
                if "method" not in received:
                    replies.append(received)
                    if self.inbox:
                        break
                elif received["method"] in ("elicitation/create", "notifications/progress"):
                    assert received["params"].get("message", self.text) == self.text, received
                    if "id" in received:
                        await self.post(
                            {"jsonrpc": "2.0", "id": received["id"], "result": accept(text=self.text)}, self.side
                        )
        assert [reply["id"] for reply in replies] == [message["id"]], replies
        if "error" in replies[0] or replies[0]["result"].get("isError"):
            raise CallFailedError(self.line.status, replies[0])
        return replies[0]["result"]

    async def request(self, method, meta=None, **params):
        return await self.exchange(self.message(method, meta, **params))

    async def visit(self, kind):
        """Make a call of one of the `KINDS`, or the nearest that the revision has."""
        self.text = text = os.urandom(8).hex()
        arguments = {"text": text}
        if kind == "read":
            result = {"content": (await self.request("resources/read", uri=f"notes://{text}"))["contents"]}
        elif kind == "list":
            assert (await self.request("tools/list"))["tools"][0]["name"] == "echo"
            return
        elif kind == "mistake":
            try:
                result = await self.call(text)
            except CallFailedError as error:
                if "Unknown tool" not in str(error):
                    raise
                assert text in str(error), error
                return
        elif kind == "thread":
            result = await self.call("echo_in_thread", arguments)
        elif kind == "progress":
            result = await self.call("work", arguments, meta={"progressToken": 1})
        elif kind == "question" and self.revision >= "2025-06-18":
            result = await self.call("ask", arguments)
            if "requestState" in result:
                [(key, question)] = result["inputRequests"].items()
                assert question["params"]["message"] == text, result
                answers = {key: accept(text=text)}
                result = await self.call("ask", arguments, requestState=result["requestState"], inputResponses=answers)
        elif kind == "handle":
            result = await self.call("fetch", {"handle": (await self.call("keep", arguments))["content"][0]["text"]})
        elif kind == "task" and self.revision >= LEGACY:
            result = await self.result_of(await self.start_task(arguments))
        else:
            result = await self.call("echo", arguments)
        assert result["content"][0]["text"] == text, result

    async def start_task(self, arguments):
        if self.revision == LEGACY:
            return (await self.call("work", arguments, task={}))["task"]["taskId"]
        return (await self.call("work", arguments, meta=_WITH_TASKS))["taskId"]

    async def result_of(self, task):
        if self.revision == LEGACY:
            return await self.request("tasks/result", taskId=task)
        while (found := await self.request("tasks/get", _WITH_TASKS, taskId=task))["status"] == "working":
            await asyncio.sleep(0.01)
        if "result" not in found:
            raise CallFailedError(self.line.status, found)
        return found["result"]


_WITH_TASKS = {"io.modelcontextprotocol/clientCapabilities": TASKS}
