"""Importing this has a process under `otel-tokens run` count its calls, once it loads a library that can make one.

`otel_tokens.pth` imports it whatever PYTHONPATH says, and `sitecustomize` where .pth files are not read.
"""

import os
import sys

from otel_tokens import integrations
from otel_tokens.bootstrap import _otel_tokens_uncounted, children
from otel_tokens.runtime import imports


def _start(module: object) -> None:
    imports.forget(_start)
    try:
        from otel_tokens.runtime.guard import fault_listeners
        from otel_tokens.startup import lifecycle

        fault_listeners.append(_on_fault)
        lifecycle.instrument_from_variables()
    except Exception as error:
        _give_up(error)


def _on_fault(stage: str, error: BaseException | None) -> None:
    if stage == "starting" or stage.startswith("patching "):
        _give_up(error)


def _give_up(error: BaseException | None) -> None:
    _otel_tokens_uncounted.give_up(f"could not start in {sys.executable} ({error!r})")


for _name in (*integrations.SIGNS_OF_USE, "opentelemetry.trace"):
    imports.when_imported(_name, _start)
integrations.watch_clients()
if os.environ.get(_otel_tokens_uncounted.LIMITED_VARIABLE):
    imports.when_imported("subprocess", children.patch)
