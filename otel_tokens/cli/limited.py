"""What `otel-tokens run` does for its budget's sake, before the command and after it."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from otel_tokens.bootstrap._otel_tokens_uncounted import REFUSED_SUFFIX
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry import names

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?(\.exe)?")
_IS_WATCHED = "import sys; sys.exit('otel_tokens.bootstrap.watch' not in sys.modules)"


def check_reach(command: Sequence[str]) -> None:
    """Refuse an interpreter whose own flags hide both of our ways in: PYTHONPATH and the .pth file."""
    if not _PYTHON.fullmatch(os.path.basename(command[0])) or not (flags := _isolating_flags(command[1:])):
        return
    if subprocess.run([command[0], flags, "-c", _IS_WATCHED], stdin=subprocess.DEVNULL).returncode:
        advice = "Leave out -S" if "S" in flags else "Install otel-tokens for it"
        raise ConfigurationError(f"the calls of `{command[0]} {flags}` cannot be counted, so no budget holds. {advice}")


def _isolating_flags(arguments: Sequence[str]) -> str:
    letters, rest = "", iter(arguments)
    for argument in rest:
        if not (option := re.fullmatch(r"-([^-cmXW]*)([cmXW]?)(.*)", argument, re.DOTALL)):
            break
        letters += option[1]
        if option[2] in ("c", "m"):
            break
        if option[2] and not option[3]:
            next(rest, None)  # The value of -X or -W.
    found = "".join(letter for letter in "EIS" if letter in letters)
    return found and f"-{found}"


def has_refusal(bill: Path) -> bool:
    """Return whether a budget refused a call or cut a reply short, in any process."""
    if os.path.exists(f"{bill}{REFUSED_SUFFIX}"):
        return True
    with bill.open("rb") as lines:
        return any(b'"budget.exceeded"' in line and _is_refusal(line) for line in lines)


def _is_refusal(line: bytes) -> bool:
    """Return whether a saved line holds a refusal.

    A limit that an admitted call's bill crossed is reported as exceeded too, with nothing needed.
    """
    from otel_tokens.report.sources import spans

    try:
        events = [span.attributes.get for span in spans.read(json.loads(line)) if span.name == "budget.exceeded"]
    except ValueError:
        return True  # Cut off by a full disk; the safe reading.
    return any(
        get(names.BUDGET + "action") == "block"
        and (get(names.BUDGET + "reason") != "limit" or float(get(names.BUDGET + "needed", 0)) > 0)
        for get in events
    )
