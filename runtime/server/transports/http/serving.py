"""Serves the application with uvicorn on the running loop, and stops without losing a request."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ....protocol.errors import BusyError
from ...state.background import Background
from ...worker import Worker
from ...workers import Workers
from ..process import current_handlers, set_handlers
from . import connections
from .app import App
from .loop import SpareDelay

BACKLOG = 2048
LINGER = 0.5
"""For how many seconds after the port has closed a request may still arrive on an open connection."""
LAST_WRITES = 5.0
"""How long after the grace period clients may go on reading."""
_TICK = 0.1
_UNSENT = 128 * 1024
"""The bytes that may wait in the kernel for a client. Its usual megabytes would hide that a slow one still reads."""


def listen(host: str, port: int) -> socket.socket:
    """Open a port. Raises `BusyError` if that fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise BusyError(f"cannot listen on {host} port {port}: {error.strerror or error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT)
    listener.setblocking(False)
    return listener


class HttpServer:
    """One worker's service on a port, which it closes at the end. It handles no signals.

    At a stop it first serves on for `drain_delay` seconds. `is_shared` says that other workers have the same port.
    """

    def __init__(
        self, app: App, workers: Workers, listener: socket.socket, drain_delay: float, is_shared: bool
    ) -> None:
        self.has_started = False
        self._app = app
        self._drain_delay = drain_delay
        self._is_shared = is_shared
        self._workers = workers
        self._listener = listener
        self._stop = asyncio.Event()
        self._connections = connections.HttpConnections(app.__call__, HttpToolsProtocol)
        config = uvicorn.Config(
            self._connections.serve,
            http=cast(Any, self._connections.connect),
            interface="asgi3",
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            workers=1,
            timeout_keep_alive=SpareDelay(connections.IDLE),
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = uvicorn.Server(config)
        self._serving: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        """Serve until `stop` is called or this is cancelled, and then drain. Cancelling cuts the draining short."""
        self._background = Background(asyncio.get_running_loop())
        # Alone, it answers probes while it starts. Among others, it leaves the requests to them until it has.
        if not self._is_shared:
            self._start_uvicorn()
        try:
            async with self._workers.running() as worker:
                try:
                    await self._serve(worker)
                finally:
                    await self._stop_uvicorn()
        finally:
            await self._stop_uvicorn()

    def stop(self) -> None:
        """Have `serve` drain and return."""
        self._stop.set()

    async def _serve(self, worker: Worker) -> None:
        serving = self._serving or self._start_uvicorn()
        while not self._uvicorn.started:
            if serving.done():
                return serving.result()
            await asyncio.sleep(0)
        self.has_started = True
        chores = [self._background.spawn(chore()) for chore in (self._keep_accepting, self._keep_sweeping)]
        try:
            try:
                await self._stop.wait()
            finally:
                self._app.is_leaving = True
                await asyncio.sleep(self._drain_delay)
                await self._drain(worker)
        finally:
            for chore in chores:
                chore.cancel()

    def _start_uvicorn(self) -> asyncio.Task[None]:
        # uvicorn takes the signals in its first step, to stop in an order of its own. Callbacks run in turn, so these
        # two give them back before anything else can run.
        loop, handlers = asyncio.get_running_loop(), dict[int, Any]()
        loop.call_soon(lambda: handlers.update(current_handlers()))
        self._serving = asyncio.Task(self._uvicorn.serve([self._listener]))
        loop.call_soon(set_handlers, handlers)
        return self._serving

    async def _stop_uvicorn(self) -> None:
        serving, self._serving = self._serving, None
        if serving is None:
            return
        self._close_port()
        for connection in list(self._connections.open):
            connection.abort()
        handlers = current_handlers()  # It ends by setting those that it found at its start.
        self._uvicorn.should_exit = True
        try:
            await serving
        finally:
            set_handlers(handlers)

    def _close_port(self) -> None:
        for server in self._uvicorn.servers if self._uvicorn.started else ():
            server.close()

    async def _drain(self, worker: Worker) -> None:
        """Close the port first, and serve what is on its way: a balancer cannot send a POST again.

        uvicorn's own lame duck closes the port last, and so drops the connections that it has only just taken.
        """
        self._accept_waiting()
        self._close_port()
        self._connections.is_closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER):
                await asyncio.sleep(_TICK / 2)
                while self._connections.open:
                    await asyncio.sleep(_TICK / 2)
        closing = self._background.spawn(self._close_when_idle())
        try:
            await worker.drain()
            await asyncio.wait([closing], timeout=worker.deadline() + LAST_WRITES - worker.loop.time())
        finally:
            closing.cancel()

    async def _close_when_idle(self) -> None:
        while self._connections.open:
            for connection in list(self._connections.open):
                if connection.is_idle:
                    connection.close()
            await asyncio.sleep(_TICK / 2)

    def _accept_waiting(self) -> None:
        """libuv accepts one connection on each turn of the loop, so under load new clients would wait for seconds."""
        if self._connections.arguments is None:
            return
        loop, protocol = asyncio.get_running_loop(), partial(self._connections.connect, **self._connections.arguments)
        with suppress(OSError):
            for _ in range(BACKLOG):
                self._background.spawn(loop.connect_accepted_socket(protocol, self._listener.accept()[0]))

    async def _keep_accepting(self) -> None:
        while not self._connections.is_closing:
            self._accept_waiting()
            await asyncio.sleep(_TICK)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(connections.SWEEP)
            for connection in list(self._connections.open):
                connection.sweep()
