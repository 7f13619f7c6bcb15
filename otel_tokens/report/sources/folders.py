"""Finds the files that a folder or a pattern stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_tokens.report.recording import SourceError
from otel_tokens.report.sources.files import is_url

MAX_FILES = 100_000
# The home folders of Claude Code and Codex, and where each keeps its sessions. Nothing else in them is opened.
_HOMES = {".claude": ("projects",), ".codex": ("sessions", "archived_sessions")}
_SETTINGS = ("history.jsonl", "settings.json", "config.toml")  # One of these marks a home that has another name.
_NOT_ENTERED = ("node_modules", "tool-results")
_JSON_FILE = re.compile(r"\.(jsonl?|ndjson)([.-][\d._-]+)?(\.gz)?$", re.IGNORECASE)  # A rotated log ends in a number.


def expand(source: str) -> list[str] | None:
    """Return the files in a folder or those that match a pattern, and None for any other source."""
    path = os.path.expanduser(source)
    if source == "-" or is_url(source):
        return None
    if os.path.isdir(path):
        found = _files_in(Path(path))
    elif not os.path.exists(path) and re.search(r"[*?[]", path):
        matches = map(Path, glob.iglob(path, recursive=True))
        found = (file for each in matches for file in (_files_in(each) if each.is_dir() else [each]))
    else:
        return None
    files: set[Path] = set()
    for file in found:
        files.add(file)
        if len(files) > MAX_FILES:
            raise SourceError(f"{source}: more than the limit of {MAX_FILES:,} files")
    if not files:
        raise SourceError(f"{source}: {'holds no JSON files' if os.path.isdir(path) else 'no file matches'}")
    # A sub-agent's log makes sense only after its session's.
    return [str(file) for file in sorted(files, key=lambda file: (file.name.startswith("agent-"), file))]


def size_of(sources: Iterable[str]) -> int:
    """Return the bytes of those sources that are on disk."""
    return sum(os.path.getsize(file) for each in sources for file in expand(each) or [each] if os.path.isfile(file))


def _files_in(folder: Path) -> Iterator[Path]:
    sessions = [folder / home / name for home, names in _HOMES.items() for name in names]
    if folder.name in _HOMES or any((folder / name).is_file() for name in _SETTINGS):
        sessions += [folder / name for names in _HOMES.values() for name in names]
    logs = [log for each in sessions if each.is_dir() for log in _walk(each) if ".jsonl" in log.suffixes]
    yield from logs or _walk(folder)


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise SourceError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_ENTERED]
        files = (Path(parent, name) for name in names if not name.startswith(".") and _JSON_FILE.search(name))
        yield from filter(Path.is_file, files)
