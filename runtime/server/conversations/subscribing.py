"""How a client hears of changes: on its own stream after `resources/subscribe`, or through `subscriptions/listen`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from ...override import override
from ...protocol.errors import InvalidParamsError, InvalidRequestError, McpError
from ...protocol.tables import Json, Revision
from ..core.call import Call, Serve
from ..core.channel import Channel
from ..core.listeners import TASK_CHANGED, UPDATED, ChangesMissedError, Listener, Listeners
from ..core.registry import Registry
from ..core.route import Route
from ..state.messaging import EVERYONE, Messenger
from ..state.peers import Peer, Session, owner_of
from ..state.sessions import Sessions
from .description import Description
from .tasks import TaskForm

End = Callable[[McpError | None], None]


class Subscribing(ABC):
    """The form in one revision. One client can follow at most `most` resources."""

    form: str
    """Its name under `[conversations]` in `spec/`."""

    def __init__(
        self, revision: Revision, registry: Registry, description: Description, listeners: Listeners, most: int
    ) -> None:
        self._revision = revision
        self._registry = registry
        self._description = description
        self._listeners = listeners
        self._most = most

    @abstractmethod
    def methods(self) -> dict[str, Serve]:
        """What serves the methods of this form."""

    @abstractmethod
    def attach(self, peer: Peer, session: Session | None, channel: Channel, end: End) -> None:
        """Make a channel the own stream of a session, or with none of a connection."""

    def prepare(self, route: Route) -> None:  # noqa: B027
        """Set what this form decides about a route."""

    def _attach(
        self,
        peer: Peer,
        session: Session | None,
        channel: Channel,
        end: End,
        wants: Callable[[str], bool],
    ) -> None:
        self._listeners.by_key[session.id if session else peer.scope] = Listener(
            revision=self._revision,
            owner=owner_of(peer.caller, session) if peer.caller or session else f"connection:{peer.scope}",
            channel=channel,
            end=end,
            wants=wants,
            subjects={UPDATED: ("uri", set()), TASK_CHANGED: ("taskId", set())},
            offered=session.record.get("offered") if session else self._description.offered_to_all(),
            peer=peer,
            log_level=session.record.get("level") if session else None,
        )

    async def _check(self, call: Call, uris: list[str], held: int) -> list[str]:
        """Refuse resources that the client may not follow, beside the `held` that it does, and give those to follow.

        One that is hidden from it is accepted like one that does not exist, and is never heard of.
        """
        if held + len(uris) > self._most:
            raise InvalidParamsError(f"One client can follow at most {self._most} resources")
        to_follow = []
        for number, uri in enumerate(uris, 1):
            if not number % 100:
                await asyncio.sleep(0)
            if found := self._registry.find_resource(uri):
                if found[0].is_hidden_from(call):
                    continue
                found[0].check(uri, found[1])
                found[0].check_scopes(call)
            to_follow.append(uri)
        return to_follow


class Subscribe(Subscribing):
    """A client's own stream carries every change to a list, and those of the resources that it has subscribed to."""

    form = "subscribe"

    def __init__(
        self,
        revision: Revision,
        registry: Registry,
        description: Description,
        listeners: Listeners,
        most: int,
        sessions: Sessions,
        messenger: Messenger,
    ) -> None:
        super().__init__(revision, registry, description, listeners, most)
        self._sessions = sessions
        self._messenger = messenger

    @override
    def methods(self) -> dict[str, Serve]:
        registry = self._registry
        has_resources = registry.resources.offered or registry.templates.offered
        if not (has_resources or registry.fallback or "resources/read" in registry.methods.items):
            return {}
        return {"resources/subscribe": self._subscribe, "resources/unsubscribe": self._subscribe}

    @override
    def attach(self, peer: Peer, session: Session | None, channel: Channel, end: End) -> None:
        self._attach(peer, session, channel, end, lambda method: True)

    async def _subscribe(self, call: Call) -> Json:
        session, uri = call.exchange.session, call.params["uri"]
        wanted, key = call.exchange.method == "resources/subscribe", session.id if session else call.exchange.peer.scope
        if session:
            follows, held = await self._sessions.follows(session, uri)
        elif listener := self._listeners.by_key.get(key):
            follows, held = uri in listener.subjects[UPDATED][1], len(listener.subjects[UPDATED][1])
        else:
            raise InvalidRequestError("Subscribing needs a session or a lasting connection")
        if wanted != follows:
            if wanted and not await self._check(call, [uri], held):
                return {}
            await self._registry.note_subscription("subscribe" if wanted else "unsubscribe", call, uri)
            if session:
                await self._sessions.follow(session, call.claimant, uri, wanted)
        # A repeat comes here too, as the first request may have failed between the record and the message.
        self._listeners.follow(key, uri, wanted)
        if session and session.stored:
            await self._messenger.send(EVERYONE, "follow", key, uri, wanted)
        return {}


