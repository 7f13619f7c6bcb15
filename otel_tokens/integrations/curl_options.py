"""Remembers the options that are set on a handle of libcurl, which gives few of them back."""

import os
import sys
from contextlib import suppress
from typing import Any

# libcurl's numbers for its options. Some imply a method.
_URL, _METHOD, _BODIES = 10002, 10036, (10015, 10165)
_METHODS = {47: "POST", 10015: "POST", 10165: "POST", 10024: "POST", 10269: "POST", 46: "PUT", 80: "GET"}
_EFFECTIVE_URL = 0x100001
_OPTIONS = "_otel_tokens_options"
# We count their requests, whose transfers may start later or on another thread.
_COUNTED_USERS = ("tornado.", "curl_cffi.requests.")


def note(curl: Any, option: int, value: Any = None) -> bool:
    """Remember an option. Like `forget`, it returns False, which tells the hook in `clients` to pass the call on."""
    if option in _METHODS or option in (_URL, _METHOD):
        known = dict(getattr(curl, _OPTIONS, ()))  # A duplicated handle may share them.
        if option == _URL and sys._getframe(2).f_globals["__name__"].startswith(_COUNTED_USERS):
            known[option] = ""
        elif option not in _METHODS:
            known[option] = value.decode("latin-1") if isinstance(value, bytes) else value
        elif value:
            known |= {"method": _METHODS[option], "body": value if option in _BODIES else known.get("body")}
        setattr(curl, _OPTIONS, known)
    return False


def forget(curl: Any) -> bool:
    setattr(curl, _OPTIONS, {})
    return False


def _set_before_us(curl: Any) -> dict[object, Any]:
    """libcurl gives back the URL alone, so we assume the method that could be billed."""
    with suppress(Exception):  # A closed handle, for which the library raises its own error.
        return {_URL: os.fsdecode(curl.getinfo(_EFFECTIVE_URL)), "method": "POST"}
    return {}


def request_of(curl: Any) -> tuple[str, str, object]:
    """Return the method, the URL and the body, if it was given whole, that a handle of libcurl is set to send."""
    known = getattr(curl, _OPTIONS, {})
    get = (known if _URL in known else _set_before_us(curl) | known).get
    url = get(_URL) or ""
    return get(_METHOD) or get("method", "GET"), url if "://" in url else f"http://{url}", get("body")
