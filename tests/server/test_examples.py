"""The example servers do what they say."""

import runpy
from pathlib import Path

import pytest
from support.raw_clients import LEGACY, MODERN, in_memory, text_of

from mcpgen import REVISIONS

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_the_ui_example_draws_a_chart_or_falls_back_to_text(revision):
    example = runpy.run_path(EXAMPLES / "server_ui.py")
    server, declared = example["server"], {"extensions": {example["UI"]: {"mimeTypes": [example["APP"]]}}}
    async with in_memory(server, revision) as plain, in_memory(server, revision, declared) as host:
        assert text_of(await plain.call("letters", {"text": "Aba"})) == "a ## 2\nb # 1"
        assert (await host.call("letters", {"text": "Aba"}))["result"]["structuredContent"] == {"a": 2, "b": 1}
        [tool] = (await host.request("tools/list"))["result"]["tools"]
        page = await host.request("resources/read", uri=tool["_meta"]["ui"]["resourceUri"])
        assert page["result"]["contents"][0]["mimeType"] == example["APP"]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_the_notes_example_deletes_nothing_unasked(revision):
    async with in_memory(runpy.run_path(EXAMPLES / "server_notes.py")["server"], revision) as client:
        uri = text_of(await client.call("write", {"name": "to do", "text": "Buy milk"}))
        await client.call("delete", {"name": "to do"})
        assert (await client.request("resources/read", uri=uri))["result"]["contents"][0]["text"] == "Buy milk"
        assert text_of(await client.call("search", {"word": "milk"})) == '[{"name":"to do","line":"Buy milk"}]'
