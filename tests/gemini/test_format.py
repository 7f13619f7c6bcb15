from hypothesis import given
from hypothesis import strategies as st

from otel_tokens.formats import gemini, gemini_embeddings, gemini_interactions
from otel_tokens.model import Media

NAMES = """contents parts text role tools functionDeclarations name functionCall functionResponse args response
generationConfig systemInstruction inlineData fileData mimeType candidates content index finishReason usageMetadata
promptTokenCount promptTokensDetails modality tokenCount error groundingMetadata webSearchQueries thoughtSignature
predictions instances input steps step type delta interaction usage total_input_tokens status result"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "x", "TEXT", "model", "function_call"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=6),
)


@given(st.dictionaries(st.sampled_from(NAMES.split()), JSON, max_size=12))
def test_any_json_is_read_without_an_error(body):
    for wire_format in (gemini, gemini_embeddings, gemini_interactions):
        request, folded = wire_format.read_request(body), {}
        wire_format.fold(folded, body)
        parts = [part for tool in request.tools for part in wire_format.tool_parts(tool)]
        for reply in (wire_format.read_reply(body), wire_format.read_reply(folded)):
            parts += [part for item in (*request.messages, *reply.output) for part in wire_format.message_parts(item)]
            assert reply.usage is None or reply.usage.total_tokens > 0
        assert all(isinstance(part.text, str) for part in parts)


def test_both_spellings_give_the_same_parts():
    picture = {"mimeType": "image/png", "data": "AAAA"}
    camel = {"functionResponse": {"id": "1", "name": "look", "response": {}, "parts": [{"inlineData": picture}]}}
    picture = {"mime_type": "image/png", "data": "AAAA"}
    snake = {"function_response": {"id": "1", "name": "look", "response": {}, "parts": [{"inline_data": picture}]}}
    result, media = gemini.message_parts({"parts": [camel]})
    assert gemini.message_parts({"parts": snake}) == [result, media]
    assert (result.category, media.detail, media.call_id) == ("tool_results", Media("image", "AAAA"), "1")


def test_what_the_body_holds_beside_its_messages():
    config = {"responseSchema": {"type": "OBJECT"}, "maxOutputTokens": 50}
    request = gemini.read_request({"generationConfig": config, "system_instruction": {"parts": [{"text": "Be brief"}]}})
    assert ([part.category for part in request.preamble], request.max_output) == (["output_schema", "system"], 50)


def test_the_last_counts_of_a_stream_win():
    body = {}
    for counts in ({"promptTokenCount": 169}, {"promptTokenCount": 79, "candidatesTokenCount": 12}, {"trafficType": 1}):
        gemini.fold(body, {"usageMetadata": counts, "candidates": [{"content": {"parts": [{"text": "ab"}]}}]})
    reply = gemini.read_reply(body)
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.final) == (79, 12, False)
    assert reply.output == [{"role": "model", "parts": [{"text": "ababab"}]}]
