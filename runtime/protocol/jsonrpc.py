"""JSON-RPC messages: from bytes to their kinds, and back."""

import gc
import re
import sys
from codecs import BOM_UTF8
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from .errors import InvalidRequestError, McpError, ParseError
from .framing import EDGE
from .limits import Limits
from .tables import Json

Id: TypeAlias = str | int | float
ID_TYPES = (int, str, float)

_PER_VALUE = 64
"""About how many bytes a decoded value takes, beside its text."""
_OPENERS = (b",", b"[", b"{")


class Request(Struct, gc=False):
    """A message that is to be answered."""

    id: Id
    method: str
    params: Json
    """Empty where it was absent or null."""
    weight: int = 0
    """About how many bytes of memory it takes while it is served."""


class Notification(Struct, gc=False):
    """A message that gets no answer."""

    method: str
    params: Json
    weight: int = 0


class Response(Struct, gc=False):
    """Exactly one of `result` and `error` is set. Only an error may lack an id."""

    id: Id | None
    result: Json | None
    error: Json | None


class Result(Struct, gc=False, tag_field="jsonrpc", tag="2.0"):
    """A response with a result, as it is encoded. A struct is quicker to make and to write than a dict."""

    id: Id
    result: Any


class Invalid(Struct):
    """What is no message, with its id where one could be read."""

    id: Id | None
    error: McpError
    is_response: bool = False
    """Whether it was meant as a response: then the request with this id has failed, and nothing is sent back."""


Message: TypeAlias = Request | Notification | Response | Invalid

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode


def parse(data: bytes | bytearray, limits: Limits, room: int | None = None) -> Message | list[Message]:
    """Read one message or a batch. Whatever is wrong comes back as `Invalid`; this never raises.

    A message that would take more than `room` bytes of memory is not decoded.
    """
    size = len(data)
    if size > limits.message_size:
        return unread(data, too_large(limits).error)
    if room is not None and size * _PER_VALUE > room and _outweighs(data, room):
        return unread(
            data, InvalidRequestError(f"The message has too many values for the limit of {room} bytes of memory")
        )
    try:
        value = decode(data.removeprefix(BOM_UTF8) if size and data[0] == 0xEF else data)
        values = count_values(value, limits.nesting) if size > 2 * limits.nesting else 0
    except MemoryError:
        return unread(data, InvalidRequestError("The message is too large for the memory that is left"))
    except RecursionError:
        return unread(data, _too_deep(limits))
    except (msgspec.DecodeError, ValueError) as error:
        return _undecodable(data, str(error))
    if values is None:
        message = classify(value)
        return Invalid(getattr(message, "id", None), _too_deep(limits), isinstance(message, Response))
    weight = 2 * size + _PER_VALUE * values  # Its text is kept once more, to know a retry by.
    return _batch(value, weight, limits.batch_length) if type(value) is list else classify(value, weight)


