"""The manual says what the code does."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from otel_tokens.model import BudgetEvent
from otel_tokens.telemetry import names
from tests.export.receiver import Receiver

ROOT = Path(__file__).parent.parent
GUIDE = ROOT / "docs/guide.md"
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    if page != GUIDE
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE), 1)
    if not re.search("^from (fastapi|celery) ", code, re.MULTILINE)  # tests/services/test_recipes.py runs those.
]
NAME = r"(?:gen_ai|otel_tokens|openai|server|error)\.[\w.{}]+"


@pytest.mark.parametrize("code", SAMPLES)
def test_a_sample_runs(code, server, tmp_path):
    variables = {
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "test"),
        **dict.fromkeys(("OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER"), "none"),
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "ANTHROPIC_BASE_URL": server.url,
    }
    calls_to_tests = "".join(f"\n{name}()" for name in re.findall(r"^def (test_\w+)\(\):", code, re.MULTILINE))
    command = [sys.executable, "-c", code + calls_to_tests]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert "please report this" not in done.stderr


def without_layout(text):
    return " ".join(text.split())


def as_script(commands):
    """Make the script fail unless each command ends with the status that its comment names, or else with 0."""
    checked = []
    for line in commands.splitlines():
        command, _, status = line.partition("  # Exits with ")
        if command != "otel-tokens doctor":  # It imports every installed library, and has tests of its own.
            checked.append(f"{command}; test $? = {status.rstrip('.') or 0} || exit 1")
    return "\n".join(checked)


def test_the_guide_can_be_followed(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    _installation, *blocks = re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(), re.DOTALL | re.MULTILINE)
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The reader has no other plugins, and they are slow to load.
        "PYTEST_PLUGINS": "otel_tokens.pytest_plugin",
    }
    printed = ""
    with Receiver("grpc") as receiver:
        for language, text in blocks:
            if language == "python":
                (tmp_path / text.split()[1]).write_text(text)  # Its first line is a comment with its name.
            elif language == "text":
                assert [line for line in text.splitlines() if without_layout(line) not in printed] == [], printed
            else:
                command = ["sh", "-c", as_script(text.replace("http://localhost:4317", receiver.url))]
                done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=240)
                printed = without_layout(done.stdout + done.stderr)
                assert done.returncode == 0, printed
                assert "otel_tokens:" not in printed and "please report this" not in printed
    assert receiver.names.count("invoke_agent support") == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


def emitted_names():
    """Only `telemetry` spells names, so its source has them all. `reading` has other tools' names."""
    found = {*names.USAGE_DETAILS.values(), *names.CATEGORY.values()}
    found |= {names.BUDGET + field for field in BudgetEvent._fields if field != "kind"}
    for path in (ROOT / "otel_tokens/telemetry").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if path.stem != "reading" else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                found.add(node.value)
            elif isinstance(node, (ast.JoinedStr, ast.BinOp)):
                spelt = re.sub(r"^f?'|'$| \+ '", "", ast.unparse(node))
                spelt = re.sub(r"\{?names\.([A-Z_]+)\}?", lambda match: str(getattr(names, match[1])), spelt)
                found.add(re.sub(r"\{\w+\}| \+ \w+$", "x", spelt))
    found -= {"gen_ai.x", "otel_tokens.x", "otel_tokens.own_span"}  # Two prefixes, and a key of the context.
    return {
        name for name in found if re.fullmatch(NAME, name) and not re.search(r"(\.|run.x|usage.x)$|\.formats\.", name)
    }


def test_the_telemetry_reference_lists_what_we_emit_and_no_more():
    listed = set(re.findall(f"`({NAME})`", (ROOT / "docs/telemetry.md").read_text())) - {"otel_tokens.run"}
    patterns = {name: re.compile(re.sub(r"\{\w+\}", r"\\w+", name)) for name in listed if not name.endswith(".")}
    emitted = emitted_names()
    assert {name for name in emitted if not any(pattern.fullmatch(name) for pattern in patterns.values())} == set()
    assert {name for name, pattern in patterns.items() if not any(map(pattern.fullmatch, emitted))} == set()
