"""Puts a response's head and body into one packet."""

import asyncio

GATHERED = 64 * 1024
"""Bytes. More than this is written at once, so that a slow reader pauses the writer."""

_PASSED_ON = (
    *("get_extra_info", "get_protocol", "set_protocol", "is_closing", "abort", "is_reading", "pause_reading"),
    *("resume_reading", "get_write_buffer_size", "get_write_buffer_limits", "set_write_buffer_limits"),
)
"""The methods of a transport that have nothing to do with the order of writes."""


class GatheringTransport:
    """A transport that holds small writes until the loop has run all that is ready.

    The handlers of many connections then also run one after another, with no system call between them. `due` is
    shared by the transports of one server, and lists those that hold something.
    """

    def __init__(self, transport: asyncio.Transport, due: "list[GatheringTransport]") -> None:
        self.written = 0
        """How many bytes it has passed on."""
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._due = due
        self._held = b""
        for name in _PASSED_ON:  # With `__getattr__`, its own attributes would be slow to read.
            setattr(self, name, getattr(transport, name))

    def write(self, data: bytes) -> None:
        """Send the data, at the latest on the loop's next turn."""
        if not self._held:
            if not self._due:
                self._loop.call_soon(self._flush_all)
            self._due.append(self)
        self._held += data
        if len(self._held) > GATHERED:
            self._flush()

    def close(self) -> None:
        """Close once all is written."""
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self._transport.is_closing():
            self.written += len(held)
            self._transport.write(held)

    def _flush_all(self) -> None:
        due, self._due[:] = self._due[:], []
        for transport in due:
            transport._flush()
