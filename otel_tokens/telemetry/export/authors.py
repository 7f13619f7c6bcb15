"""Tells whose code is writing to a span: the app's, an instrumentation's, or a library's that traces itself unasked."""

import os
import sys
from collections.abc import Collection, Iterator
from enum import Enum
from pathlib import Path
from types import FrameType
from typing import Any

_TRACING_API = ("opentelemetry.trace", "opentelemetry.util._decorator", "contextlib", "wrapt.")
_INSTRUMENTATION = ("opentelemetry.instrumentation.", "opentelemetry.util.", "openinference.instrumentation")
_MAX_MODULES = 10_000


class Author(Enum):
    APP = "app"
    INSTRUMENTATION = "instrumentation"
    LIBRARY = "library"


class Authors:
    def __init__(self) -> None:
        self._app_packages: Collection[str] = ()
        self._app_folders = [Path(folder).resolve() for folder in (os.getcwd(), *sys.path[:1]) if folder]
        self._by_module: dict[str, Author] = {}

    def count_as_app(self, packages: Collection[str]) -> None:
        self._app_packages, self._by_module = packages, {}

    def of(self, frame: FrameType) -> Author:
        """Return the author of the nearest code, from `frame` outwards, that is not the tracing API itself."""
        module = frame.f_globals
        while (name := module.get("__name__") or "").startswith(_TRACING_API) and frame.f_back:
            # A span that decorates a function belongs to that function, whoever calls it.
            decorated = frame.f_locals.get("func") if "func" in frame.f_code.co_freevars else None
            frame = frame.f_back
            module = getattr(decorated, "__globals__", frame.f_globals)
        if (author := self._by_module.get(name)) is None:
            author = self._judge(name, module.get("__file__"))
            if len(self._by_module) < _MAX_MODULES:
                self._by_module[name] = author
        return author

    def _judge(self, module: str, file: str | None) -> Author:
        package = module.partition(".")[0]
        if package == "otel_tokens" or package in self._app_packages:
            return Author.APP
        if module.startswith(_INSTRUMENTATION):
            return Author.INSTRUMENTATION
        if file is None:  # A notebook or a prompt.
            return Author.APP if module == "__main__" else Author.LIBRARY
        path = Path(file).resolve()
        if not _is_installed(path, module) and (module == "__main__" or self._is_in_app_folder(path)):
            return Author.APP
        is_switched_on = any(kind.__module__.partition(".")[0] == package for kind in active_instrumentors())
        return Author.INSTRUMENTATION if is_switched_on else Author.LIBRARY

    def _is_in_app_folder(self, path: Path) -> bool:
        main = getattr(sys.modules.get("__main__"), "__file__", None)
        folders = [*self._app_folders, *([Path(main).resolve().parent] if main else ())]
        return not getattr(sys, "frozen", False) and any(map(path.is_relative_to, folders))


def _is_installed(path: Path, module: str) -> bool:
    """Return whether a package manager put the file there, also with `pip install --target` beside the app."""
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    root = path.parents[min(module.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    entry = f"\n{path.relative_to(root).as_posix()},".encode()
    return any(entry in b"\n" + record.read_bytes() for record in root.glob("*.dist-info/RECORD"))


def active_instrumentors(base: Any = None) -> Iterator[type]:
    """Yield the classes of the OpenTelemetry instrumentors that are switched on. It imports nothing."""
    base = base or getattr(sys.modules.get("opentelemetry.instrumentation.instrumentor"), "BaseInstrumentor", None)
    for kind in base.__subclasses__() if base else ():
        if getattr(vars(kind).get("_instance"), "is_instrumented_by_opentelemetry", False):
            yield kind
        yield from active_instrumentors(kind)
