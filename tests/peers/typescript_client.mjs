// A client on the TypeScript SDK. README.md has the form of its report.
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const job = JSON.parse(process.argv[2]);
const report = { progress: [], questions: [], calls: {}, reads: {}, gets: {} };
const attempt = (pending) => pending.catch((error) => ({ error: String(error) }));
const transports = {
  stdio: ([command, ...args]) => new StdioClientTransport({ command, args }),
  sse: (url) => new SSEClientTransport(new URL(url)),
  http: (url) => new StreamableHTTPClientTransport(new URL(url)),
};

const client = new Client(
  { name: "peer", version: "1.0.0" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: job.mode } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => {
  report.questions.push(params.message);
  return { action: "accept", content: { sure: true } };
});
await client.connect(transports[job.transport](job.target));

report.revision = client.getNegotiatedProtocolVersion();
report.tools = (await client.listTools()).tools;
report.resources = (await client.listResources()).resources;
report.prompts = (await client.listPrompts()).prompts;

const onprogress = ({ progress, total = null, message = null }) => report.progress.push({ progress, total, message });
for (const { name } of report.tools) {
  report.calls[name] = await attempt(client.callTool({ name, arguments: job.arguments[name] ?? {} }, { onprogress }));
}
for (const { uri } of report.resources) report.reads[uri] = await attempt(client.readResource({ uri }));
for (const { name } of report.prompts) {
  report.gets[name] = await attempt(client.getPrompt({ name, arguments: job.arguments[name] ?? {} }));
}
console.log(JSON.stringify(report));
await client.close();
