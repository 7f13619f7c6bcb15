"""The estimate before any bill: text, families, tools and schemas."""

import base64
import json
import random
import statistics
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_tokens.estimation import fitted, schemas, text_model
from otel_tokens.estimation.families import FAMILIES, family_of
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.formats import anthropic_messages, openai_chat
from otel_tokens.model import (
    OUTPUT_SCHEMA,
    OVERHEAD,
    REASONING,
    TOOL_CALLS,
    TOOL_DEFINITIONS,
    USER,
    Hosted,
    Part,
    Sealed,
)

MODELS = ("gpt-4o", "gpt-4", "claude-sonnet-4-5", "claude-opus-5", "gemini-2.5-pro")
SAMPLES = {
    "prose": "The night train was late again, so we waited under the clock and talked about the harvest, the price of "
    "diesel and whether the new bridge would be finished before winter. Nobody believed that it would.",
    "code": "def merge(left, right):\n    result = []\n    while left and right:\n        if left[0] <= right[0]:\n"
    "            result.append(left.pop(0))\n        else:\n            result.append(right.pop(0))\n"
    "    return result + left + right\n",
    "json": json.dumps([{"id": 4100 + n, "status": "shipped", "total": 19.5 * n, "gift": False} for n in range(6)]),
    "logs": "".join(f"2026-11-0{n}T08:1{n}:07Z ERROR worker-{n} request timed out after {n}50ms\n" for n in range(6)),
    "base64": base64.b64encode(random.Random(0).randbytes(600)).decode(),
    "russian": "Ночной поезд снова опоздал, поэтому мы ждали под часами и говорили об урожае и о новом мосте.",
    "chinese": "夜班火车又晚点了，所以我们在大钟下面等着，谈论今年的收成、柴油的价格，以及新桥能不能在冬天以前完工。",
}
# For MODELS, from tiktoken, ctok and Gemma 3's tokenizer. None of these texts was fitted to.
COUNTS = {
    "prose": (40, 40, 40, 56, 40),
    "code": (54, 54, 67, 72, 68),
    "json": (163, 163, 158, 187, 180),
    "logs": (150, 150, 162, 197, 204),
    "base64": (545, 583, 700, 769, 558),
    "russian": (27, 45, 42, 42, 27),
    "chinese": (39, 56, 58, 57, 34),
}
WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where.\n\n   In English."},
        "days": {"type": "integer", "default": 1},
        "unit": {"enum": ["c", "f"]},
        "hours": {"type": "array", "items": {"type": ["integer", "null"]}},
    },
    "required": ["city"],
}
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["object", "array", "string", "#", "#/$defs/a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["type", "properties", "items", "enum", "const", "anyOf", "$ref", "$defs", "a", "required", "title"]
            ),
            inner,
            max_size=4,
        )
    ),
    max_leaves=25,
)


def constants(model, wire_format, **body):
    return Sizer(model).request_parts(wire_format.read_request(body))


@pytest.mark.parametrize("column", range(len(MODELS)), ids=MODELS)
def test_text_is_near_the_real_tokenizers(column):
    count = Sizer(MODELS[column]).text
    errors = [abs(count(text) / COUNTS[kind][column] - 1) for kind, text in SAMPLES.items()]
    assert statistics.median(errors) < 0.1
    assert max(errors) < 0.25


@given(st.binary(max_size=40))
def test_every_pair_of_neighbours_is_counted_once(data):
    classes = [15, *(int(chr(text_model._CLASS_OF[byte]), 16) for byte in data), 15]
    pairs = sorted(pair for pair in text_model.class_pairs(data) if pair != 0xFF)
    assert pairs == sorted(16 * a + b for a, b in pairwise(classes) if (a, b) != (15, 15))


def test_the_heaviest_weights_do_not_overflow_the_sum():
    model = text_model.TextModel(bytes([255] * 255 + [0]), bytes(128), 0)
    assert model.count("x" * 2999) == round(3000 * 255 / text_model.UNIT)


@pytest.mark.parametrize("repeats", [30, 3000])
def test_a_sampled_text_is_sized_like_its_parts(repeats):
    sizer, parts = Sizer("gpt-4o"), [SAMPLES[kind] for kind in ("prose", "logs", "chinese", "code")]
    whole = "".join(part * repeats for part in parts)
    assert sizer.text(whole) == pytest.approx(repeats * sum(map(sizer.text, parts)), rel=0.07)


def test_only_empty_text_is_free():
    sizer = Sizer("gpt-4o")
    assert sizer.text("") == 0
    assert all(sizer.text(text) >= 1 for text in (" ", "\0", "\ud83d", "\udc00" * 5000))


@pytest.mark.parametrize("tokenizer", [str.split, lambda text: len(text.split())])
def test_a_users_tokenizer_replaces_the_text_model(tokenizer):
    assert Sizer("gpt-4o", tokenizer).part(Part(USER, "antidisestablishmentarianism 1234567890123")) == 2


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("gpt-35-turbo", "gpt-4"),
        ("gpt-4-1106-preview", "gpt-4"),
        ("text-embedding-3-small", "gpt-4"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "gpt-4o"),
        ("openai/gpt-4.1-nano", "gpt-4o"),
        ("o3-mini", "gpt-5"),
        ("gpt-7", "gpt-5"),
        ("openai.gpt-oss-120b", "gpt-oss"),
        ("claude-3-5-haiku-latest", "claude-3"),
        ("claude-sonnet-4-20250514", "claude-4"),
        ("claude-opus-4-1@20250805", "claude-4"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-4.5"),
        ("anthropic/claude-sonnet-4.6", "claude-4.6"),
        ("claude-opus-4-7", "claude-4.7"),
        ("claude-fable-6", "claude-4.8"),
        ("models/gemini-2.0-flash", "gemini-2.0"),
        ("gemini-flash-latest", "gemini-3"),
        ("Qwen/Qwen3-32B", "generic"),
        ("", "generic"),
    ],
)
def test_a_model_finds_its_family(model, family):
    assert family_of(model).name == family


