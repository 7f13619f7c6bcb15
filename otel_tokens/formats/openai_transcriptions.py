"""OpenAI transcriptions, billed by the token or by the second."""

from math import ceil

from otel_tokens.formats import openai_transcriptions as this_format
from otel_tokens.formats.openai_chat import message_parts as message_parts
from otel_tokens.formats.openai_common import read_usage
from otel_tokens.formats.openai_common import tool_parts as tool_parts
from otel_tokens.formats.openai_images import cap_output as cap_output
from otel_tokens.formats.values import error_code, extend, mapping, text
from otel_tokens.model import Json, Reply, Request, Usage

OPERATION = "transcription"
MARKERS: tuple[bytes, ...] = ()
_MAX_SECONDS = 10**9


def read_request(body: Json) -> Request:
    """The audio is an upload that we must not read, so only the prompt can be sized."""
    messages = [{"role": "user", "content": prompt}] if (prompt := text(body.get("prompt"))) else []
    return Request(this_format, text(body.get("model")), messages, body=body, stream=body.get("stream") is True)


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usage"))
    usage = read_usage(counts | {"input_tokens_details": counts.get("input_token_details")})
    seconds = counts.get("seconds") or body.get("duration")
    if not usage and isinstance(seconds, (int, float)) and 0 < seconds < _MAX_SECONDS:
        whole = ceil(seconds)
        usage = Usage(details={"audio_seconds": whole, "input_audio_seconds": whole})
    output = [{"role": "assistant", "content": text(body.get("text"))}]
    return Reply("", "", usage, ["stop"] if usage else (), output, error=error_code(body.get("error")))


def fold(body: Json, event: Json) -> None:
    kind = event.get("type")
    if kind == "transcript.text.delta":
        extend(body, "text", event.get("delta"))
    elif kind == "transcript.text.done":
        body.update(event)
    elif kind == "error":
        body["error"] = mapping(event.get("error")) or event
