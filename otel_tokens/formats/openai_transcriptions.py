"""OpenAI transcriptions, billed by the token or by the second."""

from math import ceil

from otel_tokens.formats import gateways
from otel_tokens.formats.openai_chat import message_parts
from otel_tokens.formats.openai_common import tool_parts
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.openai_usage import read_usage
from otel_tokens.formats.values import error_code, extend, mapping, text
from otel_tokens.model import Format, Json, Reply, Request, Usage

AUDIO_SECONDS = "otel_tokens.audio_seconds"  # An adapter adds the upload's length to the body that we read.
_MAX_SECONDS = 10**9


def read_request(body: Json) -> Request:
    messages = [{"role": "user", "content": prompt}] if (prompt := text(body.get("prompt"))) else []
    return Request(FORMAT, text(body.get("model")), messages, body=body, stream=body.get("stream") is True)


def seconds_of(request: Request) -> int:
    """Return the length of the audio that a request uploads, or 0."""
    seconds = request.body.get(AUDIO_SECONDS)
    return ceil(seconds) if isinstance(seconds, float) and 0 < seconds < _MAX_SECONDS else 0


def read_reply(body: Json) -> Reply:
    counts = mapping(body.get("usage"))
    usage = read_usage(counts)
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


FORMAT: Format = Format(
    operation="transcription",
    recognises=lambda body: "model" in body and body.get("response_format") not in ("text", "srt", "vtt"),
    read_request=read_request,
    message_parts=message_parts,
    tool_parts=tool_parts,
    read_reply=read_reply,
    read_headers=gateways.read_headers,
    fold=fold,
    read_options=read_options,
)
