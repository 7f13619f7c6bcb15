"""Libraries that retry or wrap errors hand a refusal to their caller at once."""

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.compat.checks import TASK, finish
from tests.frameworks.support import runs
from tests.support.model_server import Script


@pytest.fixture
def spent(server):
    with otel_tokens.budget(calls=1) as budget:
        server.openai().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": TASK}])
        yield budget
    assert len(server.received) == 1


def test_instructor(server, captured, spent):
    instructor, pydantic = pytest.importorskip("instructor"), pytest.importorskip("pydantic")
    create = instructor.from_openai(server.openai()).chat.completions.create
    answer = pydantic.create_model("Answer", text=(str, ...))
    with pytest.raises(otel_tokens.BudgetExceeded):
        create(model="gpt-4o", response_model=answer, messages=[{"role": "user", "content": TASK}], max_retries=3)


def test_dspy(server, captured, spent):
    dspy = pytest.importorskip("dspy")
    model = dspy.LM("openai/gpt-4o", cache=False, api_base=f"{server.url}/v1", api_key="test")
    with dspy.context(lm=model), pytest.raises(otel_tokens.BudgetExceeded):
        dspy.Predict("question -> answer")(question=TASK)


@pytest.mark.parametrize("method", ["__call__", "acall"])
def test_a_dspy_program_has_one_run_budget(server, method):
    dspy = pytest.importorskip("dspy")

    class Pipeline(dspy.Module):
        step = dspy.ChainOfThought("question -> answer")

        def forward(self):
            return [self.step(question=TASK) for _ in range(3)]

        async def aforward(self):
            return [await self.step.acall(question=TASK) for _ in range(3)]

    server.respond = lambda body: Script(text='{"plan": "So.", "answer": "Yes."}')
    model = dspy.LM("openai/gpt-4o", cache=False, api_base=f"{server.url}/v1", api_key="test")
    refused = pytest.raises(otel_tokens.BudgetExceeded)
    with (
        capture(budget_scope="run", budget_calls=2) as captured,
        dspy.context(lm=model, adapter=dspy.JSONAdapter()),
        refused,
    ):
        finish(getattr(Pipeline(), method)())
    assert runs(captured) == [("invoke_agent Pipeline", 2)] and len(server.bills) == 2


def test_an_app_that_handles_a_refusal_can_raise_the_librarys_error(server, captured, spent):
    dspy = pytest.importorskip("dspy")
    with pytest.raises(dspy.LMError):
        try:
            server.openai().chat.completions.create(model="gpt-4o", messages=[])
        except otel_tokens.BudgetExceeded as refusal:
            raise dspy.LMError("Out of money.") from refusal
