"""Who is at the other end: the caller that a token stands for, the session, and the connection."""

import asyncio
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from ...protocol.jsonrpc import encode
from ...protocol.tables import Json, Revision
from .budget import Claimant

ANONYMOUS = "anonymous"
"""The owner of a record whose caller has neither a token nor a session. Its id is its only protection."""

_CREDENTIALS = (b"authorization", b"cookie", b"proxy-authorization")


def secret() -> str:
    """An id that cannot be guessed."""
    return os.urandom(16).hex()


class Caller(Struct, frozen=True, kw_only=True):
    """Whom a verified bearer token stands for.

    Args:
        issuer: The authorization server that issued the token.
        subject: The user or program, as that server names it.
        scopes: What the token allows; a text with spaces between them will do.
        claims: All that the token says.
        expires: When it runs out, in seconds since the epoch.
    """

    issuer: str
    subject: str
    scopes: frozenset[str] = frozenset()
    claims: Json = {}
    expires: float | None = None

    if TYPE_CHECKING:  # It takes more kinds of `scopes` than it holds.

        def __init__(
            self,
            *,
            issuer: str,
            subject: str,
            scopes: str | Iterable[str] = ...,
            claims: Json = ...,
            expires: float | None = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        if not (self.issuer and self.subject):
            raise ValueError("a caller needs an issuer and a subject, or callers could not be told apart")
        scopes: Any = self.scopes
        force_setattr(self, "scopes", frozenset(scopes.split() if isinstance(scopes, str) else scopes))


class Session(Struct, gc=False):
    """What a handshake agreed on."""

    id: str
    revision: Revision
    record: Json
    stored: bool
    """Whether it is in the store, and not bound to one connection."""


class Peer(Struct, gc=False):
    """The sender of a message."""

    scope: str | None
    """The connection or session in which its request ids have meaning."""
    session: Session | None = None
    caller: Caller | None = None
    headers: dict[bytes, bytes] | None = None
    """Those of the HTTP request."""
    version: str | None = None
    """What the version header says."""
    routed: bool = False
    """Whether it came by Streamable HTTP, where headers mirror the body."""
    host: asyncio.Task[Any] | None = None
    """A task that will run the call itself if it is a plain one, which saves making another."""
    address: str | None = None
    """Where it came from, if that was the network."""

    def claimant(self, method: str = "", name: str = "") -> Claimant:
        """Whose share of the limits it uses. Those who have only an address are told apart by what they call."""
        if self.address is None:
            return None
        if self.caller:
            return self.caller.issuer, self.caller.subject
        return self.scope or (self.address, method, name)

    def weight(self) -> int:
        """About how many bytes its headers take."""
        # `join` reads a list twice as fast as it reads a view.
        return len(b"".join([*self.headers.values()])) + 100 * len(self.headers) if self.headers else 0


def without_credentials(headers: dict[bytes, bytes], caller: Caller | None) -> tuple[dict[str, str], Caller | None]:
    """The headers and the caller of a request, as the store may see them.

    A proxy may have copied the token to another header, and an author's own verifier to a claim.
    """
    token = headers.get(b"authorization", b"").strip().rpartition(b" ")[2]

    def has_token(text: bytes) -> bool:
        # A short token, as in development, may be part of any word.
        return bool(token and token in text and re.search(rb"(?<![\w/@.-])%b(?![\w/@.-])" % re.escape(token), text))

    kept = {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in headers.items()
        if name not in _CREDENTIALS and (name.startswith(b"mcp-") or not has_token(value))
    }
    if caller:
        claims = {name: value for name, value in caller.claims.items() if not has_token(encode(value))}
        caller = replace(caller, claims=claims)
    return kept, caller


def owner_of(caller: Caller | None, session: Session | None = None) -> str:
    """Whom a record belongs to: the token's issuer and subject, else the session, else `ANONYMOUS`."""
    if caller:
        return f"caller:{encode((caller.issuer, caller.subject)).decode()}"
    return f"session:{session.id}" if session else ANONYMOUS
