"""OpenAI decisions: the input and usage of Responses, with questions in place of an output."""

from dataclasses import replace

from otel_tokens.formats import openai_responses
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.values import as_text
from otel_tokens.model import OUTPUT_SCHEMA, Format, Json, Part, Request


def read_request(body: Json) -> Request:
    request = openai_responses.read_request(body)
    request.format, request.stored = FORMAT, False
    request.preamble = [Part(OUTPUT_SCHEMA, as_text(body.get("questions")))]
    return request


FORMAT: Format = replace(
    openai_responses.FORMAT,
    recognises=lambda body: "questions" in body and "model" in body,
    read_request=read_request,
    read_options=read_options,
    cap_output=lambda body, tokens: {},
)
