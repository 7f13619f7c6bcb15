"""Attributes of an ended span that are worked out when they are first read, which is usually on the exporter's thread.

The span ends on time, so any provider's flush or shutdown takes it along. This rests on private names of the SDK's:
where a span lacks them, its attributes are worked out at once.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opentelemetry.attributes import BoundedAttributes

from otel_tokens.runtime.guard import fault
from otel_tokens.telemetry.record import encodable_attributes


class LateAttributes:
    def __init__(self, keys: frozenset[str], work_out: Callable[[], dict[str, Any]]) -> None:
        """`keys` are all that `work_out` may give. Any other can be read without setting it off."""
        self.keys, self._values = keys, dict[str, Any]()
        self._work_out: Callable[[], dict[str, Any]] | None = work_out

    def values(self) -> dict[str, Any]:
        """It takes no lock, so two threads that ask at once both do the work."""
        if work_out := self._work_out:
            try:
                self._values = encodable_attributes(work_out())
            except Exception:
                fault("analysing a run")
            self._work_out = None
        return self._values

    def added_to(self, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        completed = _Completed(None, attributes)
        completed.late = self
        return completed

    def set_on(self, span: Any) -> None:
        inner = span
        while "_span" in getattr(inner, "__dict__", ()):  # A screened or a lent span.
            inner = inner._span
        attributes: Any = getattr(inner, "_attributes", None)
        if type(attributes) is BoundedAttributes and isinstance(getattr(attributes, "_dict", None), dict):
            vars(attributes)["late"], attributes.__class__ = self, _Completed
        elif span.is_recording():
            span.set_attributes(self.values())


class _Completed(BoundedAttributes):
    late: LateAttributes | None = None

    def _complete(self) -> None:
        if late := self.late:
            both = {**self._dict, **{key: value for key, value in late.values().items() if key not in self._dict}}
            limited = BoundedAttributes(self.maxlen, both, max_value_len=self.max_value_len)
            self._dict, self.late = limited._dict, None
            self.dropped += limited.dropped

    def __getitem__(self, key: str) -> Any:
        if (late := self.late) and key in late.keys:
            self._complete()
        return super().__getitem__(key)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        self._complete()
        return iter(list(self._dict))

    def __len__(self) -> int:
        self._complete()
        return len(self._dict)

    def copy(self) -> Any:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> BoundedAttributes:
        return BoundedAttributes(self.maxlen, dict(self), max_value_len=self.max_value_len)
