"""What the Python servers offer, on any SDK with the usual decorators."""

from mcp import types
from pydantic import BaseModel

QUESTION = "Delete every note?"


class Confirm(BaseModel):
    sure: bool


def offer(server):
    @server.tool()
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.resource("notes://today")
    def today() -> str:
        return "Buy milk"

    @server.prompt()
    def greet(name: str) -> str:
        return f"Say hello to {name}"

    if not hasattr(types, "ResourceLink"):
        return

    @server.tool()
    async def chime():
        """Play a sound."""
        return types.AudioContent.model_validate({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"})

    @server.tool()
    async def link():
        """Point to a note."""
        return types.ResourceLink(type="resource_link", name="today", uri="notes://today")


def outcome(answer):
    return "deleted" if answer.action == "accept" and answer.data.sure else "kept"
