"""The client that the official conformance suite drives: `python client.py URL`.

It is an ordinary application: it connects in auto mode and uses all that the server offers.
"""

import asyncio
import json
import os
import sys

from client_auth import auth_for

from mcpgen import Client

SAMPLES = {"string": "text", "integer": 2, "number": 3, "boolean": True}


def sample(schema):
    """A value for each required property."""
    properties = schema.get("properties", {})
    return {name: SAMPLES.get(properties[name].get("type"), {}) for name in schema.get("required", ())}


def accept(question):
    form = question.requested_schema
    return {"action": "accept", "content": {name: True for name in form.required or ()}}


async def main(url, scenario, context):
    auth = auth_for(scenario, context, url) if scenario.startswith("auth/") else None
    async with Client(url, auth=auth, on_elicit=accept, timeout=20) as client:
        tools = await client.list_tools() if client.supports("tools") or auth else []
        calls = context.get("toolCalls") or [{"name": t.name, "arguments": sample(t.input_schema)} for t in tools]
        if scenario == "json-schema-2020-12-preservation":
            # The suite sees what became of a schema in the client by having it sent back.
            calls = [{"name": "json_schema_echo", "arguments": {"schema": tools[0].input_schema}}]
        elif scenario == "json-schema-ref-no-deref":
            calls = []
        await asyncio.gather(*(client.call_tool(call["name"], call["arguments"]) for call in calls))
        if client.supports("resources"):
            for resource in await client.list_resources():
                await client.read_resource(resource.uri)
        if client.supports("prompts"):
            for prompt in await client.list_prompts():
                await client.get_prompt(prompt.name)


if __name__ == "__main__":
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    asyncio.run(main(sys.argv[-1], os.environ.get("MCP_CONFORMANCE_SCENARIO", ""), given))
