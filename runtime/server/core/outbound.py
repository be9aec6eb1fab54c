"""Converts what a server sends to the client's revision, and tells the author what did not fit."""

import logging
from collections.abc import Container
from typing import Any

from msgspec import Raw, Struct

from ...override import override
from ...protocol import jsonrpc
from ...protocol.converters import Conversion, Place, spell, without_indexes, writer
from ...protocol.tables import Converter, Json, Part, Revision, Tables

log = logging.getLogger("mcpgen")

KINDS_LOGGED = 2000
LOG = "notifications/message"


class Converted(dict[str, Any]):
    """A result that has been through the converter of another method than its request's."""


class Page(dict[str, Any]):
    """A page of a list, which is converted and encoded once for each revision."""

    def __init__(self, result: Json) -> None:
        super().__init__(result)
        self.encoded: dict[Revision, Raw] = {}


class _Logging(Conversion, gc=False):
    """A conversion for one method, which logs each kind of loss once. It keeps nothing of the value."""

    method: str
    logged: set[tuple[str, str, Place]]

    @override
    def lose(self, place: Place, kind: str, reason: str) -> None:
        logged, revision, method = self.logged, self.revision, self.method
        if (revision, method, place) in logged or len(logged) >= KINDS_LOGGED:
            return
        path = without_indexes(spell(place))
        if (revision, method, path) not in logged:
            logged.add((revision, method, path))
            log.warning("%s %s is %s for %s: %s", method, path, kind, revision, reason)
        if "[" not in path:
            logged.add((revision, method, place))  # So the next one need not be spelled out.


class _Notification(Struct, frozen=True):
    """How one notification is sent in one revision."""

    capability: str | None
    write: Converter
    conversion: Conversion


class Outbound:
    """Logs each kind of loss once."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._logged: set[tuple[str, str, Place]] = set()
        self._notifications: dict[tuple[Revision, str], _Notification] = {}
        """Those of the protocol. The names of others are the author's, and may be countless."""

    def convert(self, revision: Revision, method: str, part: Part, value: Json, about: Json | None = None) -> Json:
        """Params or a result in a revision's form. Raises `ConversionError` if it has none."""
        converted: Json = writer(revision, method, part)(value, part, self.conversion(revision, method, about))
        return converted

    def conversion(self, revision: Revision, method: str, about: Json | None = None) -> Conversion:
        """What a writer is handed, to note its losses in."""
        return _Logging(revision.name, None, about, method, self._logged)

    def notification(
        self, revision: Revision, method: str, params: Json, offered: Container[str] | None = None
    ) -> bytes | None:
        """An encoded notification, unless the revision lacks it or its capability is not among those `offered`."""
        kind = self._notifications.get((revision, method)) or self._prepare(revision, method)
        if kind is None or (kind.capability and offered is not None and kind.capability not in offered):
            return None
        return jsonrpc.notification(method, kind.write(params, "params", kind.conversion))

    def _prepare(self, revision: Revision, method: str) -> _Notification | None:
        entry = revision.method("server", method)
        if entry is None and method in self._tables.methods["server"]:
            return None
        capability = entry.capability if entry else None
        kind = _Notification(capability, writer(revision, method, "params"), self.conversion(revision, method))
        if entry:
            self._notifications[revision, method] = kind
        return kind
