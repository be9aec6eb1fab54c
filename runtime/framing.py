"""Splits the bytes of a stdio stream into messages, one a line."""

from codecs import BOM_UTF8


class Lines:
    """Takes chunks however the pipe cut them, in linear time and bounded memory.

    Blank lines are skipped, and a byte order mark or carriage return is removed. A line past the limit is reported
    once, as `None`, as soon as that is known; the rest of it is discarded.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._discarding = False

    def feed(self, chunk: bytes) -> list[bytes | None]:
        """The lines that this chunk completes."""
        lines: list[bytes | None] = []
        start = 0
        # `find` runs at the speed of memchr, where `split` looks at each byte.
        while (end := chunk.find(b"\n", start)) >= 0:
            line, start = chunk[start:end], end + 1
            if self._discarding:
                self._discarding = False
                continue
            if self._parts:
                line = b"".join([*self._parts, line])
                self._parts, self._size = [], 0
            if line := line.removeprefix(BOM_UTF8).strip():
                lines.append(line if len(line) <= self._limit else None)
        if start < len(chunk) and not self._discarding:
            self._parts.append(chunk[start:])
            self._size += len(chunk) - start
            if self._size > self._limit + len(BOM_UTF8 + b"\r"):
                self._parts, self._size, self._discarding = [], 0, True
                lines.append(None)
        return lines

    def end(self) -> list[bytes | None]:
        """The last line, where the stream ended without a newline."""
        return self.feed(b"\n")
