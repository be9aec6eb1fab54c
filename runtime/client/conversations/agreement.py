"""What client and server have declared to each other in one revision."""

from ...protocol.tables import Json, Method, Revision


class Agreement:
    """Says what may be used. Until the server has described itself, it is not known to lack anything."""

    def __init__(self, revision: Revision, capabilities: Json) -> None:
        self.revision = revision
        self.ours = capabilities
        """The client's capabilities."""
        self.server: Json = {}
        """The result of `initialize` or `server/discover`."""
        self._obstacles: dict[str, str | None] = {}
        """By method. Every call asks, and the answer changes only with what is declared."""

    def describe(self, server: Json) -> None:
        """Take what the server says of itself."""
        self.server = server
        self._obstacles.clear()

    def declare(self, ours: Json) -> None:
        """Take what the client declares from now on."""
        self.ours = ours
        self._obstacles.clear()

    @property
    def theirs(self) -> Json:
        """The server's capabilities."""
        declared = self.server.get("capabilities")
        return declared if isinstance(declared, dict) else {}

    @property
    def extensions(self) -> Json:
        """The server's settings for each extension that both sides have declared."""
        return {name: self.theirs["extensions"][name] for name in self.ours.get("extensions", ()) if self.offers(name)}

    def offers(self, capability: str) -> bool:
        """Whether the server has declared a dotted path or an extension."""
        return self.revision.allows(self.theirs, capability, "server")

    def lacks(self, capability: str | None) -> bool:
        """Whether the server is known to have left a capability out."""
        return capability is not None and "capabilities" in self.server and not self.offers(capability)

    def obstacle(self, method: Method, ours: Json | None = None) -> str | None:
        """Why the client may not send a method, if it may not. `ours` is what it declares with this one message."""
        if ours is not None:
            return self._find_obstacle(method, ours)
        if method.name not in self._obstacles:
            self._obstacles[method.name] = self._find_obstacle(method, self.ours)
        return self._obstacles[method.name]

    def is_undeclared(self, method: str) -> bool:
        """Whether a message of the server's belongs to an extension that it has not declared."""
        entry = self.revision.method("server", method)
        return entry is not None and self.lacks(self.revision.extension_of(entry))

    def _find_obstacle(self, method: Method, ours: Json) -> str | None:
        extension, gate = self.revision.extension_of(method), method.capability
        needed_of_server, needed_of_client = (gate, None) if method.kind == "request" else (None, gate)
        for capability in (extension, needed_of_server):
            if self.lacks(capability):
                return f"The server has not declared the capability {capability}, which {method.name} needs"
        if extension and not self.revision.allows(ours, extension):
            return f"{method.name} needs a client that is made with extensions={{{extension!r}: {{}}}}"
        if needed_of_client and not self.revision.allows(ours, needed_of_client):
            return f"This client has not declared the capability {needed_of_client}, which {method.name} needs"
        return None
