"""The streams that hear of changes, and of whatever else belongs to no call."""

import asyncio
import logging
from collections.abc import Callable, Container, Iterable

from msgspec import Struct

from ...protocol.errors import BusyError, McpError
from ...protocol.tables import Json, Revision
from ..state.messaging import EVERYONE, Messenger
from ..state.peers import Peer, Session
from .channel import Channel
from .outbound import LOG, Outbound

log = logging.getLogger("mcpgen")

UPDATED = "notifications/resources/updated"
TASK_CHANGED = "notifications/tasks"
"""It goes only to the streams that name its task, whose id only the owner knows."""


class ChangesMissedError(BusyError):
    """A stream may have missed changes that were made in other workers."""


class Listener(Struct, kw_only=True):
    """One stream, and what it is to carry."""

    revision: Revision
    owner: str
    channel: Channel
    end: Callable[[McpError | None], None]
    """Ends the stream: at a shutdown, or with the reason why it cannot go on."""
    wants: Callable[[str], bool]
    """Whether it takes a notification that is about no one subject."""
    subjects: dict[str, tuple[str, set[str]]]
    """For the others: the parameter that names the subject, and those that it follows."""
    offered: Container[str] | None = None
    """The capabilities that its client has been told of."""
    peer: Peer | None = None
    """Whose own stream it is, unless it is the stream of a request."""
    meta: Json = {}
    """What each notification on it carries in `_meta`."""
    log_level: str | None = None
    """The least severe level that its session asked for."""

    def takes(self, method: str, params: Json) -> bool:
        """Whether a notification is for it."""
        if method in self.subjects:
            key, followed = self.subjects[method]
            return params.get(key) in followed
        if method == LOG and not self.revision.allows_log(params.get("level"), self.log_level):
            return False
        return self.wants(method)


class Listeners:
    """Those of one worker: by the session or connection whose own stream it is, or by the call that listens."""

    def __init__(self, loop: asyncio.AbstractEventLoop, outbound: Outbound, messenger: Messenger) -> None:
        self.by_key: dict[object, Listener] = {}
        self._loop = loop
        self._outbound = outbound
        self._messenger = messenger
        self._changed: set[str] = set()
        messenger.handle("notify", self._deliver)
        messenger.handle("follow", self.follow)
        messenger.handle("level", self._note_log_level)
        messenger.on_missed(self._make_up_for_loss)

    def publish(self, method: str, params: Json, to: str | None = None) -> None:
        """Send a notification in every worker: to all who take it, or only `to` one session or owner."""
        self._deliver(method, params, to)
        if to not in self.by_key:
            self._messenger.post(EVERYONE, "notify", method, params, to)

    def list_changed(self, method: str) -> None:
        """Announce many changes to a list as one. Any thread may."""

        def announce() -> None:
            self._changed.discard(method)
            self.publish(method, {})

        if method not in self._changed:
            self._changed.add(method)
            self._loop.call_soon_threadsafe(announce)

    def follow(self, key: str | None, uri: str, wanted: bool) -> None:
        """Have the own stream of a session or connection carry the changes of a resource, or no longer."""
        if listener := self.by_key.get(key):
            followed = listener.subjects[UPDATED][1]
            (followed.add if wanted else followed.discard)(uri)

    async def set_log_level(self, session: Session, level: str) -> None:
        """Have the own stream of a session, in whichever worker it is, carry no log message below a level."""
        self._note_log_level(session.id, level)
        if session.stored:
            await self._messenger.send(EVERYONE, "level", session.id, level)

    def end_requests(self) -> None:
        """End the streams that are responses, as a shutdown must."""
        for listener in list(self.by_key.values()):
            if listener.peer is None:
                listener.end(None)

    def uses(self, session: str) -> bool:
        """Whether a session's client is connected to its stream."""
        return (listener := self.by_key.get(session)) is not None and listener.channel.attended

    def sessions_in_use(self) -> Iterable[str]:
        """The sessions for which `uses` holds."""
        return [key for key in self.by_key if type(key) is str and self.uses(key)]

    def end_session(self, session: str) -> None:
        """End a session's stream."""
        if listener := self.by_key.pop(session, None):
            listener.end(None)

    def _note_log_level(self, session: str, level: str) -> None:
        if listener := self.by_key.get(session):
            listener.log_level = level

    def _make_up_for_loss(self) -> None:
        """Changes in other workers may have gone unheard, so have every client read again."""
        for listener in list(self.by_key.values()):
            if listener.peer is None:
                listener.end(ChangesMissedError("Changes may have been missed; listen again, and read again"))
                continue
            # The client of an own stream opens it again without a thought, so it is told that all has changed.
            for uri in list(listener.subjects[UPDATED][1]):
                self._send(listener, UPDATED, {"uri": uri})
            listener.end(None)

    def _deliver(self, method: str, params: Json, to: str | None) -> None:
        if to in self.by_key:
            chosen = [self.by_key[to]]
        else:
            chosen = [listener for listener in self.by_key.values() if to is None or to == listener.owner]
        for listener in chosen:
            if listener.takes(method, params):
                self._send(listener, method, params)

    def _send(self, listener: Listener, method: str, params: Json) -> None:
        if listener.channel.full:
            return listener.end(BusyError("The stream was ended, as the client is not reading it"))
        tagged = params | {"_meta": params.get("_meta", {}) | listener.meta} if listener.meta else params
        try:
            if data := self._outbound.notification(listener.revision, method, tagged, listener.offered):
                listener.channel.send(data)
        except McpError as error:
            log.warning("%s was not sent: %s", method, error)
