"""Gives a whole process to serving HTTP: it is the one worker, or keeps several alive that share its port."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ....protocol.errors import BusyError
from ..process import STOP_SIGNALS, on_signals
from .loop import run
from .serving import HttpServer

log = logging.getLogger("mcpgen")

NOT_STARTED = 3
"""The exit status of a worker whose start-up failed."""


def run_workers(make: Callable[[], HttpServer], listener: socket.socket, count: int, grace: float) -> None:
    """Serve until a signal comes. A worker that takes much longer than `grace` seconds to stop is killed."""
    _allow_more_descriptors()
    # The collector need not walk the modules again, nor run for each handful of requests in flight.
    gc.freeze()
    gc.set_threshold(max(gc.get_threshold()[0], 10_000))
    if count == 1:
        run(_serve_alone(make()))
    else:
        _supervise(make, listener, count, grace)


async def _serve_alone(server: HttpServer) -> None:
    serving = asyncio.create_task(server.serve())
    signals: list[int] = []

    def stop(number: int) -> None:
        # A second Ctrl-C does not wait for the calls.
        if (signals and number == signal.SIGINT) or not server.has_started:
            serving.cancel()
        signals.append(number)
        server.stop()

    with on_signals(STOP_SIGNALS, stop), suppress(asyncio.CancelledError):
        await serving


async def _serve_among_others(server: HttpServer, should_stop: Callable[[], bool]) -> None:
    serving = asyncio.create_task(server.serve())
    while not (serving.done() or should_stop()):
        await asyncio.wait([serving], timeout=0.1)
    server.stop()
    await serving


def _supervise(make: Callable[[], HttpServer], listener: socket.socket, count: int, grace: float) -> None:
    """Keep `count` workers alive. They are forked, as a server need not be importable by name."""
    from multiprocessing import get_context
    from multiprocessing.connection import wait

    # Each worker inherits the handlers, and so has the signals that it gets in its own copy of this list.
    signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, frame: signals.append(number))
    supervisor = os.getpid()

    def work() -> None:
        server = make()
        try:
            run(_serve_among_others(server, lambda: bool(signals) or os.getppid() != supervisor))
        except Exception as error:
            if server.has_started:
                raise
            log.error("The worker could not start: %s", error, exc_info=not isinstance(error, BusyError))
            sys.exit(NOT_STARTED)

    def start() -> Any:
        process = get_context("fork").Process(target=work)
        process.start()
        return process

    first = [start() for _ in range(count)]
    processes = first.copy()
    try:
        while not signals:
            wait([process.sentinel for process in processes], 0.2)
            for index, process in enumerate(processes):
                if process.exitcode == NOT_STARTED and process in first:
                    sys.exit(1)
                if process.exitcode is not None and not signals:
                    log.warning("Worker %d ended with status %d; starting another", process.pid, process.exitcode)
                    time.sleep(1 if process.exitcode >= 0 else 0)
                    processes[index] = start()
    finally:
        listener.close()
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(grace + 15)
            process.kill()


def _allow_more_descriptors() -> None:
    """The usual soft limit of 1,024 is far below the limits on calls and streams."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
