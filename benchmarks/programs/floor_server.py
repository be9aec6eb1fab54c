"""The least that answers `add` on uvicorn: no routing, sessions, validation or conversion."""

import sys

import uvicorn
from msgspec import json


async def app(scope, receive, send):
    body = b""
    while (event := await receive()).get("more_body"):
        body += event["body"]
    request = json.decode(body + event["body"])
    params, headers = request.get("params", {}), [(b"content-type", b"application/json")]
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": str(sum(params["arguments"].values()))}]}
    else:
        result = {"protocolVersion": params.get("protocolVersion")}
        headers.append((b"mcp-session-id", b"only"))
    reply = json.encode({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
    headers.append((b"content-length", b"%d" % len(reply)))
    await send({"type": "http.response.start", "status": 200 if "id" in request else 202, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


uvicorn.run(app, port=int(sys.argv[1]), lifespan="off", access_log=False, log_level="error", proxy_headers=False)
