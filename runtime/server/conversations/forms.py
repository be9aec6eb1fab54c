"""Gives each revision the four forms that its table names."""

from msgspec import Struct

from ...protocol.limits import Limits
from ...protocol.tables import Revision
from ..core.durable_tasks import DurableTasks
from ..core.features import Features
from ..core.listeners import Listeners
from ..core.registry import Registry
from ..core.tasks import Tasks
from ..state.messaging import Messenger
from ..state.sessions import Sessions
from .asking import Asking
from .core_tasks import CoreTasks
from .description import Description
from .extension_tasks import ExtensionTasks
from .input_required import InputRequired
from .opening import Handshake, Opening, PerRequest
from .server_requests import ServerRequests
from .subscribing import Listen, Subscribe, Subscribing
from .tasks import TaskForm


class Forms(Struct, frozen=True):
    """The conversations of one revision."""

    opening: Opening
    asking: Asking
    subscribing: Subscribing
    tasks: TaskForm


class FormChooser(Struct, kw_only=True):
    """Holds what the forms of one worker are made from. This is the one place that reads their names."""

    registry: Registry
    features: Features
    limits: Limits
    supported: list[str]
    sessions: Sessions
    listeners: Listeners
    tasks: Tasks
    durable_tasks: DurableTasks
    messenger: Messenger
    server_requests: ServerRequests
    input_required: InputRequired
    _chosen: dict[Revision, Forms] = {}

    def of(self, revision: Revision) -> Forms:
        """The forms of a revision."""
        if revision not in self._chosen:
            self._chosen[revision] = self._choose(revision)
        return self._chosen[revision]

    def _choose(self, revision: Revision) -> Forms:
        asking = {each.form: each for each in (self.server_requests, self.input_required)}[revision.asking]
        for_tasks = revision, self.registry, self.tasks, self.durable_tasks, self.listeners
        requests = self.server_requests if asking is self.server_requests else None
        task_forms = TaskForm(*for_tasks), CoreTasks(*for_tasks, requests), ExtensionTasks(*for_tasks)
        tasks = {each.form: each for each in task_forms}[revision.tasks]
        description = Description(self.registry, self.features, revision, tasks)
        for_opening = revision, self.registry, description, self.sessions, self.supported
        openings = Handshake(*for_opening, self.listeners), PerRequest(*for_opening)
        opening = {each.form: each for each in openings}[revision.opening]
        for_changes = revision, self.registry, description, self.listeners, self.limits.subscriptions
        subscribings = Subscribe(*for_changes, self.sessions, self.messenger), Listen(*for_changes, tasks)
        return Forms(opening, asking, {each.form: each for each in subscribings}[revision.subscribing], tasks)
