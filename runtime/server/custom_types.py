"""Types that authors use and msgspec lacks: paths, and unions of several classes that have no tag."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike, fspath
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from ..tables import Json


class Either(type):
    """Stands for a union. To msgspec it is a custom class, of which any arm's value is an instance."""

    arms: tuple[Any, ...]

    def __instancecheck__(cls, value: object) -> bool:
        return True


def decodable(annotation: Any) -> Any:
    """An annotation in which each union that msgspec refuses is an `Either`. The fields of classes stay as they are."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[decodable(parts[0]), *parts[1:]]
    if origin in (Union, UnionType):
        try:
            msgspec.json.Decoder(annotation)
        except TypeError:
            return Either("Either", (), {"arms": tuple(map(decodable, parts))})
    return (
        origin[tuple(map(decodable, parts))]
        if parts and origin in (list, dict, tuple, Sequence, Mapping)
        else annotation
    )


def for_json(value: Any) -> Any:
    if hasattr(value, "__pydantic_serializer__"):
        return value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True)
    if isinstance(value, PathLike):
        return fspath(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def from_json(kind: Any, value: Any) -> Any:
    if not isinstance(kind, Either):
        return kind(msgspec.convert(value, str)) if issubclass(kind, PathLike) else value
    fits = []
    for arm in kind.arms:
        with suppress(msgspec.ValidationError):
            fits.append(msgspec.convert(value, arm, str_keys=True, dec_hook=from_json))
    if not fits:
        raise ValueError(f"Expected {' or '.join(getattr(arm, '__name__', str(arm)) for arm in kind.arms)}")
    if len(fits) == 1 or type(value) is not dict:
        return fits[0]
    # A class ignores the keys that it lacks, so the arm that keeps the most of them is the one that was meant.
    return min(
        fits, key=lambda fit: len(value.keys() - msgspec.to_builtins(fit, str_keys=True, enc_hook=for_json).keys())
    )


def schema_for(annotation: Any) -> Json:
    definitions: Json = {}

    def describe(*kinds: Any) -> list[Json]:
        schemas, found = msgspec.json.schema_components(kinds, schema_hook=custom)
        for name, definition in found.items():
            if definitions.setdefault(name, definition) != definition:
                raise TypeError(f"two different classes are named {name}")
        return list(schemas)

    def custom(kind: Any) -> Json:
        if isinstance(kind, Either):
            return {"anyOf": describe(*kind.arms)}
        if kind is object or issubclass(kind, PathLike):
            return {"title": "Any"} if kind is object else {"type": "string"}
        raise TypeError(f"{kind.__name__} is no dataclass, TypedDict, struct, model, enum or builtin type")

    [schema] = describe(annotation)
    return schema | {"$defs": definitions} if definitions else schema
