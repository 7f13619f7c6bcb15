"""The same team in each framework: `lead` asks `researcher`, which reads a file. Each builder returns the app."""

from pytest import importorskip

from tests.compat.checks import INSTRUCTIONS, TASK, read_file
from tests.frameworks.support import NO_KEEP_ALIVE

MODEL = "gpt-4o-mini"


def _client_options(server):
    return {"base_url": f"{server.url}/v1", "api_key": "test"}


def _as_tool(ask):
    async def research(question: str) -> str:
        """Ask the researcher."""
        return str(await ask(question))

    return research


def strands(server, stream):
    framework = importorskip("strands")
    from strands.models.openai import OpenAIModel

    def agent(name, tool):
        model = OpenAIModel(client_args=_client_options(server), model_id=MODEL)
        tools = [framework.tool(tool)]
        return framework.Agent(name=name, model=model, system_prompt=INSTRUCTIONS, tools=tools, callback_handler=None)

    def lead():
        return agent("lead", _as_tool(agent("researcher", read_file).invoke_async))

    async def streamed():
        return [event async for event in lead().stream_async(TASK)]

    return streamed if stream else lambda: lead()(TASK)


def adk(server, stream):
    importorskip("google.adk")
    from google.adk.agents import Agent
    from google.adk.agents.run_config import RunConfig, StreamingMode
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner

    def agent(name, tool):
        model = Gemini(model="gemini-2.5-flash", client=server.gemini())
        runner = InMemoryRunner(Agent(name=name, model=model, instruction=INSTRUCTIONS, tools=[tool]))
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        return lambda task: runner.run_debug(task, run_config=config, quiet=True)

    return lambda: agent("lead", _as_tool(agent("researcher", read_file)))(TASK)


def agent_framework(server, stream):
    framework = importorskip("agent_framework")
    from agent_framework.openai import OpenAIChatCompletionClient

    def agent(name, tool):
        client = OpenAIChatCompletionClient(model=MODEL, **_client_options(server))
        return framework.Agent(client=client, name=name, instructions=INSTRUCTIONS, tools=[tool])

    async def app():
        answer = agent("lead", _as_tool(agent("researcher", read_file).run)).run(TASK, stream=stream)
        return [update async for update in answer] if stream else await answer

    return app


def autogen_agent(server, name, tools, stream=False):
    importorskip("autogen_agentchat")
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, **_client_options(server), **NO_KEEP_ALIVE)
    options = {"system_message": INSTRUCTIONS, "max_tool_iterations": 3, "model_client_stream": stream}
    return AssistantAgent(name, client, tools=tools, **options)


def autogen(server, stream):
    async def app():
        researcher = autogen_agent(server, "researcher", [read_file], stream)
        lead = autogen_agent(server, "lead", [_as_tool(lambda question: researcher.run(task=question))], stream)
        return [message async for message in lead.run_stream(task=TASK)] if stream else await lead.run(task=TASK)

    return app


def pydantic_ai(server, stream, instrument=False):
    framework = importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def agent(name, tool):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=server.async_openai()))
        made = framework.Agent(model, name=name, instructions=INSTRUCTIONS, tools=[tool])
        made.instrument = instrument
        return made

    def lead():
        return agent("lead", _as_tool(agent("researcher", read_file).run))

    async def streamed():
        async with lead().run_stream(TASK) as result:
            return await result.get_output()

    return streamed if stream else lambda: lead().run_sync(TASK)


def pydantic_ai_instrumented(server, stream):
    return pydantic_ai(server, stream, instrument=True)


def smolagents(server, stream):
    framework = importorskip("smolagents")

    def agent(name, function):
        tool = framework.tool(function)
        model = framework.OpenAIServerModel(MODEL, api_base=f"{server.url}/v1", api_key="test")
        return framework.ToolCallingAgent([tool], model, name=name, verbosity_level=-1, stream_outputs=stream)

    def read_file(path: str) -> str:
        """Read a file.

        Args:
            path: Its path.
        """
        return "TIMEOUT = 30"

    def research(question: str) -> str:
        """Ask the researcher.

        Args:
            question: What to ask.
        """
        return agent("researcher", read_file).run(question)

    return lambda: list(agent("lead", research).run(TASK, stream=stream))


def crewai(server, stream):
    framework = importorskip("crewai")
    from crewai.tools import tool

    def agent(role, function):
        llm = framework.LLM(model=f"openai/{MODEL}", stream=stream, **_client_options(server))
        return framework.Agent(role=role, goal="Answer", backstory=INSTRUCTIONS, llm=llm, tools=[tool(function)])

    def ask(role, function, question):
        worker = agent(role, function)
        return worker.execute_task(framework.Task(description=question, expected_output="A sentence.", agent=worker))

    def research(question: str) -> str:
        """Ask the researcher."""
        return ask("researcher", read_file, question)

    return lambda: ask("lead", research, TASK)


def llama_index_agent(server, name, tools, stream=False, **options):
    importorskip("llama_index.core")
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    llm = OpenAI(model=MODEL, api_base=f"{server.url}/v1", api_key="test")
    return FunctionAgent(name=name, description=name, llm=llm, tools=tools, streaming=stream, **options)


def llama_index(server, stream):
    async def app():
        research = _as_tool(llama_index_agent(server, "researcher", [read_file], stream).run)
        return await llama_index_agent(server, "lead", [research], stream).run(TASK)

    return app


TEAMS = (strands, adk, agent_framework, autogen, pydantic_ai, pydantic_ai_instrumented, smolagents, crewai, llama_index)
