import pickle
from decimal import Decimal

import pytest

import otel_tokens
from otel_tokens import BudgetExceeded, ConfigurationError
from otel_tokens.settings import Settings
from otel_tokens.testing import capture
from tests.budgets.support import PASSWORD, chat


async def coroutine(event):
    pass


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({}, "needs a limit"),
        ({"tokens": None, "name": "x"}, "needs a limit"),
        ({"tokens": -1}, "tokens"),
        ({"tokens": 1.5}, "whole number"),
        ({"tokens": True}, "tokens"),
        ({"tokens": "50k"}, "50k"),
        ({"usd": float("nan")}, "usd"),
        ({"usd": float("inf")}, "usd"),
        ({"usd": "1e999999999"}, "usd"),
        ({"call_input_tokens": -5}, "call_input_tokens"),
        ({"calls": 1, "warn_at": 80}, "warn_at"),
        ({"calls": 1, "warn_at": 0}, "warn_at"),
        ({"calls": 1, "per": "year"}, "minute, hour, day, week, month"),
        ({"calls": 1, "action": "blok"}, "block, warn"),
        ({"calls": 1, "on_store_error": "ignore"}, "block, allow"),
        ({"calls": 1, "wait": -1}, "wait"),
        ({"repeats": 1}, "at least 2"),
        ({"calls": 1, "ttl": 60}, "ttl is for"),
        ({"calls": 1, "ttl": 60, "per": "day"}, "ttl is for"),
        ({"calls": 1, "name": ""}, "name"),
        ({"calls": 1, "key": object()}, "address"),
        ({"calls": 1, "key": "k" * 1000}, "256"),
        ({"calls": 1, "on_event": coroutine}, "async"),
        ({"calls": 1, "on_event": 5}, "function"),
        ({"calls": 1, "store": ""}, "redis://"),
        ({"calls": 1, "store": "sqlite://relative.db"}, "ABSOLUTE"),
        ({"calls": 1, "store": object()}, "URL"),
    ],
)
def test_nonsense_is_an_error_at_once(options, mention):
    with pytest.raises(ConfigurationError, match=mention):
        otel_tokens.budget(**options)


def test_a_misspelt_unit_is_named():
    with pytest.raises(TypeError, match="token'"):
        otel_tokens.budget(token=5)


@pytest.mark.parametrize(
    "url",
    [
        f"rediz://:{PASSWORD}@127.0.0.1",
        f"redis://user:{PASSWORD}/more@127.0.0.1",
        f"redis://:123#{PASSWORD}@127.0.0.1",
        f"redis://:{PASSWORD}@127.0.0.1:port",
        f"redis://:{PASSWORD}@127.0.0.1?misspelt=1",
    ],
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(ConfigurationError) as caught:
        otel_tokens.budget(calls=1, store=url)
    assert PASSWORD not in str(caught.value)
    assert PASSWORD not in repr(Settings.load({"budget_store": url}))


def test_numbers_as_people_write_them():
    budget = otel_tokens.budget(tokens=5e4, input_tokens="40_000", usd=Decimal("0.10"), calls=0)
    assert budget.remaining == (50_000, 40_000, None, 0.1, 0)


@pytest.mark.parametrize(
    ("variables", "mention"),
    [
        ({"TOKENS": "50,000"}, "OTEL_TOKENS_BUDGET_TOKENS"),
        ({"USD": "$5"}, "OTEL_TOKENS_BUDGET_USD"),
        ({"TOKEN": "5"}, "OTEL_TOKENS_BUDGET_TOKEN: not"),
        ({"CALLS": "5", "SCOPE": "agent"}, "process, run"),
        ({"NAME": "nightly"}, "needs a limit"),
        ({"SCOPE": "run"}, "needs a limit"),
        ({"CALLS": "5", "SCOPE": "run", "PER": "day"}, "no period"),
    ],
)
def test_nonsense_in_variables(monkeypatch, variables, mention):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_TOKENS_BUDGET_{name}", value)
    with pytest.raises(ConfigurationError, match=mention), capture():
        pass


def test_a_budget_without_instrumentation_says_so(caplog):
    with otel_tokens.Budget(calls=1):
        assert "instrument()" in caplog.text


def test_the_refusal_can_be_pickled_and_acted_on(client, server, name):
    server.script(input=900, output=50)
    with otel_tokens.budget(tokens=1000, name=name, key="acme"), pytest.raises(RuntimeError) as caught:
        chat(client)
        chat(client, 2000)
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is BudgetExceeded
    assert (error.name, error.key, error.unit, error.limit, error.used) == (name, "acme", "tokens", 1000, 950)
    assert str(error) == (
        f"Budget '{name}' for 'acme' has used 950 of 1,000 tokens, and this call needs {error.needed:,} tokens. "
        "Nothing was sent. Make a smaller call, or raise the limit."
    )
