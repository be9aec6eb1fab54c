"""Finds the answer in a line that is no sound message, so that its request does not wait for ever."""

import json

from .. import jsonrpc
from ..errors import McpError
from ..jsonrpc import Id, Response
from ..limits import Limits
from .errors import InvalidResponseError


def answer_within(data: bytes, fault: McpError, limits: Limits) -> tuple[Id | None, Response | McpError] | None:
    """The id that a line answers, and the answer or why it cannot be read."""
    if (start := data.find(b'{"')) > 0 and isinstance(rest := jsonrpc.parse(data[start:], limits), Response):
        return rest.id, rest  # The server printed something, with no newline after it.
    error = InvalidResponseError(f"Bad answer from the server. {fault}")
    try:
        # This reader takes what ours refuses: NaN, half a surrogate pair, bytes that are not UTF-8.
        message = jsonrpc.classify(json.loads(data.decode(errors="replace")))
    except RecursionError:
        return (None, error) if b'"result"' in data else None
    except ValueError:
        return None
    return (message.id, error) if isinstance(message, Response) else None
