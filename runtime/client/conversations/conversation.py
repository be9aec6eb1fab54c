"""A connection, with the four forms that the table of its revision names."""

from ...protocol.jsonrpc import Notification, Request, Response
from ...protocol.tables import Json, Revision
from ..errors import InvalidResponseError
from ..transports.base import Transport
from .agreement import Agreement
from .asking import Asking, InputRequired, ServerRequests
from .connection import CANCELLED, Connection, Sent, read
from .core_tasks import CoreTasks
from .extension_tasks import ExtensionTasks
from .host import Host
from .invocation import Invocation
from .opening import Handshake, Opening, PerRequest
from .streamable import StreamableConnection
from .subscribing import Listen, Subscribe, Subscribing
from .tasks import TaskForm

PROGRESS = "notifications/progress"
LOG = "notifications/message"

_OPENING: dict[str, type[Opening]] = {each.form: each for each in (Handshake, PerRequest)}
_ASKING: dict[str, type[Asking]] = {each.form: each for each in (ServerRequests, InputRequired)}
_SUBSCRIBING: dict[str, type[Subscribing]] = {each.form: each for each in (Subscribe, Listen)}
_TASKS: dict[str, type[TaskForm]] = {each.form: each for each in (TaskForm, CoreTasks, ExtensionTasks)}


class Conversation:
    """Chooses the forms, and passes what the server sends to the form or the call that it is for."""

    def __init__(self, transport: Transport, host: Host, revision: Revision) -> None:
        self._host = host
        if transport.kind == "streamable-http":
            self.connection: Connection = StreamableConnection(transport, host.limits, self, host.tables.headers)
        else:
            self.connection = Connection(transport, host.limits, self)
        self._choose(revision)

    def speak(self, revision: Revision) -> None:
        """Try another revision on the same connection."""
        if revision is not self.revision:
            self._choose(revision)

    async def agree(self, revision: Revision, description: Json) -> None:
        """Settle on a revision, with the server's description."""
        self.speak(revision)
        # The description was read in the revision that was offered, which may spell a field otherwise.
        self.describe(read(revision, self.opening.method, "result", description))
        await self.opening.confirm()
        self.connection.is_agreed = True

    def describe(self, description: Json) -> None:
        """Take what the server says of itself, on which it depends what the client declares."""
        self.agreement.describe(description)
        self.agreement.declare(self.tasks.declared(self._host.capabilities))

    def take_request(self, request: Request, origin: Sent | None) -> None:
        """Pass on a request of the server's."""
        self.asking.take_request(request, origin)

    def take_loss(self) -> None:
        """Stop answering the server."""
        self.asking.withdraw_all()

    def take_notification(self, notification: Notification, origin: Sent | None) -> None:
        """Pass on a notification of the server's. One that cannot be read is dropped."""
        method = notification.method
        try:
            params = read(self.revision, method, "params", notification.params)
        except InvalidResponseError:
            return
        if method == PROGRESS:
            if invocation := self.connection.find_by_token(params.get("progressToken")):
                invocation.notify(method, params)
        elif method == CANCELLED:
            self._cancel(params.get("requestId"))
        elif not self.agreement.is_undeclared(method):
            if (entry := self.revision.method("server", method)) and entry.outdates:
                self._host.on_outdated(entry.outdates)
            cause = None if self.subscribing.take(method, params) else self._cause(method, origin)
            (cause.notify if cause and cause.on_notification else self._host.on_notification)(method, params)

    def _choose(self, revision: Revision) -> None:
        """This is the one place that reads the names of the forms."""
        connection, host = self.connection, self._host
        self.revision = revision
        self.agreement = agreement = Agreement(revision, host.capabilities)
        self.opening = _OPENING[revision.opening](connection, agreement, host)
        self.asking = _ASKING[revision.asking](connection, agreement, host)
        self.subscribing = _SUBSCRIBING[revision.subscribing](connection, agreement, host, self.opening)
        self.tasks = _TASKS[revision.tasks](agreement, self.asking)
        connection.speak(revision, self.opening.has_session)
        self.describe({})

    def _cancel(self, id: object) -> None:
        """A server cancels a request of its own, or ends a stream of ours."""
        if not self.asking.withdraw(id) and (sent := self.connection.find(id)) and sent.invocation.is_stream:
            sent.settle(Response(sent.id, {}, None))

    def _cause(self, method: str, origin: Sent | None) -> Invocation | None:
        """The call that a notification is for, if that can be told."""
        if origin or method != LOG:
            return origin.invocation if origin else None
        listening = [sent.invocation for sent in self.connection.waiting() if sent.invocation.log_level]
        return listening[0] if len(listening) == 1 else None
