"""What must hold for any framework."""

import asyncio
import inspect

import pytest

import otel_tokens
from tests.frameworks.support import billed, counts

TASK = "What does config.py set?"
INSTRUCTIONS = "You answer questions about a code base, and read files to do so."
FILE_TEXT = "TIMEOUT = 30  # Seconds to wait for the database.\n" * 40
AGENT_CATEGORIES = {"system", "user", "tool_definitions", "tool_calls", "file_reads"}


def read_file(path: str) -> str:
    """Read a file."""
    return FILE_TEXT


def script_tool_use(server):
    server.script(tool_calls=[("read_file", {"path": "config.py"})])
    server.script(text="It sets a timeout.")


def finish(result):
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def check_counts(server, captured, app, calls=1):
    """Spans, the run and the budget all hold just what the server billed. Returns what `app` returned."""
    with otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6, usd=10) as budget:
        result = finish(app())
    assert counts(captured) == billed(server)
    assert len(server.bills) == run.calls == budget.used.calls == calls
    assert run.usage.total_tokens == budget.used.tokens == sum(map(sum, billed(server)))
    assert run.cost > 0 and not run.estimated
    return result


def check_agent(server, captured, app):
    """`app` reads a file and answers."""
    script_tool_use(server)
    assert "timeout" in str(check_counts(server, captured, app, calls=2))
    categories = captured.calls[-1].categories
    assert categories.keys() >= AGENT_CATEGORIES
    assert max(categories, key=categories.get) == "file_reads"


def check_refusal(server, app):
    """The second call of the agent does not fit, is not sent, and the app gets the refusal itself."""
    script_tool_use(server)
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        finish(app())
    assert len(server.received) == 1
