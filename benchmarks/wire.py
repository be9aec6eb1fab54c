"""A bare client, the same for every server, so that only the servers differ. Linux only."""

import http.client
import itertools
import re
import time
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from msgspec import json
from support import peers, processes

PROGRAMS = Path(__file__).parent / "programs"
MODERN, LEGACY = "2026-07-28", "2025-11-25"
IDENTITY = {"name": "benchmark", "version": "1.0.0"}
CAPABILITIES = {"elicitation": {}}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
    "io.modelcontextprotocol/clientInfo": IDENTITY,
}


class WrongReplyError(RuntimeError):
    pass


def expect(holds, reply):
    if not holds:
        raise WrongReplyError(f"wrong reply: {reply!s:.500}")


def fill_in(question):
    return {"action": "accept", "content": dict.fromkeys(question["params"]["requestedSchema"]["properties"], 1)}


class Connection:
    """One request at a time. Forms are filled in with ones."""

    def __init__(self, process, revision):
        self.process = process
        self.revision = revision
        self.ids = itertools.count(1)
        self.progress = 0
        """How many progress notifications the last request brought."""

    def open(self):
        if self.revision != MODERN:
            offer = {"protocolVersion": self.revision, "capabilities": CAPABILITIES, "clientInfo": IDENTITY}
            result = self.request("initialize", offer)
            expect(result["protocolVersion"] == self.revision, result)
            self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    def cpu(self):
        """The seconds that all threads of the server have run. The id is what clock_getcpuclockid(3) computes."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def message(self, id, method, params):
        if self.revision == MODERN:
            params = {**params, "_meta": {**ENVELOPE, **params.get("_meta", {})}}
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def request(self, method, params):
        id, self.progress = next(self.ids), 0
        self.send(self.message(id, method, params))
        while "method" in (reply := self.receive()):
            self.progress += reply["method"] == "notifications/progress"
            if "id" in reply:
                self.send({"jsonrpc": "2.0", "id": reply["id"], "result": fill_in(reply)})
        expect(reply.get("id") == id and "result" in reply, reply)
        result = reply["result"]
        if result.get("resultType") == "input_required":
            answers = {key: fill_in(question) for key, question in result["inputRequests"].items()}
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            return self.request(method, {**params, "inputResponses": answers, **state})
        expect(not result.get("isError"), result)
        return result


class Pipes(Connection):
    def __init__(self, process, log, revision):
        super().__init__(process, revision)
        self.log = log

    def send(self, message):
        self.process.stdin.write(json.encode(message) + b"\n")
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"{' '.join(self.process.args)} ended\n{self.log.read_text()}")
        return json.decode(line)

    def resident_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) / 1024


class Posts(Connection):
    def __init__(self, listener, revision, token=None):
        super().__init__(listener.process, revision)
        self.url = listener.url
        self.token = token
        self.session = {}
        self.socket = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)

    def close(self):
        self.socket.close()

    def headers(self, message):
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream", **self.session}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        if message["method"] != "initialize":
            headers["MCP-Protocol-Version"] = self.revision
        if self.revision == MODERN:
            headers |= {"Mcp-Method": message["method"], "Mcp-Name": message["params"]["name"]}
        return headers

    def send(self, message):
        self.socket.request("POST", urlsplit(self.url).path, json.encode(message), self.headers(message))
        response = self.socket.getresponse()
        self.body = response.read()
        expect(response.status in (200, 202), self.body)
        if session := response.getheader("Mcp-Session-Id"):
            self.session = {"Mcp-Session-Id": session}

    def receive(self):
        return json.decode(self.body)

    def under_load(self, seconds):
        """The rate of `add` calls that wrk gets on 32 connections, and the microseconds of CPU that each takes."""
        expect(self.revision == MODERN or self.session, "the server opened no session")
        message = self.message("%d", "tools/call", {"name": "add", "arguments": {"a": "%d", "b": 1}})
        body = json.encode(message).decode().replace('"%d"', "%d")
        headers = [f"--header={name}: {value}" for name, value in self.headers(message).items()]
        load = ["-t1", "-c32", f"-d{seconds}s", "--timeout=10s", f"--script={PROGRAMS / 'add.lua'}", *headers]
        start = self.cpu()
        # A session may use each id once, so each run starts at a new million.
        output = peers.run("wrk", *load, self.url, "--", body, next(self.ids) * 10**6)
        right, wrong, microseconds = map(int, re.search(r"counted (\d+) (\d+) (\d+)", output).groups())
        expect(right and not wrong, output[output.index("counted") :])
        return right / microseconds * 1e6, (self.cpu() - start) / right * 1e6


@contextmanager
def piped(argv, revision=MODERN):
    """A program that reads and writes lines of JSON."""
    with NamedTemporaryFile() as log, Popen(argv, stdin=PIPE, stdout=PIPE, stderr=log, process_group=0) as process:
        try:
            yield Pipes(process, Path(log.name), revision)
        finally:
            processes.end(process, grace=0)


@contextmanager
def over_stdio(argv, revision=MODERN):
    with piped(argv, revision) as connection:
        yield connection.open()


@contextmanager
def over_http(argv, revision=MODERN, token=None):
    with processes.serving(argv) as listener, closing(Posts(listener, revision, token)) as connection:
        yield connection.open()
