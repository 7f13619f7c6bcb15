"""Remembers the options that are set on a handle of libcurl, which does not give them back."""

import sys
from typing import Any

# libcurl's numbers for its options. Some imply a method.
_URL, _METHOD, _BODIES = 10002, 10036, (10015, 10165)
_METHODS = {47: "POST", 10015: "POST", 10165: "POST", 10024: "POST", 10269: "POST", 46: "PUT", 80: "GET"}
_OPTIONS = "_otel_tokens_options"
# We count their requests, whose transfers may start later or on another thread.
_COUNTED_USERS = ("tornado.", "curl_cffi.requests.")


def note(curl: Any, option: int, value: Any = None) -> bool:
    """Remember an option. Like `forget`, it returns False, which tells the hook in `clients` to pass the call on."""
    if option in _METHODS or option in (_URL, _METHOD):
        known = dict(getattr(curl, _OPTIONS, ()))  # A duplicated handle may share them.
        if option == _URL and sys._getframe(2).f_globals["__name__"].startswith(_COUNTED_USERS):
            known.pop(option, None)
        elif option not in _METHODS:
            known[option] = value.decode("latin-1") if isinstance(value, bytes) else value
        elif value:
            known |= {"method": _METHODS[option], "body": value if option in _BODIES else known.get("body")}
        setattr(curl, _OPTIONS, known)
    return False


def forget(curl: Any) -> bool:
    setattr(curl, _OPTIONS, {})
    return False


def request_of(curl: Any) -> tuple[str, str, object]:
    """Return the method, the URL and the body, if it was given whole, that a handle of libcurl is set to send."""
    get = getattr(curl, _OPTIONS, {}).get
    url = get(_URL) or ""
    return get(_METHOD) or get("method", "GET"), url if "://" in url else f"http://{url}", get("body")
