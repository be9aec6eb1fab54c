// A server on the TypeScript SDK. Over HTTP it serves legacy clients without sessions, which is the SDK's default.
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const text = (value) => ({ type: "text", text: String(value) });

function build() {
  const server = new McpServer({ name: "peer", version: "1.0.0" });
  server.registerTool(
    "add",
    {
      description: "Add two numbers.",
      inputSchema: z.object({ a: z.int(), b: z.int() }),
      outputSchema: z.object({ result: z.int() }),
    },
    async ({ a, b }) => ({ content: [text(a + b)], structuredContent: { result: a + b } }),
  );
  server.registerTool("chime", { description: "Play a sound." }, async () => ({
    content: [{ type: "audio", data: "AAAA", mimeType: "audio/wav" }],
  }));
  server.registerTool("link", { description: "Point to a note." }, async () => ({
    content: [{ type: "resource_link", name: "today", uri: "notes://today" }],
  }));
  server.registerTool("wipe", { description: "Ask, then delete." }, async (ctx) => {
    const answer = ctx.mcpReq.inputResponses?.confirm;
    if (answer) return { content: [text(answer.action === "accept" && answer.content.sure ? "deleted" : "kept")] };
    const form = { message: "Delete every note?", requestedSchema: z.object({ sure: z.boolean() }) };
    return inputRequired({ inputRequests: { confirm: inputRequired.elicit(form) } });
  });
  server.registerResource("today", "notes://today", {}, async (uri) => ({
    contents: [{ uri: uri.href, text: "Buy milk" }],
  }));
  server.registerPrompt("greet", { argsSchema: z.object({ name: z.string() }) }, ({ name }) => ({
    messages: [{ role: "user", content: text(`Say hello to ${name}`) }],
  }));
  return server;
}

const [transport, port] = process.argv.slice(2);
if (transport === "stdio") serveStdio(build);
else createServer(toNodeHandler(createMcpHandler(build))).listen(Number(port), "127.0.0.1");