def _batch(values: list[Any], weight: int, longest: int) -> Invalid | list[Message]:
    if not 0 < len(values) <= longest:
        return Invalid(None, InvalidRequestError(f"A batch holds 1 to {longest} messages, not {len(values)}"))
    return [classify(value, weight // len(values)) for value in values]


def classify(value: Any, weight: int = 0) -> Message:
    """The kind of a decoded message."""
    if type(value) is not dict:
        return Invalid(None, InvalidRequestError("A message must be a JSON object"))
    id, method = value.get("id"), value.get("method")
    if type(id) not in ID_TYPES:
        id = None
    is_response = method is None and ("result" in value or "error" in value)
    if value.get("jsonrpc") != "2.0":
        problem = 'A message must have "jsonrpc": "2.0"'
    elif type(method) is str:
        params = value.get("params")
        if params is None:
            params = {}
        if type(params) is not dict:
            problem = "params must be an object"
        elif id is not None:
            return Request(id, method, params, weight)
        elif "id" not in value:
            return Notification(method, params, weight)
        else:
            problem = "The id of a request must be a string or a number"
    elif is_response:
        result, error = value.get("result"), value.get("error")
        if type(error) is dict and result is None:
            return Response(id, None, error)
        if type(result) is dict and error is None and id is not None:
            return Response(id, result, None)
        problem = "A response must have an id and either a result object or an error object"
    else:
        problem = "A message must have a method name, a result or an error"
    return Invalid(id, InvalidRequestError(problem), is_response)


def request(id: Id, method: str, params: Json | None = None) -> bytes:
    """An encoded request."""
    message: Json = {"jsonrpc": "2.0", "id": id, "method": method}
    if params:
        message["params"] = params
    return encode(message)


def notification(method: str, params: Json | None = None) -> bytes:
    """An encoded notification."""
    message: Json = {"jsonrpc": "2.0", "method": method}
    if params:
        message["params"] = params
    return encode(message)


def result(id: Id, value: Any) -> bytes:
    """An encoded response with a result."""
    return encode(Result(id, value))


def error(id: Id | None, value: Json, null_id: bool = False) -> bytes:
    """An error response. An id that is not known is left out, or is null in the revisions that require one."""
    if id is None and not null_id:
        return encode({"jsonrpc": "2.0", "error": value})
    return encode({"jsonrpc": "2.0", "id": id, "error": value})


def too_large(limits: Limits) -> Invalid:
    """What stands for a message past the size limit."""
    return Invalid(None, InvalidRequestError(f"The message is larger than the limit of {limits.message_size} bytes"))


def unread(data: bytes | bytearray, error: McpError) -> Invalid:
    """Refuse a message that cannot be decoded, under its id if that stands at either end, so that no one waits on."""
    head, tail = bytes(data[:EDGE]), bytes(data[-EDGE:])
    scalar = rb'(?:-?\d{1,30}|"[^"\\]*")'
    member = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
    found = re.match(rb'\s*\{(?:%b,)*\s*"id"\s*:\s*(%b)\s*,' % (member, scalar), head)
    found = found or re.search(rb',\s*"id"\s*:\s*(%b)\s*(?:,%b)*\}\s*$' % (scalar, member), tail)
    try:
        return Invalid(decode(found[1]) if found else None, error, bool(found) and b'"method"' not in head + tail)
    except ValueError:
        return Invalid(None, error)


def _undecodable(data: bytes | bytearray, reason: str) -> Invalid:
    """Refuse what other libraries write and ours does not read, under its id, as its sender waits for an answer.

    That is NaN, a number out of range, half of a surrogate pair, a raw control character or another encoding.
    """
    import json

    try:
        value = json.loads(data.decode("utf-8-sig", "replace"), strict=False, parse_int=_short_integer)
    except (ValueError, RecursionError, MemoryError):
        return Invalid(None, ParseError(f"Parse error: {reason}"))
    if not _is_encodable(value):
        reason = "A string holds half of a surrogate pair, as when an emoji is cut in two"
    message = classify(value)
    id = getattr(message, "id", None)
    is_exact = type(id) is int or (type(id) is str and "\ufffd" not in id and _is_encodable(id))
    is_response = isinstance(message, Response) or getattr(message, "is_response", False)
    return Invalid(id if is_exact else None, ParseError(f"Parse error: {reason}"), is_response)


def _short_integer(digits: str) -> int | None:
    return int(digits) if len(digits) < 100 else None


def _is_encodable(value: Any) -> bool:
    try:
        encode(value)
    except UnicodeEncodeError:
        return False
    except RecursionError:
        pass
    return True


def _too_deep(limits: Limits) -> McpError:
    return InvalidRequestError(f"The message is nested deeper than the limit of {limits.nesting} levels")


def count_values(value: Any, depth: int) -> int | None:
    """How many values a JSON value holds, or `None` if it is nested deeper than `depth`."""
    level, count = [value], 0
    for _ in range(depth):
        # The referents of lists and dicts are their members, so this steps down one level at the speed of C.
        if not (level := gc.get_referents(*level)):
            return count
        count += len(level)
    return None if any(type(member) in (dict, list) for member in level) else count


def weigh(value: Any) -> int:
    """About how many bytes of memory a JSON value takes."""
    return len(encode(value)) + _PER_VALUE * (count_values(value, sys.maxsize) or 0)


def _outweighs(data: bytes | bytearray, room: int) -> bool:
    """Whether a JSON text, once decoded, would take more than `room` bytes. Each value follows a comma or a bracket."""
    most = (room - 2 * len(data)) // _PER_VALUE
    if sum(map(data.count, _OPENERS)) <= most:
        return False
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', max(most, 0))
    outside_strings = b"".join([*pieces[:-1:2], pieces[-1]])
    return sum(map(outside_strings.count, _OPENERS)) > most
