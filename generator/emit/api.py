"""The values for the API's templates: Python names, annotations and docstring lines."""

import keyword
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from ...runtime.protocol import errors
from ..ingest import shapes
from ..ingest.prose import Side
from ..ingest.shapes import META, Const, Definitions, ListOf, MapOf, Record, Ref, Scalar, Shape, Union, records
from ..model.api import Api, ApiField, Message
from .typed_client.naming import words

_IN_ANNOTATIONS = ("bool", "dict", "float", "int", "list", "object", "property", "str")
"""A method with one of these names would hide the builtin from the rest of its class."""


@dataclass(frozen=True)
class Parameter:
    """One field, as an option or a parameter."""

    name: str
    key: str
    """Its stable name on the wire."""
    annotation: str
    required: bool
    doc: str
    is_positional: bool = False
    """Whether it can be given by position, though it is optional."""
    is_nullable: bool = False
    """Whether `None` is sent as null. Then it is `UNSET` that leaves the field out."""


@dataclass(frozen=True)
class Option:
    """An option that says how a server or client works, and so comes from no schema."""

    name: str
    annotation: str
    default: str
    doc: str


@dataclass(frozen=True)
class Operation:
    """One method of the protocol, as a method of a class."""

    name: str
    method: str
    kind: str
    is_managed: bool
    """Whether the runtime sends and serves it by itself."""
    may_ask: bool
    """Whether its result may be a request for input."""
    parameters: list[Parameter]
    params_type: str
    result_type: str | None
    is_void: bool
    """Whether its result has no field of its own."""
    is_paged: bool
    item_type: str | None
    """Where each page holds one list, the type of its items."""
    announces_change: bool
    summary: str
    availability: str
    """Which extension and revisions have it, and the capability that it needs."""

    @property
    def details(self) -> str:
        """The second paragraph of its docstring."""
        is_named = f"`{self.method}`" in self.summary
        return self.availability if is_named else f"This is `{self.method}`. {self.availability}"


