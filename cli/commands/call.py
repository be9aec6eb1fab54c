"""`mcpgen call`: one call of one tool."""

import json
import sys
from typing import Any

import click

from ...interop.printable import printable
from ..target import Target, TargetCommand, mode_option, run

EXAMPLES = """\b
Examples:
  mcpgen call add '{"a": 1, "b": 2}' -- python server.py
  mcpgen call search - https://example.com/mcp < arguments.json
  mcpgen call status --config cursor --server notes
"""


@click.command("call", cls=TargetCommand, epilog=EXAMPLES)
@click.argument("tool")
@click.argument("arguments", required=False, metavar="[JSON]")
@mode_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    show_default=True,
    help="Seconds for the call, once connected.",
)
@click.option("--log-level", default="info", show_default=True, help="The least severe of the server's logs to show.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(tool: str, arguments: str | None, target: Target, form: str, **settings: Any) -> None:
    """Call a tool. JSON is an object of its arguments, or `-` to read them from standard input.

    The result goes to standard output; progress, logs and questions go to standard error. The exit status is 1 if
    the tool reports an error.
    """
    result = run(_call(target, tool, _parse(arguments), settings))
    if form == "json":
        click.echo(json.dumps(result, indent=2))
    else:
        shown = [_show(block) for block in result["content"]]
        if not shown and "structuredContent" in result:
            shown = [json.dumps(result["structuredContent"], indent=2, ensure_ascii=False)]
        for text in shown:
            click.echo(printable(text) if sys.stdout.isatty() else text, color=True)
    if result.get("isError"):
        raise SystemExit(1)


def _parse(arguments: str | None) -> dict[str, Any]:
    from msgspec.json import decode

    try:
        # What an ASCII locale could not decode of an argument is restored to its bytes.
        data = sys.stdin.buffer.read() if arguments == "-" else (arguments or "").encode(errors="surrogateescape")
        return decode(data.decode("utf-8-sig") or "{}", type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"""{error}. Give an object, such as '{{"a": 1}}'.""", param_hint="JSON") from None


async def _call(target: Target, tool: str, arguments: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    from ..terminal import Terminal

    terminal = Terminal()
    try:
        client = target.client(on_elicit=terminal.fill_in, on_url=terminal.visit, on_log=terminal.log, **settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    async with client:
        result = await client.request(
            "tools/call", {"name": tool, "arguments": arguments}, on_progress=terminal.progress
        )
    return {**result, "content": result.get("content") or []}


def _show(block: Any) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}]"
        case {"data": str(data), "mimeType": kind} | {"resource": {"blob": str(data), "mimeType": kind}}:
            return f"[{kind}, {len(data.rstrip('=')) * 3 // 4} bytes; --format json has the data]"
    return json.dumps(block, ensure_ascii=False)