class Listen(Subscribing):
    """The response to a request is a stream, which carries what the request's filter asks for and nothing else."""

    form = "listen"
    method = "subscriptions/listen"

    def __init__(
        self,
        revision: Revision,
        registry: Registry,
        description: Description,
        listeners: Listeners,
        most: int,
        tasks: TaskForm,
    ) -> None:
        super().__init__(revision, registry, description, listeners, most)
        self._tasks = tasks

    @override
    def methods(self) -> dict[str, Serve]:
        return {self.method: self._listen}

    @override
    def prepare(self, route: Route) -> None:
        route.carries_notifications = route.method != self.method

    @override
    def attach(self, peer: Peer, session: Session | None, channel: Channel, end: End) -> None:
        if session:
            self._attach(peer, session, channel, end, lambda method: method not in self._revision.filters)

    async def _listen(self, call: Call) -> Json:
        exchange, filters = call.exchange, self._revision.filters
        if not exchange.channel.streams:
            raise InvalidParamsError("To listen, a request must accept text/event-stream")
        call.listen(as_stream=True)
        followed: list[str] = []
        try:
            agreed = await self._agree(call)
            uris = await self._check(call, agreed.get(filters.get(UPDATED, ""), []), 0)
            of_tasks, subjects = await self._tasks.agree_to_announce(call, call.params["notifications"], self._most)
            for uri in uris:
                await self._registry.note_subscription("subscribe", call, uri)
                followed.append(uri)
            ended: asyncio.Future[McpError | None] = call.calls.loop.create_future()

            def end(error: McpError | None) -> None:
                if isinstance(error, ChangesMissedError) and exchange.peer.routed:
                    exchange.cancel()  # A stream that ends without a response is one that clients open again.
                elif not ended.done():
                    ended.set_result(error)

            meta = {self._registry.tables.meta["subscription"]: exchange.id}
            acknowledgement = {"_meta": meta, "notifications": agreed | of_tasks}
            exchange.notify("notifications/subscriptions/acknowledged", acknowledgement)
            self._listeners.by_key[call] = Listener(
                revision=self._revision,
                owner=call.owner,
                channel=exchange.channel,
                end=end,
                wants=lambda method: filters.get(method) in agreed,
                subjects={UPDATED: ("uri", set(followed)), **subjects},
                meta=meta,
            )
            if error := await ended:
                raise error
            return {"_meta": meta}
        finally:
            self._listeners.by_key.pop(call, None)
            for uri in followed:
                await self._registry.note_subscription("unsubscribe", call, uri)

    async def _agree(self, call: Call) -> Json:
        """The part of a filter that this server will honour."""
        revision, asked = self._revision, call.params["notifications"]
        offered = (await self._description.for_call(call))["capabilities"]
        agreed: Json = {}
        for method, key in revision.filters.items():
            gate = revision.methods["server"][method].capability
            if asked.get(key) and (gate is None or revision.allows(offered, gate, "server")):
                agreed[key] = list(dict.fromkeys(asked[key])) if method == UPDATED else True
        return agreed
