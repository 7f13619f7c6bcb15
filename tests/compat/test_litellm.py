from functools import partial

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.compat.checks import FILE_TEXT, INSTRUCTIONS, TASK, check_agent, check_counts, check_refusal, finish
from tests.support.gemini import GeminiServer
from tests.support.model_server import ModelServer
from tests.support.providers import ProviderServer

litellm = pytest.importorskip("litellm")

CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MODELS = {
    "openai": "openai/gpt-4o-mini",  # The only one that goes through an SDK.
    "responses": "openai/responses/gpt-4o-mini",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-2.5-flash",
    "compatible": "hosted_vllm/gpt-4o-mini",
    "bedrock-converse": f"bedrock/converse/{CLAUDE_ON_BEDROCK}",
    "bedrock-invoke": f"bedrock/invoke/{CLAUDE_ON_BEDROCK}",
    "cohere": "cohere_chat/command-a-03-2025",
}
OWN_PATHS = {"bedrock-converse": "", "bedrock-invoke": "", "cohere": "/v2/chat"}
AWS = {"aws_region_name": "us-east-1", "aws_access_key_id": "test", "aws_secret_access_key": "test"}
MESSAGES = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read_file", "description": "Read.", "parameters": PARAMETERS}}]

each_api = pytest.mark.parametrize("api", MODELS)
each_mode = pytest.mark.parametrize("mode", ["sync", "sync-stream", "async", "async-stream"])


@pytest.fixture
def api():
    return "anthropic"


@pytest.fixture
def server(api):
    with (GeminiServer if api == "gemini" else ProviderServer if api in OWN_PATHS else ModelServer)() as running:
        yield running


@pytest.fixture
def target(api, server):
    base = server.url + OWN_PATHS.get(api, "" if api == "anthropic" else "/v1")
    return {"model": MODELS[api], "api_base": base} | (AWS if "bedrock" in api else {"api_key": "test"})


async def ask(mode, **options):
    if mode.endswith("stream"):
        options |= {"stream": True, "stream_options": {"include_usage": True}}
    reply = await litellm.acompletion(**options) if mode.startswith("async") else litellm.completion(**options)
    if mode.endswith("stream"):
        reply = litellm.stream_chunk_builder([chunk async for chunk in reply] if mode[0] == "a" else list(reply))
    return reply.choices[0].message


async def agent(mode, target):
    messages = list(MESSAGES)
    while (message := await ask(mode, messages=messages, tools=TOOLS, **target)).tool_calls:
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": FILE_TEXT}]
    return message.content


@each_api
@each_mode
def test_an_agent_is_counted(server, captured, target, mode):
    check_agent(server, captured, partial(agent, mode, target))


@each_api
@each_mode
def test_a_budget_stops_an_agent(server, captured, target, mode):
    check_refusal(server, partial(agent, mode, target))


@each_api
@each_mode
def test_a_strict_budget_caps_the_reply(server, captured, api, target, mode):
    server.script(input=20, output=50_000)
    cut_short = pytest.raises(otel_tokens.BudgetExceeded, match="cut short")
    with otel_tokens.budget(tokens=2000, strict=True) as budget, cut_short:
        finish(ask(mode, messages=MESSAGES, **target))
    assert captured.calls
    assert budget.used.tokens == server.bills[0].input + server.bills[0].output <= 2000


@each_api
def test_requests_and_errors_are_as_without_us(server, target):
    def failure():
        server.script(status=400, body={"error": {"message": "No."}})
        with pytest.raises(litellm.BadRequestError) as raised:
            litellm.completion(messages=MESSAGES, **target)
        return str(raised.value), server.received[-1].body

    plain = failure()
    with capture() as captured:
        assert failure() == plain
    assert captured.calls == [] and captured.spans[0].attributes["error.type"]


@pytest.mark.parametrize(
    ("api", "model"),
    [("openai", "openai/text-embedding-3-small"), ("compatible", "hosted_vllm/text-embedding-3-small")],
)
def test_embeddings(server, captured, target, model):
    check_counts(server, captured, lambda: litellm.embedding(input=[TASK], **target | {"model": model}))


@pytest.mark.parametrize("api", ["openai"])
def test_responses(server, captured, target):
    check_counts(server, captured, lambda: litellm.responses(input=TASK, **target))
    with otel_tokens.budget(calls=0), pytest.raises(otel_tokens.BudgetExceeded):
        litellm.responses(input=TASK, **target)


def test_a_refusal_takes_no_deployment_out_of_a_router(server, captured, target):
    deployments = [{"model_name": "main", "litellm_params": target | {"api_key": key}} for key in "ab"]

    async def app():
        router = litellm.Router(deployments, allowed_fails=0, cooldown_time=600)
        for _ in range(4):
            with otel_tokens.budget(calls=0), pytest.raises(otel_tokens.BudgetExceeded):
                await router.acompletion("main", MESSAGES)
        return await router.acompletion("main", MESSAGES)

    check_counts(server, captured, app)


def test_a_router_does_not_retry_a_reply_that_was_cut_short(server, captured, target):
    router = litellm.Router([{"model_name": "main", "litellm_params": target}], num_retries=2)
    server.script(output=5000)
    with otel_tokens.budget(output_tokens=50), pytest.raises(otel_tokens.BudgetExceeded) as refusal:
        router.completion("main", MESSAGES)
    assert refusal.value.reason == "cut_short"


def test_an_error_after_a_refusal_is_not_taken_for_it(server, captured, target):
    server.script(status=400)
    try:
        with otel_tokens.budget(calls=0):
            litellm.completion(messages=MESSAGES, **target)
    except otel_tokens.BudgetExceeded:
        with pytest.raises(litellm.BadRequestError):
            litellm.completion(messages=MESSAGES, **target)
    assert len(server.received) == 1


def check_uncounted(server, caplog, app):
    for _ in range(2):
        finish(app())
    assert sum("uncounted: LiteLLM" in record.message for record in caplog.records if record.name == "otel_tokens") == 1
    sent = len(server.received)
    with otel_tokens.budget(calls=0), pytest.raises(otel_tokens.BudgetExceeded):
        finish(app())
    assert len(server.received) == sent


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_format_that_we_cannot_read_is_reported_and_refused(server, captured, caplog, mode):
    for _ in range(2):
        server.script(body={"results": [{"index": 0, "relevance_score": 0.5}], "id": "a"})
    rerank = litellm.arerank if mode == "async" else litellm.rerank
    target = {"model": "infinity/ranker", "api_base": server.url, "api_key": "test"}
    check_uncounted(server, caplog, partial(rerank, query=TASK, documents=[FILE_TEXT], **target))


def test_a_route_in_native_code_is_reported_and_refused(server, captured, caplog, target):
    create = litellm.anthropic.messages.acreate
    check_uncounted(server, caplog, partial(create, messages=MESSAGES[1:], max_tokens=50, **target))
