"""Opens a file, standard input or a Jaeger URL, and yields the JSON values in it."""

import codecs
import gzip
import io
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from msgspec import MsgspecError
from pydantic_core import from_json

from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources.spans import OTLP_OPENING, parse_otlp
from otel_tokens.telemetry.export.save import AFTER_CUT

MAX_SOURCE_BYTES = 8_000_000_000  # After unzipping.
MAX_VALUE_BYTES = 256_000_000  # One line, or one document that spans lines.
MAX_LINES = 10_000_000
# What a small file may grow into. Real spans and transcripts pack 10 to 40 times, and hold an item in 10 bytes or more.
MAX_UNPACKING, FREE_BYTES = 150, 64_000_000  # Unpacked bytes for each packed one, beyond so many.
BYTES_FOR_AN_ITEM, FREE_ITEMS = 8, 3_000_000  # Bytes of the source for each item of one JSON value, beyond so many.
URL_TIMEOUT = 30
PART_BYTES, FEWEST_PARTS = 8_000_000, 12  # A smaller file is read before worker processes could start.

Progress = Callable[[str, int, int | None], None]  # A source's name, the bytes read, and its size if that is known.
OtlpReader = Callable[[bytes], Any]  # Parses a line of OTLP, or gives None if it has dealt with the spans itself.

_PROGRESS_STEP = 1_000_000
_BUFFER = 256 * 1024  # A line of spans is often longer than the default.
_BLANK = " \t\r\n\ufeff\0"  # Joined files have byte order marks inside, and a crash can leave zeros at the end.
_skip_blank = re.compile(f"[^{_BLANK}]").search
_decode = json.JSONDecoder().raw_decode


