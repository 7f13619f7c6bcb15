"""Tool output is told from what a person wrote, and a file read from a command, whatever message carries it."""

import pytest

from tests.context.agents import Agent, Model, words

OUTPUT = words(900, "output")
SHELL = "THOUGHT: let me look.\n```bash\n{}\n```"


@pytest.mark.parametrize(
    ("action", "envelope", "category"),
    [
        (SHELL.format("pytest"), "<returncode>1</returncode>\n<output>\n{}</output>", "command_output"),
        (SHELL.format("cd src && cat a.py"), "<returncode>0</returncode>\n<output>\n{}</output>", "file_reads"),
        ("```mswea_bash_command\nls\n```", '{{\n  "returncode": 0,\n  "output": "{}"\n}}', "command_output"),
        ("Thought: go.\n<code>\nprint(search('a'))\n</code>", "Observation:\nExecution logs:\n{}", "command_output"),
        ("Action: search\nAction Input: orders", "Observation: {}", "tool_results"),
        ("```python\nprint(1)\n```", "exitcode: 0 (execution succeeded)\nCode output: {}", "command_output"),
        ('<tool_call>{"name": "search"}</tool_call>', "<tool_response>\n{}\n</tool_response>", "tool_results"),
        ("Ok.", "I have *added these files to the chat* so you can go ahead and edit them.\n\n{}", "file_reads"),
        ("Ok.", "I ran this command:\n\npytest\n\nAnd got this output:\n\n{}", "command_output"),
        (SHELL.format("pytest"), "That did not work for me. {}", "user"),
        ("What did you see?", "Observations of the night sky: {}", "user"),
    ],
)
def test_a_user_message_is_what_it_holds(captured, action, envelope, category):
    agent = Agent(Model())
    agent.chat(envelope.format(OUTPUT), answer=action)
    agent.send()
    categories = captured.calls[-1].categories
    assert max(categories, key=categories.get) == category
    assert sum(categories.values()) == captured.calls[-1].usage.input_tokens


def test_a_first_message_answers_no_action(captured):
    Agent(Model(), f"Observation: {OUTPUT}").send()
    assert captured.categories["user"] > 800


@pytest.mark.parametrize(
    ("command", "category"),
    [
        ("cat a.py", "file_reads"),
        ("cd /repo && sed -n '10,90p;100p' a.py", "file_reads"),
        ("nl -ba a.py | sed -n '1,200p' 2>/dev/null", "file_reads"),
        (["bash", "-lc", "head -50 a.py"], "file_reads"),
        ("sed -i 's/a/b/' a.py", "command_output"),
        ("cat > a.py <<'EOF'\nprint(1)\nEOF", "command_output"),
        ("pytest | tail -50", "command_output"),
        ("cat a.py | python", "command_output"),
        ("cat a.py && make", "command_output"),
    ],
)
def test_a_shell_that_prints_a_file_reads_it(captured, command, category):
    agent = Agent(Model())
    agent.use("bash", OUTPUT, command=command)
    agent.send()
    assert captured.categories[category] > 800
