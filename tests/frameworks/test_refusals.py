"""tenacity does not retry a refusal, unless the app asks for just that."""

import asyncio

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded

tenacity = pytest.importorskip("tenacity")
THREE_TIMES = tenacity.stop_after_attempt(3)


@pytest.fixture
def attempts(server):
    client, made = server.openai(), []

    def ask():
        made.append(1)
        client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])

    with otel_tokens.budget(calls=1):
        ask()
        made.clear()
        yield ask, made


@pytest.mark.parametrize("way", ["plain", "async", "wrapped"])
def test_a_refusal_is_raised_at_the_first_attempt(attempts, way):
    ask, made = attempts

    async def ask_async():
        ask()

    def wrapping():
        try:
            ask()
        except Exception as error:
            raise ConnectionError from error

    function = tenacity.retry(stop=THREE_TIMES)({"plain": ask, "async": ask_async, "wrapped": wrapping}[way])
    with pytest.raises(BudgetExceeded):
        asyncio.run(function()) if way == "async" else function()
    assert len(made) == 1


@pytest.mark.parametrize(
    "condition",
    [
        tenacity.retry_if_exception_type(BudgetExceeded),
        tenacity.retry_if_exception_type(OSError) | tenacity.retry_if_exception_type((KeyError, BudgetExceeded)),
        tenacity.retry_if_exception(lambda error: isinstance(error, otel_tokens.BudgetExceeded)),
    ],
)
def test_a_condition_that_names_the_refusal_retries_it(attempts, condition):
    ask, made = attempts
    with pytest.raises(tenacity.RetryError):
        tenacity.Retrying(stop=THREE_TIMES, retry=condition)(ask)
    assert len(made) == 3


def test_other_errors_are_retried(captured):
    outcomes = iter([0, 0, 1])
    assert tenacity.Retrying(stop=THREE_TIMES)(lambda: 1 / next(outcomes)) == 1
