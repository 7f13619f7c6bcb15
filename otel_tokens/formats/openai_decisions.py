"""OpenAI decisions: the input and usage of Responses, with questions in place of an output."""

from otel_tokens.formats import openai_decisions as this_format
from otel_tokens.formats import openai_responses
from otel_tokens.formats.openai_images import cap_output as cap_output
from otel_tokens.formats.openai_responses import MARKERS as MARKERS
from otel_tokens.formats.openai_responses import OPERATION as OPERATION
from otel_tokens.formats.openai_responses import fold as fold
from otel_tokens.formats.openai_responses import message_parts as message_parts
from otel_tokens.formats.openai_responses import read_reply as read_reply
from otel_tokens.formats.openai_responses import tool_parts as tool_parts
from otel_tokens.formats.values import as_text
from otel_tokens.model import OUTPUT_SCHEMA, Json, Part, Request


def read_request(body: Json) -> Request:
    request = openai_responses.read_request(body)
    request.format, request.stored = this_format, False
    request.preamble = [Part(OUTPUT_SCHEMA, as_text(body.get("questions")))]
    return request
