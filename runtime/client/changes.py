"""The changes that a server can announce."""

from msgspec import Struct


class Topic(Struct, frozen=True):
    name: str
    capability: str
    """What a server declares if it announces this."""
    outdates: tuple[str, ...]
    """The methods whose results are stale after it."""


class Change(Struct, frozen=True):
    """The list of `tools`, `prompts` or `resources` has changed, or the one `resource` at `uri`."""

    kind: str
    uri: str | None = None


UPDATED = "notifications/resources/updated"
CHANGES = {
    "notifications/tools/list_changed": Topic("tools", "tools.listChanged", ("tools/list",)),
    "notifications/prompts/list_changed": Topic("prompts", "prompts.listChanged", ("prompts/list",)),
    "notifications/resources/list_changed": Topic(
        "resources", "resources.listChanged", ("resources/list", "resources/templates/list")
    ),
    UPDATED: Topic("resource", "resources.subscribe", ("resources/read",)),
}
