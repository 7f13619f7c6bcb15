"""A long body takes a quicker parser, and must come out as a short one does."""

import json

import pytest

from otel_tokens.formats.parsing import parse_object

PADDING = "word " * 2000


@pytest.mark.parametrize("as_bytes", [True, False])
@pytest.mark.parametrize(
    "value", ['"été"', '"\\ud83d"', "Infinity", "1e999", "123456789012345678901234567890", '{"a": 1, "a": 2}', "1.0"]
)
def test_a_long_body_is_read_as_the_standard_library_reads_it(value, as_bytes):
    body = f'{{"padding": "{PADDING}", "value": {value}}}'
    assert repr(parse_object(body.encode() if as_bytes else body)) == repr(json.loads(body))


@pytest.mark.parametrize("around", [b"\xef\xbb\xbf%b", b"data: %b", b"%b\n{}", b"[%b]"])
def test_the_first_object_is_found_in_a_long_text(around):
    assert parse_object(around % json.dumps({"padding": PADDING}).encode()) == {"padding": PADDING}


def test_a_long_body_may_hold_bytes_or_characters_that_are_not_utf8():
    assert parse_object(b'{"a": "%b\xff"}' % PADDING.encode()) == {"a": PADDING + "\ufffd"}
    assert parse_object(f'{{"a": "{PADDING}\ud83d"}}') == {"a": PADDING + "\ud83d"}


@pytest.mark.parametrize("body", [f'{{"a": "{PADDING}', '{"a":' * 200_000, f'"{PADDING}"'], ids=["cut", "deep", "text"])
def test_a_long_body_without_a_whole_object_is_empty(body):
    assert parse_object(body.encode()) == {}
