"""Checks recorded messages, each against the revision that was in use."""

from collections.abc import Iterable
from typing import Any

from ...generated import BUILT, META, load
from ...runtime.messages import Pairs
from ..problems import Problem
from .fit import Inspector
from .report import Finding


def check_transcript(values: Iterable[tuple[int, Any]], inspector: Inspector, given: str | None) -> None:
    known = inspector.history.revisions
    # Pairing looks only at names that every revision has, so any revision will do.
    pairs = Pairs(load(BUILT[0]))
    current = agreed = given
    asked: dict[str, str | None] = {}
    for line, value in values:
        if isinstance(value, ValueError) or type(value) is list:
            name = current or "unknown"
            if isinstance(value, ValueError):
                advice = "Write only messages to the transport; logs belong on standard error."
                inspector.report.add(Finding("error", name, "messages", "", "", str(value), advice, line=line))
                continue
            inspector.report.ran(name, "batches")
            if current and "batching" not in inspector.history.features(current):
                advice = "Send each message by itself."
                inspector.report.add(Finding("error", name, "batches", "", "", "it has no batches", advice, line=line))
        for message in value if type(value) is list else [value]:
            method, about = pairs.note(message)
            named = _dig(message, "params", "_meta", META.get("version", ""))
            if _dig(message, "method") == "initialize":
                named = _dig(message, "params", "protocolVersion")
            elif method == "initialize" and "result" in message:
                named = agreed = given or _dig(message, "result", "protocolVersion")
            key = repr(_dig(message, "id"))
            revision = given or named or (asked.pop(key, None) if method else None) or agreed or current
            if not isinstance(revision, str):
                raise Problem(f"line {line}: no handshake or `_meta` says which revision is in use; give --revision")
            if _dig(message, "method") and key != "None":
                asked[key] = revision
            # A peer may offer a revision that we do not know; what counts is the one that is agreed.
            if revision in known:
                current = revision
                inspector.inspect(revision, message, method, about if method == "tools/call" else None, line)
            elif revision == agreed:
                raise Problem(f"line {line}: revision {revision!r} is unknown; add it with `mcpgen spec add`")


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value
