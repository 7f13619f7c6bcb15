"""`otel-tokens run` puts this folder on PYTHONPATH, which reaches the environments that lack our .pth file.

Any version of Python 3 may read this, with or without otel-tokens installed.
"""

import os
import sys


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
    __import__("otel_tokens.bootstrap.watch")
except (ImportError, SyntaxError, TypeError):
    __import__("_otel_tokens_uncounted").give_up("it is not installed for " + sys.executable)
_run_the_one_that_this_hides()
