"""Remembers each server's era, so that a legacy one is probed only once."""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from ..transports.destination import Destination

Greeting: TypeAlias = Literal["modern", "legacy", "http+sse"]

LIFETIME = 7 * 86_400.0
"""A server that gains the modern era keeps answering the handshake, so only age makes us look again."""
_MOST = 1000


class _Records(msgspec.Struct):
    format: Literal[1]
    servers: dict[str, tuple[Greeting, float]]


class EraMemory:
    """The greeting for each server: in memory, and with a `path` across runs.

    The file holds digests, since URLs and commands can hold secrets.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._records = _Records(1, {})

    def get(self, destination: Destination) -> Greeting | None:
        """The greeting that last worked, unless that is too long ago."""
        greeting, since = self._load().get(_key(destination), (None, 0.0))
        return greeting if time.time() - since < LIFETIME else None

    def set(self, destination: Destination, greeting: Greeting | None, lifetime: float = LIFETIME) -> None:
        """Note the greeting that has worked, for `lifetime` seconds, or with `None` forget it."""
        if not (key := _key(destination)) or greeting == self.get(destination):
            return
        servers = self._records.servers
        servers.pop(key, None)
        if greeting:
            servers[key] = greeting, time.time() - (LIFETIME - lifetime)  # A record holds only its age.
        if len(servers) > _MOST:
            del servers[next(iter(servers))]
        if self._path:
            with suppress(OSError):  # Without the file, the next run probes again.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                draft = self._path.with_name(f"{self._path.name}.{os.getpid()}")
                draft.write_bytes(msgspec.json.encode(self._records))
                draft.replace(self._path)

    def _load(self) -> dict[str, tuple[Greeting, float]]:
        if self._path:
            with suppress(OSError, ValueError):
                self._records = msgspec.json.decode(self._path.read_text("utf-8-sig"), type=_Records)
        return self._records.servers


def _key(destination: Destination) -> str:
    if destination.is_url:
        # The whole URL, as a gateway puts servers of both eras on one origin.
        place = destination.target
    elif destination.is_command:
        command, folder = [*map(os.fspath, destination.target)], os.path.abspath(destination.cwd or "")
        place = [command, folder, sorted(destination.env.items())]
    else:
        return ""
    return sha256(ascii(place).encode()).hexdigest()


THIS_PROCESS = EraMemory()
