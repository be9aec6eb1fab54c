"""A stdio server, written without mcpgen, with the quirks that its arguments name.

`era=legacy|modern|dual`, `probe=error|ignore|exit|exit-later|hang|empty|no-id`, `start=SECONDS` before it reads,
`think=SECONDS` before its first answer, `log=FILE` for each start and method, `framing=crlf|drip|noise`, `stubborn=1`.
"""

import json
import os
import signal
import subprocess
import sys
import time

quirks = dict(argument.split("=", 1) for argument in sys.argv[1:])
era, probe, framing = quirks.get("era", "legacy"), quirks.get("probe", "error"), quirks.get("framing")
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "die", "child", "hold", "big")]
TOOLS.append({"name": "die-once", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": True}})


def record(word):
    if "log" in quirks:
        with open(quirks["log"], "a") as log:
            print(word, file=log)


def send(id, **body):
    line = json.dumps({"jsonrpc": "2.0", "id": id, **body}).encode() + b"\n"
    if framing == "crlf":
        line = b"\r\n\xef\xbb\xbf" + line[:-1] + b"\r\n"
    if framing == "noise":
        line = b'starting up\n{"broken\n[]\n{"error": "logged"}\n42\n\xff\xfe\nno newline after this' + line
    for part in [line[at : at + 1] for at in range(len(line))] if framing == "drip" else [line]:
        sys.stdout.buffer.write(part)
        sys.stdout.buffer.flush()


def call(id, name, arguments):
    text = arguments.get("text", "")
    if name == "die" or (name == "die-once" and open(quirks["log"]).read().count("start") == 1):  # noqa: SIM115
        os._exit(3)
    if name == "child":
        text = f"{os.getpid()} {subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)']).pid}"
    if name == "big":
        text = "x" * arguments["size"]
    if name == "raw":
        print(text.replace("ID", str(id)), flush=True)
    elif name != "hold":
        send(id, result={"content": [{"type": "text", "text": text}]})


record("start")
if "stubborn" in quirks:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
time.sleep(float(quirks.get("start", 0)))
spoken, doomed = None, False
for line in sys.stdin.buffer:
    time.sleep(float(quirks.pop("think", 0)))
    message = json.loads(line)
    id, method, params = message.get("id"), message["method"], message.get("params", {})
    record(method)
    if doomed:
        sys.exit(1)
    if method == "server/discover" and era != "legacy":
        spoken = "modern"
        send(id, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "server/discover":
        doomed = probe == "exit-later"
        if probe == "exit":
            sys.exit(1)
        elif probe == "hang":
            time.sleep(60)
        elif probe == "empty":
            send(id, result={})
        elif probe in ("error", "no-id"):
            send(id if probe == "error" else None, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize" and era != "modern":
        spoken, info = "legacy", {"name": "odd", "version": "1"}
        send(id, result={"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info})
    elif id is None:
        pass
    elif method == "initialize" or spoken != ("modern" if "clientCapabilities" in str(params) else "legacy"):
        send(id, error={"code": -32600, "message": "wrong era"})
    elif method == "tools/list":
        send(id, result={"tools": TOOLS})
    else:
        call(id, params["name"], params["arguments"])
if "stubborn" in quirks:
    time.sleep(60)
