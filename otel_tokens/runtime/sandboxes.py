"""Steps out of Temporal's workflow sandbox, which would import a second copy of us and forbid it clocks."""

import sys

TYPE_CHECKING = False  # `otel-tokens run` imports this in every process, so it does without the typing module.
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

_IMPORTER = "temporalio.worker.workflow_sandbox._importer"


class _NoSandbox:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


_NO_SANDBOX = _NoSandbox()


def outside_sandbox() -> "AbstractContextManager[None]":
    """Return a context for our own code, wherever it may load a module. The app's code must not run in it."""
    if type(sys.modules).__module__ != _IMPORTER:  # The sandbox gives each thread its own modules.
        return _NO_SANDBOX
    importer = __import__(_IMPORTER, fromlist=["Importer"]).Importer.current_importer()
    return importer._unapplied() if importer else _NO_SANDBOX
