"""Libraries that retry or wrap errors hand a refusal to their caller at once."""

import pytest

import otel_tokens
from tests.compat.checks import TASK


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


def test_an_app_that_handles_a_refusal_can_raise_the_librarys_error(server, captured, spent):
    dspy = pytest.importorskip("dspy")
    with pytest.raises(dspy.LMError):
        try:
            server.openai().chat.completions.create(model="gpt-4o", messages=[])
        except otel_tokens.BudgetExceeded as refusal:
            raise dspy.LMError("Out of money.") from refusal
