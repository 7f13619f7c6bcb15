"""Keeps a process that cannot be counted from spending under the budget of `otel-tokens run`.

Any version of Python 3 may read this, as a top-level module, without otel-tokens installed.
"""

import os
import sys

LIMITED_VARIABLE = "_OTEL_TOKENS_LIMITED"  # Set when the command has a budget that blocks.
REFUSED_SUFFIX = ".refused"  # A folder beside the bill, which says that a process was kept off the network.
BILL_VARIABLE = "_OTEL_TOKENS_BILL"
_NATIVE_NETWORKING = ("uvloop", "winloop", "grpc", "pycurl", "curl_cffi", "awscrt")  # Their sockets raise no event.


def give_up(problem: str) -> None:
    """Say that this process is not counted. Under a budget, take the network from it, and let all else run."""
    if not os.environ.get(LIMITED_VARIABLE):
        _say_once(problem + ", so its model calls are not counted and no budget applies.")
        return
    refusal = problem + ", so its model calls cannot be counted, and the budget keeps it off the network."
    if not hasattr(sys, "addaudithook"):
        _note(refusal)
        os._exit(3)

    def refuse(event: str, arguments: "tuple[object, ...]") -> None:
        if event == "socket.connect" and isinstance(arguments[1], tuple):  # A local socket's address is a path.
            _note(refusal)
            raise PermissionError("otel-tokens: " + refusal)
        if event == "import" and arguments[0] in _NATIVE_NETWORKING:
            _say_once(refusal)
            raise ImportError("otel-tokens: " + refusal)

    sys.addaudithook(refuse)


def _note(refusal: str) -> None:
    _say_once(refusal)
    for bill in filter(None, os.environ.get(BILL_VARIABLE, "").split(os.pathsep)):
        _is_first(bill + REFUSED_SUFFIX)


def _say_once(text: str) -> None:
    """Say it once for each environment in a whole run, however many processes that starts."""
    bill = os.environ.get(BILL_VARIABLE, "").split(os.pathsep)[-1]
    if not bill or _is_first(bill + "".join(filter(str.isalnum, sys.prefix))[-100:]):
        sys.stderr.write("otel-tokens: " + text + "\n")


def _is_first(marker: str) -> bool:
    try:
        os.mkdir(marker)
    except OSError:
        return False
    return True
