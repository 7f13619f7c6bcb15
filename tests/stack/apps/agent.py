"""A LangGraph agent that knows nothing of telemetry. It prints how its run ended."""

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool
def read_file(path: str) -> str:
    """Read a source file."""
    return "".join(f"def price_{n}(order):\n    return order.total * RATES[{n}]\n\n" for n in range(250))


@tool
def run_command(command: str) -> str:
    """Run a shell command."""
    return "".join(f"tests/test_billing.py::test_price_{n} PASSED\n" for n in range(120)) + "1 failed, 120 passed"


@tool
def search_web(query: str, site: str = "", results: int = 5) -> str:
    """Search the web, or one site, and return the titles and first paragraphs of the best pages."""
    return "Nothing found."


agent = create_agent(
    ChatOpenAI(model="gpt-4o", max_retries=0),
    [read_file, run_command, search_web],
    system_prompt="You fix failing tests. Read the code first, and run the tests after each change.",
    name="fixer",
)
try:
    print(agent.invoke({"messages": [("user", "The billing tests fail.")]})["messages"][-1].content, flush=True)
except Exception as error:
    print(type(error).__name__, flush=True)
