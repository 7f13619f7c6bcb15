"""Writes tools, schemas and arguments roughly as providers put them into a prompt, for the text model to size."""

import json
import re
from collections.abc import Iterator
from typing import Any

_MAX_DEPTH = 12
_MAX_FIELDS = 5000  # Past this many, references are no longer followed: they can multiply each other without end.
_MAX_PARSED = 20_000  # Longer arguments are sized as the JSON that they came in.
_SIMPLE = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_ENFORCED = re.compile(r',?"(?:additionalProperties":false|required":\[[^\[\]]*\])')

ascii_json = json.JSONEncoder(default=str, skipkeys=True, check_circular=False).encode
spaced_json = json.JSONEncoder(default=str, skipkeys=True, check_circular=False, ensure_ascii=False).encode
compact_json = json.JSONEncoder(
    default=str, skipkeys=True, check_circular=False, ensure_ascii=False, separators=(",", ":")
).encode


def signature(name: str, description: str, schema: Any) -> str:
    """OpenAI: a TypeScript-like type."""
    has_arguments = isinstance(schema, dict) and schema.get("properties")
    arguments = f"_: {_TypeWriter(schema).type_of(schema, 0)}" if has_arguments else ""
    return f"{_comment(description)}type {name} = ({arguments}) => any;\n\n"


def claude_tool(name: str, description: str, schema: Any) -> str:
    return ascii_json({"description": description, "name": name, "parameters": schema})


def gemini_tool(name: str, description: str, schema: Any) -> str:
    return compact_json({"name": name, "description": description, "parameters": schema})


def template_tool(name: str, description: str, schema: Any) -> str:
    """Most open models' chat templates print the tool as it was sent."""
    return spaced_json(
        {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
    )


def bare_tool(name: str, description: str, schema: Any) -> str:
    """Vertex AI and older Gemini models bill the names and descriptions, and none of the structure."""
    return " ".join([name, description, *_words(schema, 0)]).rstrip()


def without_enforced(schema: Any) -> str:
    """An output schema as OpenAI shows it: what decoding enforces is left out."""
    return _ENFORCED.sub("", compact_json(schema))


def bare_arguments(arguments: str) -> tuple[str, int]:
    """Names and values without JSON's quotes and escapes, and how many there are."""
    try:
        values = json.loads(arguments) if len(arguments) <= _MAX_PARSED else None
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        return arguments, 1
    pairs = [f"{name} {value if isinstance(value, str) else spaced_json(value)}" for name, value in values.items()]
    return " ".join(pairs), len(pairs)


def _words(schema: Any, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH or not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key in ("description", "format") and isinstance(value, str):
            yield value
        elif key in ("properties", "$defs") and isinstance(value, dict):
            for name, field in value.items():
                yield str(name)
                yield from _words(field, depth + 1)
        elif isinstance(value, list):
            for item in value:
                yield from [item] if isinstance(item, str) else _words(item, depth + 1)
        elif key == "items":
            yield from _words(value, depth + 1)


def _comment(text: Any) -> str:
    if not (text and isinstance(text, str)):
        return ""
    if "\n" in text:
        text = "\n// ".join(filter(None, map(str.strip, text.split("\n"))))
    return f"// {text}\n"


class _TypeWriter:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._open: list[str] = []
        self._fields = 0

    def type_of(self, schema: Any, depth: int) -> str:
        self._fields += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "any"
        get = schema.get
        if isinstance(values := get("enum"), list):
            self._fields += len(values)
            return compact_json(values)[1:-1].replace(",", " | ")
        kind = get("type")
        if "const" in schema:
            return compact_json(schema["const"])
        if type(kind) is str:
            return _SIMPLE.get(kind) or self._compound(kind, schema, depth)
        if isinstance(reference := get("$ref"), str):
            return self._follow(reference, depth)
        if isinstance(choices := get("anyOf") or get("oneOf") or get("allOf"), list):
            return " | ".join([self.type_of(choice, depth + 1) for choice in choices])
        if isinstance(kind, list):
            simple = [_SIMPLE[each] for each in map(str, kind) if each in _SIMPLE]
            compound = [self._compound("array" if "array" in kind else "object", schema, depth)]
            return " | ".join(simple if len(simple) == len(kind) else compound + simple)
        return self._compound("", schema, depth)

    def _compound(self, kind: str, schema: dict[str, Any], depth: int) -> str:
        if kind == "array":
            return self.type_of(schema.get("items"), depth + 1) + "[]"
        properties, required = schema.get("properties"), schema.get("required")
        if not (properties and isinstance(properties, dict)):
            return "object" if kind == "object" else "any"
        needed = set(map(str, required)) if isinstance(required, list) else ()
        lines = [_comment(schema.get("title")), _comment(schema.get("description")) if depth == 0 else "", "{\n"]
        for name, field in properties.items():
            get = field.get if isinstance(field, dict) else {}.get
            default = "" if get("default") is None else f" // default: {get('default')}"
            lines.append(
                f"{_comment(get('title'))}{_comment(get('description'))}"
                f"{name}{'' if name in needed else '?'}: {self.type_of(field, depth + 1)},{default}\n"
            )
        return "".join(lines) + "}"

    def _follow(self, reference: str, depth: int) -> str:
        if reference in self._open or self._fields > _MAX_FIELDS:
            return "any"
        target: Any = self._root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        self._open.append(reference)
        written = self.type_of(target, depth + 1)
        self._open.pop()
        if isinstance(target, dict):
            written = _comment(target.get("description")) + written
        self._fields += len(written) // 200
        return written
