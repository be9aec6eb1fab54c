"""The tools, resources and prompts that the official conformance suite calls by name. Serve it with `mcpgen run`."""

import asyncio
import struct
import zlib
from base64 import b64encode
from dataclasses import dataclass
from typing import Annotated, Literal

from mcpgen import Cache, Context, Server, ToolError, errors, header, types

server = Server("conformance", version="1.0.0", cache=Cache(1, public=True))


def png_pixel():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    size = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT", zlib.compress(b"\0\xff\0\0")) + chunk(b"IEND", b"")
    )


SILENCE = struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 36, b"WAVE", b"fmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", 0)
IMAGE = types.ImageContent(data=b64encode(png_pixel()).decode(), mime_type="image/png")


def embedded(uri, text, mime_type="text/plain"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text, mime_type=mime_type))


@dataclass
class Name:
    name: str


@dataclass
class Color:
    color: str


@dataclass
class Confirm:
    confirm: bool


# Content


@server.tool
def test_simple_text() -> str:
    """Return a text."""
    return "This is a simple text response for testing."


@server.tool
def test_image_content() -> types.ImageContent:
    """Return an image."""
    return IMAGE


@server.tool
def test_audio_content() -> types.AudioContent:
    """Return a sound."""
    return types.AudioContent(data=b64encode(SILENCE).decode(), mime_type="audio/wav")


@server.tool
def test_embedded_resource() -> types.EmbeddedResource:
    """Return a resource."""
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@server.tool
def test_multiple_content_types() -> list[str | types.ContentBlock]:
    """Return a text, an image and a resource."""
    data = embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return ["Multiple content types test:", IMAGE, data]