def test_vertex_counts_tools_without_their_structure():
    tool = Part(TOOL_DEFINITIONS, "Forecast.", "weather", "", WEATHER)
    vertex = Sizer("gemini-2.5-pro", host="us-central1-aiplatform.googleapis.com")
    assert vertex.part(tool) < Sizer("gemini-2.5-pro").part(tool) / 2


def test_every_family_has_its_constants():
    assert {family.name for family in FAMILIES} == set(fitted.FRAMING)
    assert {family.vocabulary for family in FAMILIES} == set(fitted.TEXT)


def test_openai_tools_are_signatures():
    assert schemas.signature("weather", "Forecast.", WEATHER) == (
        "// Forecast.\ntype weather = (_: {\n// Where.\n// In English.\ncity: string,\ndays?: number, // default: 1\n"
        'unit?: "c" | "f",\nhours?: number | null[],\n}) => any;\n\n'
    )
    assert schemas.signature("now", "", {"type": "object"}) == "type now = () => any;\n\n"


def test_references_are_written_out_until_they_recur():
    node = {"properties": {"label": {"type": "string"}, "next": {"$ref": "#/$defs/node"}}}
    written = schemas.signature("f", "", {"$defs": {"node": node}, "properties": {"head": {"$ref": "#/$defs/node"}}})
    assert "head?: {\nlabel?: string,\nnext?: any,\n}" in written


def test_references_that_multiply_are_cut_short():
    levels = {f"n{n}": {"properties": {str(k): {"$ref": f"#/$defs/n{n + 1}"} for k in range(40)}} for n in range(30)}
    assert len(schemas.signature("f", "", {"$defs": levels, **levels["n0"]})) < 200_000


@pytest.mark.parametrize("model", [*MODELS, "gemini-2.0-flash", "llama"])
@given(json_values)
def test_any_schema_or_arguments_have_a_size(model, value):
    sizer, schema = Sizer(model), {"properties": {"a": value}, "$defs": {"a": value}}
    assert sizer.part(Part(TOOL_DEFINITIONS, "", "f", "", schema)) >= 1
    assert sizer.part(Part(OUTPUT_SCHEMA, detail=schema)) >= 0
    assert sizer.part(Part(TOOL_CALLS, json.dumps(value), "f")) >= 1


@pytest.mark.parametrize("model", [*MODELS, "gemini-2.0-flash", "llama"])
def test_endless_nesting_has_a_size(model):
    schema = {"type": "object", "properties": {}}
    schema["properties"]["again"] = schema
    assert 1 <= Sizer(model).part(Part(TOOL_DEFINITIONS, "", "f", "", schema)) <= 1000
    assert Sizer(model).part(Part(TOOL_CALLS, "[" * 15_000, "f")) >= 1000


@pytest.mark.parametrize(
    ("model", "automatic", "forced"),
    [("claude-haiku-4-5", 496, 588), ("claude-opus-4-7", 675, 804), ("claude-opus-4-8", 290, 410)],
)
def test_claudes_preamble_is_counted_once_and_follows_the_tool_choice(model, automatic, forced):
    tools = [{"name": f"tool_{n}", "input_schema": {}} for n in range(60)]
    for choice, published in (({"type": "auto"}, automatic), ({"type": "any"}, forced)):
        overhead, preamble = constants(model, anthropic_messages, tools=tools, tool_choice=choice)
        assert (overhead.category, preamble.category, preamble.tool) == (OVERHEAD, TOOL_DEFINITIONS, "")
        assert preamble.detail.tokens == pytest.approx(published, abs=5)
    assert [part.category for part in constants(model, anthropic_messages)] == [OVERHEAD]


@given(json_values, json_values)
def test_any_tool_choice_gives_the_same_objects_each_time(choice, thinking):
    body = {"tools": [{}], "tool_choice": choice, "thinking": thinking}
    assert constants("gpt-4o", openai_chat, **body) is constants("gpt-4o", openai_chat, **body)


def test_claude_is_not_billed_for_the_escapes_in_arguments():
    call = Part(TOOL_CALLS, json.dumps({"text": SAMPLES["chinese"]}), "write")
    sizer = Sizer("claude-sonnet-4-5")
    assert sizer.part(call) - sizer.text(SAMPLES["chinese"]) < 25


def test_sealed_reasoning_goes_by_its_length():
    def size(model, length):
        return Sizer(model).part(Part(REASONING, detail=Sealed(length)))

    assert size("gpt-5", 1000) < 20 < size("gpt-5", 0) < 1500 < size("gpt-5", 10_000) < 2500
    assert size("gemini-2.5-pro", 10_000) == 0


def test_hosted_tools_have_a_size_without_a_schema():
    def size(kind):
        return Sizer("claude-sonnet-4-6").part(Part(TOOL_DEFINITIONS, "", "tool", "", Hosted(kind)))

    assert 0 < size("something_new") < size("web_search_20250305") < size("code_execution_20260120")
