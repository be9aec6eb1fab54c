"""The form of the dispatch tables that `generated` fills in."""

from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Json: TypeAlias = dict[str, Any]
Era: TypeAlias = Literal["legacy", "modern"]
Side: TypeAlias = Literal["client", "server"]
Opening: TypeAlias = Literal["handshake", "per-request"]
Part: TypeAlias = Literal["params", "result"]
Converter: TypeAlias = Callable[[Any, Any, Any], Any]


class Method(Struct, frozen=True, kw_only=True):
    """One method, as one side sends it in one revision."""

    name: str
    sender: Side
    kind: Literal["request", "notification", "input"]
    """An `input` is a question that travels inside an `input_required` result."""
    params: str
    """The name of the params type in the revision's own package."""
    results: tuple[str, ...] = ()
    """The names of the result types there, the ordinary one first."""
    shared_params: str
    """The name of the params type in `types`."""
    shared_result: str | None = None
    """The name of the ordinary result type in `types`."""
    models: str = "types"
    """The module under `generated` that has those two; an extension's methods name its own."""
    capability: str | None = None
    """What the receiver of a request, or the sender of a notification, must have declared."""
    deprecated: bool = False
    cacheable: bool = False
    paginated: bool = False
    items: tuple[str, str] | None = None
    """For a list: the key of the result that holds a page, and the name of its items' type."""
    is_call: bool = False
    """Whether it runs something that the server's author wrote."""
    repeatable: bool = False
    """Whether it changes nothing, so that it can be sent again."""
    outdates: tuple[str, ...] = ()
    """For a notification, the methods whose results are stale after it."""
    held_by: str | None = None
    """The parameter that names something which lives in one worker."""
    may_ask: bool = False
    """Whether the result may be `input_required`."""
    may_be_task: bool = False
    named_by: str | None = None
    """The parameter that the `name` header mirrors."""


class Extension(Struct, frozen=True, kw_only=True):
    """An official extension, with the methods that it adds."""

    identifier: str
    package: str
    """The package under `generated` that has its types. Its methods' `shared_*` names are there too."""
    methods: Mapping[Side, Mapping[str, Method]]
    channel: Literal["connection", "view"] = "connection"
    """Where its methods travel. Those of a `view` pass between an embedded page, as the client, and its host."""
    task_methods: tuple[str, ...] = ()
    """The core methods that it lets a server answer with a task."""


class Revision(Struct, frozen=True, kw_only=True, eq=False):
    """All that the runtime knows of one revision."""

    name: str
    rank: int
    """The place in the order of revisions; a newer one ranks higher."""
    era: Era
    opening: Opening
    asking: Literal["requests", "input-required"]
    subscribing: Literal["subscribe", "listen"]
    tasks: Literal["none", "core", "extension"]
    methods: Mapping[Side, Mapping[str, Method]]
    """By sender, then by name."""
    extensions: Mapping[str, Extension]
    """By short name, such as `tasks`."""
    errors: Mapping[str, int]
    """Codes by the name of their class in `errors`."""
    error_classes: Mapping[str, type[Any]]
    """The classes in `errors`, by name."""
    retired_errors: Mapping[int, str]
    """The names of the codes that only earlier revisions define. They are understood, and never sent."""
    reserved_codes: tuple[int, int] | None
    """The lowest and highest code of the range in which only those of `errors` may be sent."""
    statuses: Mapping[str, int]
    """The HTTP status of each error that does not travel with 200."""
    headers: Mapping[str, str]
    """HTTP header names by role: `session`, `resume`, `version`, `method`, `name`, `param` (a prefix)."""
    meta: Mapping[str, str]
    """Reserved `_meta` keys by role: `version`, `capabilities`, `client`, `log_level`, `server`, `subscription`,
    `related_task`."""
    common: Mapping[str, str]
    """The wire names of the fields that any message may have, and of the keys in `_meta`, by their stable names."""
    related_task_id: str
    """The wire name of the task's id within the `related_task` key. No converter looks into that."""
    filters: Mapping[str, str]
    """The key of a `subscriptions/listen` filter that asks for each notification."""
    transports: tuple[str, ...]
    """Of `stdio`, `http+sse` and `streamable-http`."""
    log_levels: tuple[str, ...]
    """From the least severe."""
    features: frozenset[str]
    deprecated: frozenset[str]
    """The features that are due for removal."""
    capabilities: Mapping[Side, frozenset[str]]
    """The dotted paths that each side can declare."""
    implied: frozenset[str]
    """Capabilities that hold when their parent is declared with no parts."""
    writers: Mapping[Part, Mapping[str, Converter]]
    """What fits a value to this revision, by method. Call them through `converters.outgoing`."""
    readers: Mapping[Part, Mapping[str, Converter]]
    """What brings a value of this revision to the shared shape. Call them through `converters.incoming`."""

    def method(self, sender: Side, name: str) -> Method | None:
        """A method of this revision, or of one of its extensions."""
        if found := self.methods[sender].get(name):
            return found
        tables = (each.methods.get(sender, {}) for each in self.extensions.values() if each.channel == "connection")
        return next((table[name] for table in tables if name in table), None)

    def extension_of(self, method: Method) -> str | None:
        """The identifier of the extension that a method of this revision belongs to, if it is not of the core."""
        if method.name in self.methods[method.sender]:
            return None
        having = (each for each in self.extensions.values() if each.methods[method.sender].get(method.name) is method)
        return next(having).identifier

    def may_send(self, code: int) -> bool:
        """Whether an error may travel with this code."""
        if code in self.errors.values():
            return True
        is_reserved = self.reserved_codes is not None and self.reserved_codes[0] <= code <= self.reserved_codes[1]
        return not is_reserved and code not in self.retired_errors

    def allows_log(self, level: object, least: str | None) -> bool:
        """Whether a log message goes to a client that asked for the level `least`, or for none."""
        if least is None:
            return "per_request_log_level" not in self.features
        return level not in self.log_levels[: self.log_levels.index(least)]

    def allows(self, declared: Json, capability: str, side: Side = "client") -> bool:
        """Whether the capabilities that `side` declared include a dotted path or an extension identifier."""
        if "/" in capability:
            extensions = declared.get("extensions")
            return type(extensions) is dict and type(extensions.get(capability)) is dict
        known = self.capabilities[side]
        if capability in self.implied and (parent := capability.rpartition(".")[0]) in known:
            parts = _declared_at(declared, parent)
            if parts is True or parts == {}:
                return True
            if type(parts) is dict and not any(_holds(declared, path) for path in _paths_under(known, parent)):
                return True
        return (capability in known or capability.startswith("experimental.")) and _holds(declared, capability)


