"""The server: handlers written once, served to clients of every revision."""

from .catalog import Cache, Deprecated
from .connection import Connection
from .context import Context
from .exchange import ANONYMOUS, Caller
from .forms import Answer
from .server import Server
from .signatures import header

__all__ = ["ANONYMOUS", "Answer", "Cache", "Caller", "Connection", "Context", "Deprecated", "Server", "header"]