class _CutOff(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class FilePart(NamedTuple):
    """Whole lines of a file."""

    path: str
    offset: int
    size: int


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def name_of(source: str) -> str:
    """Name a source. Reports are shared, so a URL is shown without its password and its query."""
    if is_url(source):
        return re.sub(r"(?<=//)[^/]*@|[?#].*", "", source)
    return "stdin" if source == "-" else source


def read_values(
    source: str, notes: list[str], progress: Progress | None = None, read_otlp: OtlpReader = parse_otlp
) -> Iterator[tuple[int, Any]]:
    """Yield each value with the number of its first line. A last value that was cut off is left out, and noted."""
    name, count = name_of(source), 0
    try:
        with _open(source) as (stream, raw, size):

            def on_read(done: int) -> None:
                if done > FREE_BYTES + MAX_UNPACKING * raw.count:
                    raise SourceError(f"{name}: unpacks to over {MAX_UNPACKING} times its size; unzip it first")
                if progress:
                    progress(name, raw.count, size)

            def most_items() -> int:
                return FREE_ITEMS + raw.count // BYTES_FOR_AN_ITEM

            for value in _values(stream, name, on_read, most_items, notes, read_otlp):
                yield value
                count += 1
    except (_CutOff, EOFError) as error:
        where = f"line {error.line}" if isinstance(error, _CutOff) else "the gzip data"
        if not count:
            raise SourceError(f"{name}: {where} is cut off, and nothing complete comes before it") from None
        notes.append(f"{name}: {where} is cut off, as by a crash. Everything before it was read.")
    except (OSError, zlib.error) as error:
        raise SourceError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def parts_of(source: str) -> list[FilePart]:
    """Divide a large file of OTLP lines, so that several processes can read it. Any other source has no parts."""
    size = os.path.getsize(source) if os.path.isfile(source) else 0
    if size < PART_BYTES * FEWEST_PARTS:
        return []
    with open(source, "rb") as file:
        offsets, line = [0], file.readline(PART_BYTES)
        if not (line.startswith(OTLP_OPENING) and line.rstrip().endswith(b"}")):
            return []
        while file.seek(offsets[-1] + PART_BYTES) < size:
            if not file.readline(PART_BYTES).endswith(b"\n") and file.tell() < size:
                return []
            offsets.append(file.tell())
    return [FilePart(source, start, end - start) for start, end in pairwise([*offsets, size]) if end > start]


def read_part(
    part: FilePart, notes: list[str], read_otlp: OtlpReader = parse_otlp, numbered: bool = False
) -> Iterator[tuple[int, Any]]:
    """As `read_values`. Lines count from the part's start, unless they are to be `numbered` as in the file."""
    try:
        with open(part.path, "rb", _BUFFER) as file:
            earlier = range(0, part.offset if numbered else 0, _BUFFER)
            before = sum(file.read(min(_BUFFER, part.offset - at)).count(b"\n") for at in earlier)
            file.seek(part.offset)
            yield from _values(
                file, part.path, lambda done: None, lambda: FREE_ITEMS + part.size, notes, read_otlp, before, part.size
            )
    except _CutOff as error:
        notes.append(f"{part.path}: line {error.line} is cut off, as by a crash. Everything else was read.")
    except OSError as error:
        raise SourceError(f"{part.path}: {error.strerror}") from None


class _Counted(io.RawIOBase):
    """Counts the bytes that are taken from a source, which may be a pipe."""

    def __init__(self, source: Any) -> None:
        self._source, self.count = source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.count += (size := int(self._source.readinto(buffer)))
        return size


@contextmanager
def _open(source: str) -> Iterator[tuple[IO[bytes], _Counted, int | None]]:
    with ExitStack() as stack:
        if source == "-" or is_url(source):
            raw, size = _Counted(sys.stdin.buffer if source == "-" else _fetch(source)), None
        else:
            file = stack.enter_context(open(source, "rb", buffering=0))
            raw, size = _Counted(file), os.fstat(file.fileno()).st_size or None
        if size and size > MAX_SOURCE_BYTES:
            raise SourceError(f"{source}: larger than the limit of {MAX_SOURCE_BYTES:,} bytes")
        stream: Any = io.BufferedReader(raw, _BUFFER)
        if stream.peek(2)[:2] == b"\x1f\x8b":
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        yield stream, raw, size


def _fetch(url: str) -> io.BytesIO:
    """Download from Jaeger. The address of a trace's page, or of a search, stands for the same in its API."""
    import base64
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.parse import unquote
    from urllib.request import Request, urlopen

    try:
        parts = urlsplit(url)
        path, pages = re.subn(r"/trace/([0-9a-fA-F]+)/?$", r"/api/traces/\1", parts.path)
        path = re.sub(r"/search/?$", "/api/traces", path)
        credentials, _, host = parts.netloc.rpartition("@")
        request = Request(urlunsplit((parts.scheme, host, path, "" if pages else parts.query, "")))
        if credentials:
            basic = base64.b64encode(unquote(credentials).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {basic}")
        with urlopen(request, timeout=URL_TIMEOUT) as response:
            if response.headers.get_content_type() == "text/html":
                raise ValueError("this is a web page; give the address of a trace, such as http://HOST:16686/trace/ID")
            return io.BytesIO(response.read(MAX_VALUE_BYTES + 1))
    except HTTPError as error:
        hint = "; Jaeger has no such trace, or no longer has it" if error.code == 404 else ""
        raise SourceError(f"{name_of(url)}: the server answered {error.code} {error.reason}{hint}") from None
    except (URLError, HTTPException, ValueError) as error:
        raise SourceError(f"{name_of(url)}: {getattr(error, 'reason', error)}") from None


def _values(
    stream: IO[bytes],
    name: str,
    on_read: Callable[[int], None],
    most_items: Callable[[], int],
    notes: list[str],
    read_otlp: OtlpReader,
    lines_before: int | None = None,
    stop_at: float = math.inf,
) -> Iterator[tuple[int, Any]]:
    """Parse JSON lines. If the first line is only the start of a value, the rest is read as one text."""
    number, size, shown = lines_before or 0, 0, 0
    is_first, cut_line = lines_before is None, 0
    while size < stop_at and (line := stream.readline(MAX_VALUE_BYTES + 1)):
        number, size = number + 1, size + len(line)
        if number > MAX_LINES or size > MAX_SOURCE_BYTES:
            raise SourceError(f"{name}: larger than the limit of {MAX_LINES:,} lines or {MAX_SOURCE_BYTES:,} bytes")
        if size - shown >= _PROGRESS_STEP:
            on_read(shown := size)
        if len(line) > FREE_ITEMS:
            _check_items(line, most_items(), name, number)
        if not cut_line and len(line) <= MAX_VALUE_BYTES:
            try:
                if not line.startswith(OTLP_OPENING):
                    value = from_json(line)
                elif (value := parse_otlp(line) if is_first else read_otlp(line)) is None:
                    continue
            except (ValueError, TypeError, KeyError, AttributeError, MsgspecError, RecursionError):
                pass  # The slower parser below takes more, and says what is wrong with the rest.
            else:
                is_first = False
                yield number, value
                continue
        if line.isspace() or not (text := _text(line, name, number)):
            continue
        if cut_line and text == AFTER_CUT:
            notes.append(f"{name}: line {cut_line} is cut off, as by a crash. Everything else was read.")
            cut_line = 0
        if cut_line:
            raise SourceError(f"{name}, line {cut_line}: ends in the middle of a value, and more lines follow")
        try:
            yield from list(_parse(text, name, number))
        except _CutOff:
            if not is_first:
                cut_line = number
                continue
            line += stream.read(MAX_VALUE_BYTES)
            on_read(len(line))
            _check_items(line, most_items(), name, number)
            yield from _parse(_text(line, name, number), name, number)
        is_first = False
    if cut_line:
        raise _CutOff(cut_line)


def _check_items(data: bytes, most: int, name: str, number: int) -> None:
    """Refuse a value with too many items, since each takes some hundred bytes of memory once it is parsed."""
    if sum(map(data.count, (b",", b"[", b"{"))) > most:
        raise SourceError(
            f"{name}, line {number}: one JSON value has more items than the limit of {most:,} for a source of this size"
        )


def _text(data: bytes, name: str, number: int) -> str:
    if len(data) > MAX_VALUE_BYTES:
        raise SourceError(
            f"{name}, line {number}: one JSON value is larger than the limit of {MAX_VALUE_BYTES:,} bytes"
        )
    try:
        return codecs.utf_8_decode(data, "strict", False)[0].rstrip(_BLANK)  # A crash can split the last character.
    except UnicodeDecodeError as error:
        number += data.count(b"\n", 0, error.start)
        raise SourceError(f"{name}, line {number}: not UTF-8 text; save it as JSON in UTF-8") from None


def _parse(text: str, name: str, first_line: int) -> Iterator[tuple[int, Any]]:
    number, counted, end = first_line, 0, 0
    while found := _skip_blank(text, end):
        number, counted = number + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = _decode(text, counted)
        except json.JSONDecodeError as error:
            # The text ran out in a string, or in a word or an escape that has not been finished.
            unfinished = len(text) - error.pos < len("\\u0000") and not text[error.pos :].endswith(("}", "]"))
            if text[counted] in "{[" and (unfinished or error.msg.startswith("Unterminated")):
                raise _CutOff(number) from None
            found_there = text[error.pos : error.pos + 12]
            cause = f"not JSON at column {error.colno}, {found_there!r}: {error.msg.removesuffix(' at').lower()}"
            raise SourceError(f"{name}, line {first_line + error.lineno - 1}: {cause}") from None
        except RecursionError:
            raise too_deep(f"{name}, line {number}") from None
        except ValueError:
            raise SourceError(f"{name}, line {number}: a number has too many digits") from None
        yield number, value


def too_deep(where: str) -> SourceError:
    return SourceError(f"{where}: nested too deeply; the limit is about {sys.getrecursionlimit():,} levels")
