"""How a conversation opens: with a handshake, or with what each request says in its `_meta`."""

from abc import ABC, abstractmethod

from ...override import override
from ...protocol.converters import outgoing
from ...protocol.errors import InvalidParamsError
from ...protocol.tables import Json, Revision
from ...unions import wire_keys
from ..core.call import Call, Serve
from ..core.listeners import Listeners
from ..core.registry import Registry
from ..core.route import Route
from ..state.peers import Peer, Session
from ..state.sessions import Sessions
from .description import Description


class Opening(ABC):
    """The form in one revision."""

    form: str
    """Its name under `[conversations]` in `spec/`."""
    method: str
    """The request that a server describes itself to."""

    def __init__(
        self, revision: Revision, registry: Registry, description: Description, sessions: Sessions, supported: list[str]
    ) -> None:
        self._revision = revision
        self._registry = registry
        self._description = description
        self._sessions = sessions
        self._supported = supported

    @abstractmethod
    def prepare(self, route: Route) -> None:
        """Set what this form decides about a route."""

    @abstractmethod
    def methods(self) -> dict[str, Serve]:
        """What serves the methods of this form."""

    @abstractmethod
    def client(self, method: str, params: Json, meta: Json, peer: Peer) -> tuple[Session | None, Json]:
        """The session that a message is served in, and the capabilities of its client."""


class Handshake(Opening):
    """`initialize` begins a session, which remembers the revision, the client and its log level."""

    form = "handshake"
    method = "initialize"

    def __init__(
        self,
        revision: Revision,
        registry: Registry,
        description: Description,
        sessions: Sessions,
        supported: list[str],
        listeners: Listeners,
    ) -> None:
        super().__init__(revision, registry, description, sessions, supported)
        self._listeners = listeners

    @override
    def prepare(self, route: Route) -> None:
        route.client_info = lambda meta, session: session and session.record["client"]
        if route.method == self.method:
            route.is_checked = False  # Real clients leave out much of what the schema requires.

    @override
    def methods(self) -> dict[str, Serve]:
        return {self.method: self._initialize, "logging/setLevel": self._set_level}

    @override
    def client(self, method: str, params: Json, meta: Json, peer: Peer) -> tuple[Session | None, Json]:
        if method == self.method:
            self._begin(params, peer)
        return peer.session, peer.session.record["capabilities"] if peer.session else {}

    def _begin(self, params: Json, peer: Peer) -> None:
        """The session begins at once, so that a request that follows without waiting is served in it."""
        capabilities, client = params.get("capabilities") or {}, params.get("clientInfo") or {}
        if type(capabilities) is not dict or type(client) is not dict:
            raise InvalidParamsError("The capabilities and clientInfo of initialize must be objects")
        replaced, peer.session = peer.session, self._sessions.begin(self._revision, capabilities, client, peer)
        peer.session.record["offered"] = []
        if replaced:
            self._sessions.ended(replaced.id)

    async def _initialize(self, call: Call) -> Json:
        session = call.exchange.session
        assert session
        described = await self._description.for_call(call)
        offered = self._description.offered(described["capabilities"])
        # An extension holds only if both sides have it.
        session.record["offered"] += [path for path in offered if "/" not in path or call.supports(path)]
        await self._sessions.keep(session)
        return {"protocolVersion": self._revision.name} | described

    async def _set_level(self, call: Call) -> Json:
        session, level = call.exchange.session, call.params["level"]
        assert session
        await self._sessions.update(session, {"level": level})
        await self._listeners.set_log_level(session, level)
        return {}


class PerRequest(Opening):
    """Each request names its revision and its client, and each result names the server."""

    form = "per-request"
    method = "server/discover"

    @override
    def prepare(self, route: Route) -> None:
        # It is converted within a description, which must have the fields that the revision requires.
        signed = self._signed({"serverInfo": self._registry.info, **self._registry.description})
        meta_key = self._revision.common.get("_meta", "_meta")
        route.sign(outgoing(self._revision, self.method, "result", signed).get(meta_key, {}))
        client_key = self._registry.tables.meta["client"]
        route.client_info = lambda meta, session: meta.get(client_key)
        route.offered = self._description.offered_to_all()

    @override
    def methods(self) -> dict[str, Serve]:
        return {self.method: self._discover}

    @override
    def client(self, method: str, params: Json, meta: Json, peer: Peer) -> tuple[Session | None, Json]:
        return None, meta.get(self._registry.tables.meta["capabilities"]) or {}

    async def _discover(self, call: Call) -> Json:
        described, cache = self._signed(await self._description.for_call(call)), self._registry.cache
        return {"supportedVersions": self._supported} | described | (cache.hints() if cache else {})

    def _signed(self, described: Json) -> Json:
        """The server's name goes into `_meta`, and stays a field only if some revision has such a field."""
        tables, entry = self._registry.tables, self._revision.methods["client"][self.method]
        signature = {tables.meta["server"]: described["serverInfo"]}
        if "serverInfo" not in wire_keys(tables.model_of(entry, "result"))[1]:
            del described["serverInfo"]
        return described | {"_meta": described.get("_meta", {}) | signature}
