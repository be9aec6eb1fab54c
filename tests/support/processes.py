"""Programs that listen on a free loopback port for the length of a `with` block."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Listener:
    process: subprocess.Popen
    port: int
    url: str
    log: Path
    """All that it has printed."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def end(process, grace=5):
    """End a process that leads its own group, and whatever it left there."""
    if process.poll() is None:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, path="/mcp", *, port=None, env=None, cwd=None, timeout=60):
    """Start `command`, with `{port}` filled in there and in the added `env`, and wait until it accepts connections."""
    port = port or free_port()
    argv = [str(part).replace("{port}", str(port)) for part in command]
    added = {name: value.replace("{port}", str(port)) for name, value in (env or {}).items()}
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | added, cwd=cwd, process_group=0
        )
        try:
            deadline = time.monotonic() + timeout
            while not _accepts(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{' '.join(argv)} did not listen on {port}\n{Path(log.name).read_text()}")
                time.sleep(0.02)
            yield Listener(process, port, f"http://127.0.0.1:{port}{path}", Path(log.name))
        finally:
            end(process)
