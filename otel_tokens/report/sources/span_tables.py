"""Reads lines of OTLP JSON straight into tables, for the spans of which only a few attributes are needed.

OTLP lists a span's attributes as pairs of a key and a value. The decoder here has a type for each key that it has met,
so it builds no key and no value that is not wanted, and it checks the others as it goes. Spans from one piece of code
have the same keys, and make one table. Whatever it does not expect is left to `spans`, which reads anything.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, Union

import msgspec
from msgspec import Meta, Struct

from otel_tokens.report.selection import Selection
from otel_tokens.report.sources import spans
from otel_tokens.telemetry import names, reading
from otel_tokens.telemetry.bill_lines import LARGEST_COST, LARGEST_COUNT

_MAX_KEYS, _MAX_LAYOUTS = 500, 2000  # Some tools number their keys, so there may be no end of them.
_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_VALUES: dict[type, type] = {
    kind: msgspec.defstruct("Value", [("content", annotation)], rename={"content": field}, gc=False)
    for kind, field, annotation in (
        (str, "stringValue", Annotated[str, Meta(min_length=1)]),
        (int, "intValue", Annotated[int, Meta(ge=0, le=LARGEST_COUNT)]),
        (float, "doubleValue", Annotated[float, Meta(ge=0, le=LARGEST_COST)]),
        (bool, "boolValue", bool),
    )
}


class _Row(Struct, rename="camel", gc=False):
    trace_id: Annotated[str, Meta(min_length=32, max_length=32)]
    span_id: Annotated[str, Meta(min_length=1)]
    start_time_unix_nano: _Nanoseconds
    end_time_unix_nano: _Nanoseconds
    parent_span_id: str = ""
    attributes: Any = ()  # Each decoder has a subclass, which says of which types.


class Columns(NamedTuple):
    """Spans of one kind that have the same attributes. Only those that a bill needs are here."""

    kind: str
    services: list[str]
    trace_ids: list[str]
    span_ids: list[str]
    parent_ids: list[str]
    starts: list[int]  # Nanoseconds.
    ends: list[int]
    attributes: dict[str, list[Any]]


_SPAN_FIELDS = len(Columns._fields) - 2


class _Table:
    def __init__(self, keys: list[str], operation: str) -> None:
        self.kind = reading.kind_of(dict.fromkeys(keys, True) | {names.OPERATION: operation})
        wanted = (
            {}
            if self.kind is reading.PLAIN
            else {key: place for place, key in enumerate(keys) if reading.type_for_a_bill(key)}
        )
        self._keys, self.places = list(wanted), list(wanted.values())
        self._labels = [
            (place, key.removeprefix(names.RUN_LABEL))
            for key, place in wanted.items()
            if key.startswith(names.RUN_LABEL)
        ]
        self.cells: list[Any] = []  # Row after row.

    def may_select(self, row: _Row, selection: Selection) -> bool:
        if self.kind is reading.PLAIN:
            return False
        labels = [(key, row.attributes[place].value.content) for place, key in self._labels]
        return selection.may_hold(row.start_time_unix_nano / 1e9, row.end_time_unix_nano / 1e9, labels)

    def take(self) -> Columns:
        cells, self.cells, width = self.cells, [], _SPAN_FIELDS + len(self._keys)
        columns = [cells[place::width] for place in range(width)]
        return Columns._make(
            (self.kind, *columns[:_SPAN_FIELDS], dict(zip(self._keys, columns[_SPAN_FIELDS:], strict=True)))
        )


class TableReader:
    def __init__(self) -> None:
        self.count = 0  # Of the rows that wait in tables.
        self._types: dict[str, type[Struct]] = {}  # By key.
        self._resource, self._service = msgspec.Raw(), ""  # Of the last line.
        self._decode: Callable[[bytes], Any] | None = None
        # By the types of a span's attributes: the place of its operation, and a table for each operation.
        self._layouts: dict[tuple[type, ...], tuple[int, dict[str, _Table]]] = {}

    def read(self, in_full: Selection | None, line: bytes) -> Any:
        """Put a line's spans in tables. Return the others as `spans.parse_otlp` would, or None if there are none.

        Those are the rarer kinds, and the calls and runs that may be in the selection `in_full`.
        """
        try:
            resources = self._decode(line).resource_spans if self._decode else None
        except msgspec.MsgspecError:
            resources = None
        if resources is None:
            self._learn(export := spans.parse_otlp(line))
            return export
        left = []
        for resource in resources:
            if resource.resource != self._resource:
                self._service, self._resource = spans.service_in_text(bytes(resource.resource)), resource.resource
            for group in resource.scope_spans:
                for row in group.spans:
                    attributes = row.attributes
                    place, tables = self._layouts.get(types := tuple(map(type, attributes))) or self._add_layout(types)
                    operation = attributes[place].value.content if place >= 0 else ""
                    if (table := tables.get(operation)) is None:
                        table = tables[operation] = _Table(
                            [each.__struct_config__.tag for each in attributes], operation
                        )
                    if table.kind is reading.OTHER or (in_full and table.may_select(row, in_full)):
                        left.append(row.span_id)
                        continue
                    cells = table.cells
                    cells += (
                        self._service,
                        row.trace_id,
                        row.span_id,
                        row.parent_span_id,
                        row.start_time_unix_nano,
                        row.end_time_unix_nano,
                    )
                    for place in table.places:
                        cells.append(attributes[place].value.content)
                    self.count += 1
        return spans.only(spans.parse_otlp(line), set(left)) if left else None

    def take(self) -> list[Columns]:
        taken = [table.take() for _, tables in self._layouts.values() for table in tables.values() if table.cells]
        self.count = 0
        if sum(len(tables) for _, tables in self._layouts.values()) > _MAX_LAYOUTS:
            self._layouts.clear()
        return taken

    def _add_layout(self, types: tuple[type, ...]) -> tuple[int, dict[str, _Table]]:
        operation = self._types.get(names.OPERATION)
        return self._layouts.setdefault(types, (types.index(operation) if operation in types else -1, {}))

    def _learn(self, export: Any) -> None:
        new = {key for key in spans.keys_in(export) if key not in self._types}
        if new and len(self._types) + len(new) <= _MAX_KEYS:
            self._types |= {key: _attribute_type(key) for key in new}
            self._decode = _decoder(self._types.values())


def _attribute_type(key: str) -> type[Struct]:
    kind = reading.type_for_a_bill(key)
    return msgspec.defstruct(
        "Attribute", [("value", _VALUES[kind])] if kind else [], tag_field="key", tag=key, gc=False
    )


def _decoder(attribute_types: Iterable[type[Struct]]) -> Callable[[bytes], Any]:
    def struct(*fields: Any, base: type = Struct) -> Any:
        return msgspec.defstruct("Otlp", fields, bases=(base,), rename="camel", gc=False)

    any_list: Any = list
    row = struct(("attributes", any_list[Union[tuple(attribute_types)]], []), base=_Row)  # noqa: UP007
    resource = struct(("resource", msgspec.Raw), ("scope_spans", any_list[struct(("spans", any_list[row]))]))
    return msgspec.json.Decoder(struct(("resource_spans", any_list[resource])), strict=False).decode
