// The TypeScript SDK, with the handlers of handlers.py, JSON replies, and schemas that are built only once.
import { acceptedContent, createMcpHandler, inputRequired, McpServer, ResourceTemplate } from "@modelcontextprotocol/server";
import * as z from "zod";

const [offer, size, port, sessions] = process.argv.slice(2);
const upTo = (make) => Array.from({ length: Number(size) }, (_, n) => make(n));
const text = (value) => ({ type: "text", text: value });
const whole = (result) => ({ content: [text(String(result))], structuredContent: { result } });
const outputSchema = z.object({ result: z.int() });
const tool = (name, config, handler) => (server) => server.registerTool(name, config, handler);
const counting = (name, input, count) =>
  tool(name, { inputSchema: z.object(input), outputSchema }, async (...given) => whole(await count(...given)));

const offers = {
  add() {
    const config = { description: "Add two numbers.", inputSchema: z.object({ a: z.int(), b: z.int() }), outputSchema };
    return tool("add", config, async ({ a, b }) => whole(a + b));
  },
  tools() {
    const inputSchema = z.object({ query: z.string(), limit: z.int().default(10), exact: z.boolean().default(false) });
    const all = upTo((n) => {
      const description = `Count the matches in collection ${n}.`;
      return tool(`search_${n}`, { description, inputSchema, outputSchema }, async () => whole(0));
    });
    return (server) => all.forEach((register) => register(server));
  },
  rows() {
    const rows = upTo((n) => ({ id: n, name: `row ${n}`, score: n + 0.5, active: n % 2 === 0 }));
    const row = z.object({ id: z.int(), name: z.string(), score: z.number(), active: z.boolean() });
    return tool("rows", { outputSchema: z.object({ rows: z.array(row) }) }, async () => ({
      content: [text(JSON.stringify({ rows }))],
      structuredContent: { rows },
    }));
  },
  echo: () =>
    tool("echo", { inputSchema: z.object({ text: z.string() }) }, async (given) => ({ content: [text(given.text)] })),
  blocking: () => counting("total", { numbers: z.array(z.int()) }, ({ numbers }) => numbers.reduce((a, b) => a + b, 0)),
  model() {
    const order = z.object({ items: z.array(z.object({ name: z.string(), quantity: z.int() })) });
    return counting("count", { order }, (given) => given.order.items.reduce((sum, item) => sum + item.quantity, 0));
  },
  resource: () => (server) =>
    server.registerResource("note", new ResourceTemplate("notes://{size}", {}), {}, async (uri, { size }) => ({
      contents: [{ uri: uri.href, mimeType: "text/plain", text: "x".repeat(Number(size)) }],
    })),
  prompt: () => (server) =>
    server.registerPrompt("review", { argsSchema: z.object({ code: z.string() }) }, async ({ code }) => ({
      messages: [{ role: "user", content: text(`Review this: ${code}`) }],
    })),
  progress: () =>
    counting("work", { steps: z.int() }, async ({ steps }, { mcpReq }) => {
      for (let step = 1; step <= steps; step++) {
        const params = { progressToken: mcpReq._meta.progressToken, progress: step, total: steps, message: "working" };
        await mcpReq.notify({ method: "notifications/progress", params });
      }
      return steps;
    }),
  elicit() {
    const requestedSchema = z.object(Object.fromEntries(upTo((n) => [`field_${n}`, z.int()])));
    const form = inputRequired.elicit({ message: "Fill this in.", requestedSchema });
    return tool("ask", { outputSchema }, async ({ mcpReq }) => {
      const answer = acceptedContent(mcpReq.inputResponses, "form", requestedSchema);
      return answer ? whole(Object.values(answer).reduce((a, b) => a + b)) : inputRequired({ inputRequests: { form } });
    });
  },
};

const register = offers[offer]();

function build() {
  const server = new McpServer({ name: "benchmark", version: "1.0.0" });
  register(server);
  return server;
}

if (port) {
  const { createServer } = await import("node:http");
  const { NodeStreamableHTTPServerTransport, toNodeHandler } = await import("@modelcontextprotocol/node");
  let handler = toNodeHandler(createMcpHandler(build, { responseMode: "json" }));
  if (sessions) {
    const options = { sessionIdGenerator: () => crypto.randomUUID(), enableJsonResponse: true };
    const transport = new NodeStreamableHTTPServerTransport(options);
    await build().connect(transport);
    handler = (request, response) => transport.handleRequest(request, response);
  }
  createServer(handler).listen(Number(port), "127.0.0.1");
} else {
  (await import("@modelcontextprotocol/server/stdio")).serveStdio(build);
}
