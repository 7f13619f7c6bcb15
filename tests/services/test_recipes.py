"""The recipes of docs/services.md, as they are printed there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.budgets.conftest import own_redis  # noqa: F401

PAGE = (Path(__file__).parents[2] / "docs/services.md").read_text()


@pytest.fixture
def write_recipe(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    for signal in ("TRACES", "METRICS", "LOGS"):
        monkeypatch.setenv(f"OTEL_{signal}_EXPORTER", "none")

    def write(library):
        pytest.importorskip(library)
        (code,) = (code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if f"from {library}" in code)
        (tmp_path / "recipe.py").write_text(code)

    return write


def output_of(code, store):
    variables = os.environ | {"BUDGET_STORE": store}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_fastapi_refuses_the_tenant_that_has_spent_its_day(write_recipe, server, tmp_path):
    write_recipe("fastapi")
    server.script(input=2_000_000)
    code = """
from fastapi.testclient import TestClient
import recipe
with TestClient(recipe.app) as client:
    for tenant in "aab":
        response = client.get("/chat?question=Hello", headers={"x-tenant": tenant})
        print(response.status_code, "forty-two" in response.text)
"""
    assert output_of(code, f"sqlite://{tmp_path}/budgets.db") == ["200", "True", "429", "False", "200", "True"]
    assert len(server.bills) == 2


def test_a_celery_worker_spends_from_each_senders_budget(write_recipe, server, own_redis):  # noqa: F811
    write_recipe("celery")
    redis_url = own_redis.url
    code = """
import otel_tokens, recipe
for tenant in "aab":
    with otel_tokens.budget(calls=1, name="tenant", key=tenant, store=recipe.STORE):
        print(type(recipe.summarize.delay("Hello").get(90, propagate=False)).__name__)
"""
    command = [sys.executable, "-m", "celery", "-A", "recipe", "worker", "-c1", "--without-mingle", "--without-gossip"]
    with subprocess.Popen(command, env=os.environ | {"BUDGET_STORE": redis_url}) as worker:
        try:
            assert output_of(code, redis_url) == ["str", "BudgetExceeded", "str"]
        finally:
            worker.terminate()
    assert len(server.bills) == 2
