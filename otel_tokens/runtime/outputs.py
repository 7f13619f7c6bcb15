"""Files that we write for the user. They are private to their owner, and never replace a file of another kind."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from otel_tokens.runtime.errors import ConfigurationError

PRIVATE = 0o600
_OPENING_BYTES = 2**16


class FileKind(NamedTuple):
    name: str
    opening: bytes  # A regular expression for how such a file begins.


SAVED_SPANS = FileKind("saved spans", rb'\{\s*"resourceSpans"')
REPORT_PAGE = FileKind("a page from otel-tokens", rb"<!doctype html>.*otel-tokens</title>")
REPORT_CSV = FileKind("a table from otel-tokens", rb'[^\n]*\bcalls"?[,;]"?estimated_calls"?[,;]"?unpriced_calls\b')


def checked_path(path: str | os.PathLike[str], kind: FileKind, option: str) -> str:
    """Return the absolute path, which outlasts a change of directory. Raise if it cannot take a file of this kind."""
    try:
        absolute = os.path.abspath(os.path.expanduser(path))
        if os.path.isfile(absolute):
            with open(absolute, "r+b") as file:
                opening = file.read(_OPENING_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
            if opening and not re.match(kind.opening, opening, re.DOTALL):
                raise ConfigurationError(f"{path} exists and does not hold {kind.name}; name another file", option)
        elif os.path.isdir(absolute):
            raise ConfigurationError(f"cannot write to {path}: it is a folder", option)
        elif not os.access(absolute, os.F_OK):
            os.stat(folder := os.path.dirname(absolute))
            if not os.access(folder, os.W_OK):
                raise ConfigurationError(f"cannot write to {path}: Permission denied", option)
    except OSError as error:
        raise ConfigurationError(f"cannot write to {path}: {error.strerror}", option) from None
    except ConfigurationError:
        raise
    except (TypeError, ValueError):
        raise ConfigurationError("expected the path of a file", option) from None
    return absolute


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield the file to write in place of `path`. An earlier result stays until the block ends without an error.

    Deleting the yielded file also keeps the earlier result.
    """
    if not (os.path.isfile(path) and os.path.getsize(path)):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, PRIVATE))
        yield path
        return
    import tempfile

    folder, name = os.path.split(target := os.path.realpath(path))
    descriptor, draft = tempfile.mkstemp(".partial", f"{name}.", folder)
    os.close(descriptor)
    try:
        yield draft
    except BaseException:
        with suppress(FileNotFoundError):
            if not os.path.getsize(draft):
                os.remove(draft)
        raise
    if os.path.exists(draft):
        os.chmod(draft, os.stat(target).st_mode if os.path.exists(target) else PRIVATE)
        os.replace(draft, target)
