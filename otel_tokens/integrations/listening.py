"""Hears the response to a request of the openai or anthropic SDK that is not a model call itself."""

from collections.abc import Callable
from typing import Any


class _Listener:
    """Travels as `options.post_parser`, as an Exchange does."""

    def __init__(self, received: Callable[[Any], None], post_parser: Any) -> None:
        self.received, self._post_parser = received, post_parser

    def __call__(self, parsed: Any) -> Any:
        return self._post_parser(parsed) if callable(self._post_parser) else parsed

    def __deepcopy__(self, memo: Any) -> "_Listener":
        return self


def listen(options: Any, received: Callable[[Any], None]) -> None:
    vars(options)["post_parser"] = _Listener(received, options.post_parser)
