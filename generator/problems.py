"""Faults in the user's input, and the one way that files are read so that theirs are reported alike."""

import tomllib
from pathlib import Path
from typing import Any

import click


class Problem(click.ClickException):
    """Printed without a traceback; the exit status is 1."""


def decode(data: bytes, origin: object) -> str:
    """Text as a clean file would give it, whatever its byte order mark and line ends."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise Problem(f"{origin}: not UTF-8 ({error.reason} at byte {error.start}); save it as UTF-8") from None


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise Problem(f"{path}: {error}") from None