@server.tool
def test_error_handling() -> str:
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.tool(
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
            }
        },
        "properties": {
            "name": {"type": "string"},
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": {"type": "string"},
            "email": {"type": "string"},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(**contact):
    """Take a contact under a schema that is given whole."""
    return contact


@server.tool
async def test_custom_header(region: Annotated[str, header("Region")]) -> str:
    """Take an argument that is mirrored in a header."""
    return f"Region: {region}"


# Notifications


@server.tool
async def test_tool_with_logging(ctx: Context) -> str:
    """Log three times."""
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.log("info", message)
        await asyncio.sleep(0.05)
    return "Logged"


server.tool(test_tool_with_logging, name="test_logging_tool")


@server.tool
async def test_tool_with_progress(ctx: Context) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        await ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done"


@server.tool
async def test_reconnection(ctx: Context) -> str:
    """Answer after the connection is closed."""
    ctx.release_connection(retry=0.1)
    await asyncio.sleep(0.1)
    return "Reconnected"


@server.tool
async def test_trigger_tool_change() -> str:
    """Announce a change to the tools."""
    server.notify("notifications/tools/list_changed")
    return "Announced"


@server.tool
async def test_trigger_prompt_change() -> str:
    """Announce a change to the prompts."""
    server.notify("notifications/prompts/list_changed")
    return "Announced"


# Questions that the call waits for


@server.tool
async def test_sampling(prompt: str, ctx: Context) -> str:
    """Ask the client's model."""
    return f"LLM response: {(await ctx.sample(prompt, max_tokens=100)).content.text}"


@server.tool(requires=["sampling"])
async def test_missing_capability() -> str:
    """Run only for a client that has sampling."""
    return "The client has sampling"


@dataclass
class Account:
    username: str
    email: str


@server.tool
async def test_elicitation(message: str, ctx: Context) -> str:
    """Ask the user."""
    answer = await ctx.elicit(message, Account)
    return f"User response: action={answer.action}, content={answer.value}"


@dataclass
class Profile:
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@server.tool
async def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    """Ask with a default in every field."""
    answer = await ctx.elicit("Check your profile", Profile)
    return f"Elicitation completed: action={answer.action}, content={answer.value}"


@server.tool
async def test_elicitation_sep1330_enums(ctx: Context) -> str:
    """Ask with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    answer = await ctx.elicit("Choose", {"type": "object", "properties": fields})
    return f"Elicitation completed: action={answer.action}, content={answer.value}"


@server.tool
async def test_streaming_elicitation(ctx: Context) -> str:
    """Report progress, then ask."""
    await ctx.progress(1)
    return (await ctx.elicit("What is your name?", Name)).action


@server.tool
async def test_input_required_result_sampling(ctx: Context) -> str:
    """Ask the model under a key."""
    return (await ctx.sample("What is the capital of France?", max_tokens=100, key="capital_question")).content.text


@server.tool
async def test_input_required_result_list_roots(ctx: Context) -> str:
    """Ask for the roots."""
    return f"Roots: {[root.uri for root in await ctx.roots(key='client_roots')]}"


@server.tool
async def test_input_required_result_multiple_inputs(ctx: Context) -> str:
    """Ask three things in one round."""
    name, greeting, roots = await asyncio.gather(
        ctx.elicit("What is your name?", Name, key="user_name"),
        ctx.sample("Generate a greeting", max_tokens=50, key="greeting"),
        ctx.roots(key="client_roots"),
    )
    return f"{greeting.content.text} {name.value.name}, you have {len(roots)} roots"


@server.tool
async def test_input_required_result_multi_round(ctx: Context) -> str:
    """Ask in two rounds."""
    name = await ctx.elicit("Step 1: What is your name?", Name, key="step1")
    color = await ctx.elicit("Step 2: What is your favorite color?", Color, key="step2")
    return f"{name.value.name} likes {color.value.color}"


@server.tool
async def test_input_required_result_capabilities(ctx: Context) -> str:
    """Ask whoever can be asked."""
    if ctx.supports("elicitation"):
        return (await ctx.elicit("What is your name?", Name)).action
    return (await ctx.sample("Make up a name")).content.text


# Questions that are returned, so that no process waits


def question(message, field, kind):
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return types.ElicitRequest(params={"message": message, "requestedSchema": schema})


@server.tool
async def test_input_required_result_elicitation(ctx: Context) -> str | types.InputRequiredResult:
    """Return a question with no state."""
    if name := ctx.input_responses.get("user_name", {}).get("content", {}).get("name"):
        return f"Hello, {name}!"
    return types.InputRequiredResult(input_requests={"user_name": question("What is your name?", "name", "string")})


@server.tool
async def test_input_required_result_request_state(ctx: Context) -> str | types.InputRequiredResult:
    """Return a question with a state."""
    if ctx.request_state == "asked" and "confirm" in ctx.input_responses:
        return "state-ok"
    return types.InputRequiredResult(
        input_requests={"confirm": question("Please confirm", "ok", "boolean")}, request_state="asked"
    )


server.tool(test_input_required_result_request_state, name="test_input_required_result_tampered_state")


# Tasks


@server.tool
async def greet(name: str) -> str:
    """Greet, never as a task."""
    return f"Hello, {name}!"


@server.tool(task="optional")
async def slow_compute(seconds: float, label: str = "") -> str:
    """Take a while."""
    await asyncio.sleep(seconds)
    return f"Computed {label}"


@server.tool(task="required")
async def failing_job() -> str:
    """End in a tool error."""
    await asyncio.sleep(0.2)
    raise ToolError("The job failed")


@server.tool(task="optional")
async def protocol_error_job() -> str:
    """End in a protocol error."""
    raise errors.InternalError("The job broke")


@server.tool(task="optional")
async def confirm_delete(filename: str, ctx: Context) -> str:
    """Ask from within a task."""
    answer = await ctx.elicit(f"Delete {filename}?", Confirm)
    return f"Deleted {filename}" if answer and answer.value.confirm else f"Kept {filename}"


@server.tool(task="optional")
async def multi_input(ctx: Context) -> str:
    """Ask twice at once from within a task."""
    answers = await asyncio.gather(ctx.elicit("What is your name?", Name), ctx.elicit("Go on?", Confirm))
    return ", ".join(answer.action for answer in answers)


@server.tool(task="required", asks_first=True)
async def test_tool_with_task(ctx: Context) -> str:
    """Ask, then become a task."""
    answer = await ctx.elicit("What is your name?", Name, key="user_name")
    await ctx.become_task()
    return f"Hello, {answer.value.name}!"


# Resources and prompts


@server.resource("test://static-text", mime_type="text/plain", cache=Cache(60))
def static_text() -> str:
    """A text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """An image."""
    return png_pixel()


@server.resource("test://watched-resource")
def watched() -> str:
    """Something to subscribe to."""
    return "Watched"


@server.resource("test://template/{id}/data", mime_type="application/json")
def template_data(id: str):
    """Data for any id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.prompt
def test_simple_prompt() -> str:
    """A prompt with no arguments."""
    return "This is a simple prompt for testing."


@server.prompt(complete={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """A prompt with two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """A prompt with a resource."""
    return [
        embedded(resourceUri, "Embedded resource content for testing."),
        "Please process the embedded resource above.",
    ]


@server.prompt
def test_prompt_with_image():
    """A prompt with an image."""
    return [IMAGE, "Please analyze the image above."]


@dataclass
class Background:
    context: str


@server.prompt
async def test_input_required_result_prompt(ctx: Context) -> str:
    """A prompt that asks."""
    answer = await ctx.elicit("What context should the prompt use?", Background, key="user_context")
    return f"Use this context: {answer.value.context}"