class Tables(Struct, frozen=True, kw_only=True, eq=False):
    """All that one build knows of the protocol. Servers and clients are handed one."""

    revisions: tuple[str, ...]
    """Those that are spoken unless others are named, oldest first."""
    built: tuple[str, ...]
    """Those that can be loaded, oldest first."""
    openings: Mapping[str, Opening]
    """How each revision in the specification opens a conversation, built or not, oldest first."""
    load: Callable[[str], Revision]
    """The table of a revision, which is imported on first use."""
    models: Callable[[str], ModuleType]
    """`types`, or the models of an extension, which are imported on first use."""
    methods: Mapping[Side, frozenset[str]]
    """What each side can send in any built revision or extension. Any other method is a vendor's."""
    client_capabilities: frozenset[str]
    """The dotted paths that a client can declare in any revision."""
    features: Mapping[str, str | None]
    """The features of any revision, each with the client's capability that stands for it, if one does."""
    meta: Mapping[str, str]
    """The stable names of the reserved `_meta` keys of all revisions, by role."""
    headers: Mapping[str, str]
    """The HTTP headers of all revisions, by role."""
    spellings: Mapping[str, tuple[str, ...]]
    """For each field that some revision renames, its other names on the wire."""

    def model(self, name: str) -> Any:
        """A class or alias in `types`."""
        return getattr(self.models("types"), name)

    def model_of(self, method: Method, part: Part) -> Any:
        """The type of a method's params or ordinary result in the shared shape, if it has one."""
        name = method.shared_params if part == "params" else method.shared_result
        return getattr(self.models(method.models), name) if name else None

    def lacks(self, revision: Revision, sender: Side, method: str) -> bool:
        """Whether a method belongs to other revisions only. A vendor's belongs to none, and may go anywhere."""
        return method in self.methods[sender] and revision.method(sender, method) is None

    def peek(self, value: Json, key: str) -> Any:
        """A field of a message that is not converted yet, under whichever name it has there."""
        if (found := value.get(key)) is None and key in self.spellings:
            return next((value[other] for other in self.spellings[key] if other in value), None)
        return found


def _holds(declared: Json, path: str) -> bool:
    value = _declared_at(declared, path)
    return value is True or type(value) is dict


def _declared_at(declared: Any, path: str) -> Any:
    for key in path.split(".", 1 if path.startswith("experimental.") else -1):
        if type(declared) is not dict:
            return None
        declared = declared.get(key)
    return declared


@cache
def _paths_under(known: frozenset[str], parent: str) -> list[str]:
    return [path for path in known if path.startswith(f"{parent}.")]
