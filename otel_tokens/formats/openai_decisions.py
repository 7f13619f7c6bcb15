"""OpenAI decisions: the input and usage of Responses, with questions in place of an output."""

from dataclasses import replace

from otel_tokens.formats import openai_responses
from otel_tokens.formats.openai_options import read_options
from otel_tokens.formats.values import as_text
from otel_tokens.model import OUTPUT_SCHEMA, Format, Json, Part, Reply, Request


def read_request(body: Json) -> Request:
    request = openai_responses.read_request(body)
    request.format, request.stored = FORMAT, False
    request.preamble = [Part(OUTPUT_SCHEMA, as_text(body.get("questions")))]
    return request


def read_reply(body: Json) -> Reply:
    reply = openai_responses.read_reply(body)
    if reply.usage and reply.usage.output_tokens:  # Only the input is billed.
        reply.passes = [("", replace(reply.usage, output_tokens=0, reasoning_tokens=0))]
    return reply


FORMAT: Format = replace(
    openai_responses.FORMAT,
    recognises=lambda body: "questions" in body and "model" in body,
    read_request=read_request,
    read_reply=read_reply,
    read_options=read_options,
    cap_output=lambda body, tokens: {},
)