class ApiNames:
    """Spells the API in Python. A name from the schema that is taken gets an underscore."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def options(self, subject: str, taken: Collection[str] = ()) -> list[Parameter]:
        """The options of `client`, `server`, `description`, `tool`, `resource` or `prompt`."""
        return self._parameters(self._api.options(subject), self._api.shared.definitions, "types", taken)

    def operations(self, sender: Side, taken: Collection[str] = (), options: Collection[str] = ()) -> list[Operation]:
        """What one side can send. `taken` names other members of the class, and `options` other parameters."""
        names, found = set(taken), []
        # What is oldest is named first, so that nothing which is added later can take its name.
        for message in sorted(self._api.messages(sender), key=self._api.seniority):
            stem = message.method.definition.removesuffix("Request").removesuffix("Notification")
            names.add(name := free_name(stem, {*names, *_IN_ANNOTATIONS, *self.modules()}))
            found.append(self._operation(name, message, options))
        return sorted(found, key=lambda each: each.method)

    def modules(self) -> list[str]:
        """The packages of the extensions whose types the signatures name."""
        messages = [*self._api.messages("client"), *self._api.messages("server")]
        return sorted(
            {
                each.protocol.package
                for each in messages
                if each.is_extension and each.method.name not in self._api.prose.managed
            }
        )

    def errors(self) -> dict[str, Any]:
        """The classes that the runtime has, and a docstring for each that must be made."""
        own = sorted(name for name, cls in vars(errors).items() if isinstance(cls, type) and issubclass(cls, Exception))
        made = {
            name: f"Error {list(codes.values())[-1]}. {self._api.history.span(list(codes))}; others get -32603."
            for name, codes in self._api.errors().items()
            if name not in own
        }
        return {"own": own, "made": made, "coded": list(self._api.errors())}

    def _operation(self, name: str, message: Message, options: Collection[str]) -> Operation:
        method, sentences = message.method, self._api.prose.sentences
        module = message.protocol.package if message.is_extension else "types"
        since = self._api.history.span(message.revisions) if message.revisions else "In no revision"
        source = f"From the {message.protocol.name} extension. " if message.is_extension else ""
        gate = f" It needs the capability `{message.capability}`." if message.capability else ""
        parameters = self._parameters(message.fields, message.definitions, module, options)
        return Operation(
            name=name,
            method=method.name,
            kind=method.kind,
            is_managed=method.name in self._api.prose.managed,
            may_ask="InputRequiredResult" in method.results,
            parameters=[
                replace(parameter, is_nullable=_takes_null(each.field, message))
                for each, parameter in zip(message.fields, parameters, strict=True)
            ],
            params_type=_class(method.params, message.definitions, module),
            result_type=_class(method.results[0], message.definitions, module) if method.results else None,
            is_void=message.is_void,
            is_paged=message.is_paged,
            item_type=_item(message.items[1], message.definitions, module) if message.items else None,
            announces_change=message.announces_change,
            summary=sentences.get(method.definition, f"Sends `{method.name}`."),
            availability=f"{source}{since}.{gate}",
        )

    def _parameters(
        self, fields: list[ApiField], definitions: Definitions, module: str, taken: Collection[str]
    ) -> list[Parameter]:
        api, found = self._api, []
        names: dict[str, str] = {}
        for key in shapes.plain_keys_first([each.key for each in fields]):
            names[key] = free_name(key, {"self", "or_null", module, *taken, *names.values()})
        for each in fields:
            place = f"{each.owner}.{each.key}"
            is_free_form = each.key == META or place in api.history.alignment.user_data
            annotation = "Json" if is_free_form else _annotation(each.field.shape, definitions, module)
            doc = api.prose.sentences.get(place) or api.prose.sentences.get(f"*.{each.key}")
            having = [name for name in api.history.revisions if name in api.shared.holders.get(place, ())]
            if having and set(having) != api.shared.holders[each.owner] and module == "types":
                doc = f"{doc or f'The `{each.key}` of `{each.owner}`.'} {api.history.span(having)}."
            doc = doc or f"The `{each.key}` of `{each.owner}`."
            found.append(Parameter(names[each.key], each.key, annotation, each.field.required, doc))
        return found


def free_name(text: str, taken: Collection[str]) -> str:
    """A Python name in snake case that is not taken."""
    name = "_".join(words(text)).lower()
    name = name if name.isidentifier() else f"field_{name}"
    while name in taken or keyword.iskeyword(name) or name in ("types", "errors", "l"):
        name += "_"
    return name


def _takes_null(field: shapes.Field, message: Message) -> bool:
    """An optional field of the core does not: programs pass `None` for it, and older revisions have no null there."""
    allowed = shapes.arms(field.shape, message.definitions)
    if field.required:
        return shapes.NULL in allowed or shapes.ANY in allowed
    return message.is_extension and shapes.NULL in allowed


def _class(name: str, definitions: Definitions, module: str) -> str:
    """What a named value is read as: its class or alias, or a dict where it names no fields."""
    return f"{module}.{name}" if name in definitions and records(Ref(name), definitions) else "Json"


def _item(name: str, definitions: Definitions, module: str) -> str:
    """The type of a list's items, given the name of a definition or of a builtin."""
    return f"{module}.{name}" if name in definitions else name


def _annotation(shape: Shape, definitions: Definitions, module: str, within: tuple[str, ...] = ()) -> str:
    """What a user may give for a shape. A dict will do wherever an object goes."""
    return " | ".join(dict.fromkeys(_arms(shape, definitions, module, within)))


def _arms(shape: Shape, definitions: Definitions, module: str, within: tuple[str, ...]) -> list[str]:
    match shape:
        case Scalar(kind):
            return [{"any": "Any", "never": "None"}.get(kind, kind)]
        case Const(value):
            return ["float" if isinstance(value, float) else f"Literal[{value!r}]"]
        case ListOf(item):
            return [f"Sequence[{_annotation(item, definitions, module, within)}]"]
        case MapOf(item):
            return [f"Mapping[str, {_annotation(item, definitions, module, within)}]"]
        case Union(parts) if all(isinstance(part, Const) and not isinstance(part.value, float) for part in parts):
            return [f"Literal[{', '.join(repr(part.value) for part in parts if isinstance(part, Const))}]"]
        case Union(parts):
            return [arm for part in parts for arm in _arms(part, definitions, module, within)]
        case Ref(name):
            definition = definitions[name]
            if isinstance(definition, Record):
                return [f"{module}.{name}", "Json"]
            return ["Any"] if name in within else _arms(definition, definitions, module, (*within, name))
