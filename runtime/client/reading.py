"""Reads what a server sent as typed values, forgiving the slips that leave no doubt."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ...generated import types
from ..tables import Json
from .call import log
from .errors import InvalidResponseError

T = TypeVar("T")

LISTS: dict[str, tuple[str, type]] = {
    "tools/list": ("tools", types.Tool),
    "prompts/list": ("prompts", types.Prompt),
    "resources/list": ("resources", types.Resource),
    "resources/templates/list": ("resourceTemplates", types.ResourceTemplate),
}

_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def typed(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        value = _without_nulls(value, _describe(kind))
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidResponseError(
            f"The server sent an invalid {getattr(kind, '__name__', 'value')}: {error}"
        ) from None


def readable(method: str, page: Json) -> Iterator[tuple[Any, Any]]:
    """The items of a page that can be read, plain and typed. One odd item must not hide the others."""
    key, kind = LISTS[method]
    if not isinstance(page.get(key), list):
        raise InvalidResponseError(f"The server answered {method} without a list of {key}")
    for item in page[key]:
        try:
            yield item, typed(item, kind)
        except InvalidResponseError as error:
            log.warning("Left out %r. %s", item.get("name") if isinstance(item, dict) else item, error)


def tidied(value: Any, kind: Any) -> Any:
    """The plain value, less any null that stands for an absent field."""
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return _without_nulls(value, _describe(kind))
    return value


def _without_nulls(value: Any, kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.UnionType):
        for arm in kind.types:
            value = _without_nulls(value, arm)
    elif isinstance(kind, inspect.ListType) and isinstance(value, list):
        return [_without_nulls(item, kind.item_type) for item in value]
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        value = dict(value)
        for field in kind.fields:
            if (member := value.get(field.encode_name)) is not None:
                value[field.encode_name] = _without_nulls(member, field.type)
            elif not (isinstance(field.type, inspect.AnyType) or getattr(field.type, "includes_none", False)):
                value.pop(field.encode_name, None)
    return value
