"""Calls back when a module has been imported.

wrapt has such hooks too, but importing it takes 30 ms, and these run in every process under `otel-tokens run`.
"""

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Hook = Callable[[ModuleType], object]

_hooks: "dict[str, dict[Hook, None]]" = {}
_finding: set[tuple[int, str]] = set()
_loading: set[str] = set()


def when_imported(name: str, hook: "Hook") -> None:
    """Call `hook` once: after the module's import, or now if that has happened."""
    if (module := sys.modules.get(name)) is not None and name not in _loading:
        hook(module)
        return
    _hooks.setdefault(name, {})[hook] = None
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def when_any_imported(last_name: str, hook: "Hook") -> None:
    """Call `hook` for the submodule of this name in every package, whether it is imported now or later."""
    _hooks.setdefault(f"*.{last_name}", {})[hook] = None
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name in [name for name in list(sys.modules) if name.endswith(f".{last_name}")]:
        when_imported(name, hook)


def forget(hook: "Hook") -> None:
    for hooks in list(_hooks.values()):
        hooks.pop(hook, None)


def leave() -> None:
    if not any(list(_hooks.values())) and _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if path and (for_any := _hooks.get("*." + name.rpartition(".")[2])):
            _hooks.setdefault(name, {}).update(for_any)
        if not _hooks.get(name) or (search := (get_ident(), name)) in _finding:
            return None
        _finding.add(search)  # Other libraries' finders also ask all the rest, this one included.
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            _finding.discard(search)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, name: str, loader: "Any") -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, attribute: str) -> "Any":
        return getattr(self._loader, attribute)

    def exec_module(self, module: "Any") -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        _loading.add(self._name)
        try:
            self._loader.exec_module(module)
        finally:
            _loading.discard(self._name)
        for hook in list(_hooks.pop(self._name, ())):
            hook(module)


def call_public(name: str, arguments: "dict[str, Any]") -> "Any":
    """Call one of the package's public functions. A pickle can name this, from any layer."""
    return getattr(__import__("otel_tokens"), name)(**arguments)
