"""`otel-tokens run` puts this folder on PYTHONPATH, so every Python process under it starts here.

Any version of Python 3 may read this, with or without otel-tokens installed.
"""

import os
import sys


def _watch() -> None:
    from otel_tokens import integrations
    from otel_tokens.runtime import imports

    def start(module: object) -> None:
        imports.forget(start)
        try:
            from otel_tokens.startup import lifecycle

            lifecycle.instrument_from_variables()
        except Exception as error:
            _say_once("could not start in " + sys.executable + " (" + repr(error) + ")")

    for name in (*integrations.SIGNS_OF_USE, "opentelemetry.trace"):
        imports.when_imported(name, start)


def _say_once(problem: str) -> None:
    """Once for each environment in a whole run, however many processes it starts."""
    bill = os.environ.get("_OTEL_TOKENS_BILL", "").split(os.pathsep)[-1]
    try:
        if bill:
            os.mkdir(bill + "".join(filter(str.isalnum, sys.prefix))[-100:])
    except OSError:
        return
    sys.stderr.write("otel-tokens: " + problem + ", so its model calls are not counted and no budget applies.\n")


def _run_the_one_that_this_hides() -> None:
    here, this = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


try:
    _watch()
except (ImportError, SyntaxError, TypeError):
    _say_once("it is not installed for " + sys.executable)
_run_the_one_that_this_hides()
