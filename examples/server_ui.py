"""Negotiates the MCP Apps extension: a host that has it shows a chart, and any other gets the same figures as text.

mcpgen call letters '{"text": "abracadabra"}' -- python examples/server_ui.py
"""

from collections import Counter

from mcpgen import Context, Server, types

UI = "io.modelcontextprotocol/ui"
APP = "text/html;profile=mcp-app"
CHART = "ui://letters/chart"

server = Server("letters", version="1.0.0")
server.extension(UI, {"mimeTypes": [APP]})


@server.tool(meta={"ui": {"resourceUri": CHART}})
async def letters(text: str, ctx: Context) -> types.CallToolResult:
    """Count the letters in a text."""
    counts = dict(Counter(filter(str.isalpha, text.lower())).most_common())
    if APP in (ctx.extension(UI) or {}).get("mimeTypes", ()):
        summary = types.TextContent(text=f"The chart shows {len(counts)} letters.")
        return types.CallToolResult(content=[summary], structured_content=counts)
    bars = "\n".join(f"{letter} {'#' * min(count, 60)} {count}" for letter, count in counts.items())
    return types.CallToolResult(content=[types.TextContent(text=bars)])


@server.resource(CHART, mime_type=APP)
async def chart() -> str:
    """The page that draws the result of `letters`."""
    return """<!doctype html>
<meta charset="utf-8">
<table id="chart"></table>
<script>
  const tell = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  addEventListener("message", ({ source, data }) => {
    if (source !== parent) return;
    if (data.id === 1 && data.result) tell({ method: "ui/notifications/initialized" });
    if (data.method !== "ui/notifications/tool-result") return;
    const counts = data.params.structuredContent ?? {};
    const max = Math.max(...Object.values(counts));
    for (const [letter, value] of Object.entries(counts)) {
      const row = document.getElementById("chart").insertRow();
      row.insertCell().textContent = letter;
      row.insertCell().append(Object.assign(document.createElement("meter"), { max, value }), ` ${value}`);
    }
  });
  const appInfo = { name: "letters", version: "1.0.0" };
  tell({ id: 1, method: "ui/initialize", params: { appInfo, appCapabilities: {}, protocolVersion: "2026-01-26" } });
</script>
"""


if __name__ == "__main__":
    server.main()
