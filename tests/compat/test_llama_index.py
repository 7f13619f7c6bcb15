import pytest

from tests.compat.checks import INSTRUCTIONS, TASK, check_agent, check_counts, check_refusal, read_file

pytest.importorskip("llama_index.core")


@pytest.fixture(params=["chat", "responses", "anthropic"])
def llm(request, server):
    from llama_index.llms.anthropic import Anthropic
    from llama_index.llms.openai import OpenAI, OpenAIResponses

    if request.param == "anthropic":
        return Anthropic(model="claude-sonnet-4-6", base_url=server.url, api_key="test")
    kind = OpenAI if request.param == "chat" else OpenAIResponses
    return kind(model="gpt-4o-mini", api_base=f"{server.url}/v1", api_key="test")


@pytest.fixture(params=["plain", "streaming"])
def app(request, llm):
    from llama_index.core.agent.workflow import FunctionAgent

    async def run():
        streaming = request.param == "streaming"
        return await FunctionAgent(llm=llm, tools=[read_file], system_prompt=INSTRUCTIONS, streaming=streaming).run(
            TASK
        )

    return run


def test_an_agent_is_counted(server, captured, app):
    check_agent(server, captured, app)


def test_a_budget_stops_an_agent(server, captured, app):
    check_refusal(server, app)


def test_a_query_engine_is_counted_with_its_embeddings(server, captured, llm):
    from llama_index.core import Document, VectorStoreIndex
    from llama_index.embeddings.openai import OpenAIEmbedding

    def app():
        embedding = OpenAIEmbedding(model="text-embedding-3-small", api_base=f"{server.url}/v1", api_key="test")
        index = VectorStoreIndex.from_documents([Document(text="config.py sets a timeout.")], embed_model=embedding)
        return index.as_query_engine(llm=llm).query(TASK)

    check_counts(server, captured, app, calls=3)
    assert [call.operation for call in captured.calls] == ["embeddings", "embeddings", "chat"]
