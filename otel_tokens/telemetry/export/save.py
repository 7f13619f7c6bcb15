"""Spans as OTLP JSON lines."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.runtime.guard import warn_once
from otel_tokens.runtime.outputs import PRIVATE, SAVED_SPANS, checked_path

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

# The files from which `otel-tokens run` makes its bill. It is no setting, so that an app's own `save` leaves it be.
BILL_VARIABLE = "_OTEL_TOKENS_BILL"
SAVES_VARIABLE = "_OTEL_TOKENS_SAVES"  # Likewise for its --save, one file a line.
AFTER_CUT = '{"resourceSpans":[]}'  # Follows a line that a crash cut off, so that readers know to go on.
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def bill_files() -> list[str]:
    return [path for path in os.environ.get(BILL_VARIABLE, "").split(os.pathsep) if path]


def run_files() -> list[str]:
    """Return the files that every `otel-tokens run` around this process wants its spans in."""
    return [*bill_files(), *filter(None, os.environ.get(SAVES_VARIABLE, "").split("\n"))]


def append(path: str, data: bytes) -> None:
    """Append with one write, so that lines from several processes never mix and none waits in a buffer."""
    file = os.open(path, _APPEND, PRIVATE)  # Each time, since the app may close descriptors or move the file.
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)


def writable(path: str | os.PathLike[str], option: str) -> str:
    """Return the absolute path of a file that spans can be added to. The file is created."""
    try:
        append(absolute := checked_path(path, SAVED_SPANS, option), b"")
    except OSError as error:
        raise ConfigurationError(f"cannot write to {path}: {error.strerror}", option) from None
    return absolute


class SpanSaver:
    def __init__(self, paths: Sequence[str]) -> None:
        from otel_tokens.telemetry.export.otlp_json import line

        self._paths, self._line = list(dict.fromkeys(paths)), line
        self._unchecked = set(paths)

    def save(self, span: "ReadableSpan") -> None:
        line = self._line(span)
        for path in self._paths:
            try:
                if path in self._unchecked:
                    self._unchecked.discard(path)
                    _end_cut_line(path)
                append(path, line)
            except OSError as error:
                warn_once(f"spans could not be saved to {path}: {error.strerror}.")


def _end_cut_line(path: str) -> None:
    """Keep our first line from being glued to one that was cut off."""
    if os.path.isfile(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                append(path, f"\n{AFTER_CUT}\n".encode())
