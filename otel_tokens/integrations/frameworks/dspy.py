"""DSPy. A program is a run, and the modules that it calls are parts of that."""

from types import ModuleType
from typing import Any

from otel_tokens.integrations.frameworks.hooks import framed, run_frame
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.current import current
from otel_tokens.scope.frames import Frame
from otel_tokens.scope.run import Run


class _ProgramRun(Run):
    pass


def patch(module: ModuleType) -> None:
    for method in ("Module.__call__", "Module.acall"):
        wrap(module, method, framed(_program))


def _program(program: Any, *_: Any) -> Frame | None:
    name, run = type(program).__name__, current.get().run
    is_part = run is not None and any(isinstance(each, _ProgramRun) for each in run.lineage())
    return None if is_part or name == "Predict" else run_frame(name, kind=_ProgramRun)
