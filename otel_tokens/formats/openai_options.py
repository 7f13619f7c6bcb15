"""The settings of a request, as OpenAI spells them and as most other providers do too."""

from typing import Any

from otel_tokens.model import Json

_NUMBERS: dict[str, type] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty"), float),
    **dict.fromkeys(("top_k", "seed", "dimensions"), int),
}
_LISTS = {"stop": "stop_sequences", "stop_sequences": "stop_sequences", "encoding_format": "encoding_formats"}
_TEXTS = {"reasoning_effort": "reasoning_level", "service_tier": "service_tier", "speed": "speed"}
_OBJECTS = ("reasoning", "output_config", "output_format", "response_format", "text")
_KEYS = frozenset((*_NUMBERS, *_LISTS, *_TEXTS, *_OBJECTS, "n"))
_MAX_LISTED = 16


def read_options(body: Json, **options: Any) -> Json:
    """Return `options`, with those of the body that have a usable value."""
    for key in _KEYS.intersection(body):
        value = body[key]
        if key in _NUMBERS:
            if type(value) in (int, float) and abs(value) < 2**63:
                options[key] = _NUMBERS[key](value)
        elif key == "n":
            if type(value) is int and 1 < value < 2**63:
                options["choice_count"] = value
        elif key in _LISTS:
            if items := [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]:
                options[_LISTS[key]] = items[:_MAX_LISTED]
        elif key in _TEXTS:
            if isinstance(value, str) and value != "auto":
                options[_TEXTS[key]] = value
        elif isinstance(value, dict):
            if isinstance(value.get("effort"), str):
                options["reasoning_level"] = value["effort"]
            output_format = value.get("format", value)
            if isinstance(output_format, dict) and output_format.get("type") in ("json_schema", "json_object", "text"):
                options["output_type"] = "text" if output_format["type"] == "text" else "json"
    return options
