"""A server that uses what old revisions lack, and says nothing about revisions."""

from dataclasses import dataclass

from mcpgen import Context, Server, types

ICONS = [types.Icon(src="data:image/png;base64,AAAA", mime_type="image/png", sizes=["48x48"])]
SOUND = types.AudioContent(data="AAAA", mime_type="audio/wav")
LINK = types.ResourceLink(name="today", uri="notes://today", title="Today", icons=ICONS)

server = Server("studio", version="1.0.0", title="Studio", icons=ICONS)


@dataclass
class Track:
    name: str
    seconds: float


@dataclass
class Confirm:
    sure: bool


@server.tool(title="Add", icons=ICONS, annotations=types.ToolAnnotations(read_only_hint=True))
async def add(a: int, b: int) -> int:
    return a + b


@server.tool(title="Chime", icons=ICONS)
def chime() -> types.AudioContent:
    return SOUND


@server.tool(title="Link", icons=ICONS)
async def link() -> types.ResourceLink:
    return LINK


@server.tool(title="Track")
async def track() -> Track:
    return Track("Étude ♪", 61.5)


@server.tool(title="Tracks")
async def tracks() -> list[Track]:
    return [Track("One", 1.5), Track("Two", 2.5)]


@server.tool(title="Render")
async def render(ctx: Context) -> str:
    await ctx.progress(1, total=2, message="mixed")
    await ctx.progress(2, total=2, message="mastered")
    return "rendered"


@server.tool(title="Wipe")
async def wipe(ctx: Context) -> str:
    answer = await ctx.elicit("Delete every track?", Confirm)
    return "deleted" if answer.action == "accept" and answer.value.sure else "kept"


@server.resource("notes://today", title="Today", icons=ICONS, mime_type="text/plain")
async def today() -> str:
    return "Tune the piano"


@server.prompt(title="Review", icons=ICONS)
async def review(name: str) -> list[types.PromptMessage]:
    blocks = [types.TextContent(text=f"Review {name}"), SOUND, LINK]
    return [types.PromptMessage(role="user", content=block) for block in blocks]


if __name__ == "__main__":
    server.main()
