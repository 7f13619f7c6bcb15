"""The `token_usage` fixture, the `token_budget` marker and a line of totals.

pytest loads this in every project that has otel-tokens installed, so it imports the rest only for a test that asks.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from otel_tokens.testing import Captured

_FIXTURE, _MARKER = "token_usage", "token_budget"
_BREACHES = "otel_tokens_breaches"  # On a test's item.
_USAGE = "otel_tokens_usage"  # On its last report, which reaches the controller under pytest-xdist.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("otel-tokens").addoption(
        "--otel-tokens", action="store_true", help="Count the model calls of every test, and print their totals."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARKER}(tokens=N, usd=X, calls=N, ...): refuse the test's model calls past a limit, and fail it."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    is_wanted = item.get_closest_marker(_MARKER) or item.config.getoption("otel_tokens")
    if is_wanted and hasattr(item, "fixturenames") and _FIXTURE not in item.fixturenames:
        item.fixturenames = [*item.fixturenames, _FIXTURE]  # A copy, since a test's parameter sets share the list.


@pytest.fixture
def token_usage(request: pytest.FixtureRequest) -> Iterator[Captured]:
    """The test's model calls, in every thread and task: `calls`, `usage`, `cost`, `findings` and `spans`."""
    from otel_tokens import engine
    from otel_tokens.testing import capture

    app, item = engine.active, request.node
    budgets = _budgets(item)
    with capture(**(vars(app.settings) if app else {})) as captured:
        if test := engine.active:
            if app:
                test.take_over(app)
            test.imposed_budgets += budgets
        yield captured
    totals = captured.totals
    usage = totals.usage
    figures = [totals.calls, usage.input_tokens, usage.output_tokens, totals.known_cost]
    setattr(item, _USAGE, [*figures, totals.unpriced_calls + totals.partial_calls, totals.estimated_calls])


def _budgets(item: pytest.Item) -> tuple[Any, ...]:
    from otel_tokens.scope.budget import Budget

    if not (marker := item.get_closest_marker(_MARKER)):
        return ()
    if marker.args:
        pytest.fail(f"{_MARKER} takes its limits by name, as in {_MARKER}(usd=0.05)", pytrace=False)
    breaches: list[str] = []
    setattr(item, _BREACHES, breaches)

    def note(event: Any) -> None:
        if event.kind == "exceeded" and event.action == "block":
            why = "" if event.reason == "limit" else f" ({event.reason})"
            breaches.append(f"The test's {_MARKER} of {event.unit}={event.limit:,.10g} was exceeded{why}.")
        if callback := marker.kwargs.get("on_event"):
            callback(event)

    return (Budget(**{"name": "test", "warn_at": None, **marker.kwargs, "on_event": note}),)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call" and report.passed and (breaches := getattr(item, _BREACHES, None)):
        report.outcome, report.longrepr = "failed", breaches[0]  # The agent swallowed the refusal.
    if report.when == "teardown" and hasattr(item, _USAGE):
        setattr(report, _USAGE, getattr(item, _USAGE))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    tests = [(getattr(report, _USAGE), report.nodeid) for report in reports if getattr(report, _USAGE, [0])[0]]
    if not tests:
        return
    from otel_tokens.advice.wording import money
    from otel_tokens.model import PICO
    from otel_tokens.report.wording import plural

    calls, sent, written, cost, incomplete, estimated = map(sum, zip(*(usage for usage, _ in tests), strict=True))
    about = "~" if estimated else ""
    dollars = "cost unknown" if incomplete and not cost else (">" if incomplete else about) + money(cost / PICO)
    _, largest = max(tests, key=lambda test: (0 if incomplete else test[0][3], test[0][1] + test[0][2]))
    terminalreporter.write_line(
        f"otel-tokens: {plural(calls, 'call')} in {plural(len(tests), 'test')}, {about}{sent:,} tokens in, "
        f"{about}{written:,} out, {dollars}" + (f"; most in {largest}" if len(tests) > 1 else "")
    )
