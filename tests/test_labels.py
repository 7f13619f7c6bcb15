"""Labels reach call spans and metrics, from runs, from the process and from the caller's baggage."""

import pytest
from opentelemetry import baggage, context

import otel_tokens
from otel_tokens.telemetry import series
from otel_tokens.testing import capture
from tests.contract.drivers import MESSAGES

LABEL = "otel_tokens.run.label."


@pytest.fixture
def ask(server):
    client = server.openai()
    return lambda: client.chat.completions.create(model="gpt-4o-mini", messages=MESSAGES)


def labels(holder):
    return {key.removeprefix(LABEL): value for key, value in holder.attributes.items() if key.startswith(LABEL)}


def by_tenant(points):
    sums = {}
    for point in points:
        tenant = labels(point).get("tenant")
        sums[tenant] = sums.get(tenant, 0) + (point.sum if hasattr(point, "sum") else point.value)
    return sums


def test_the_innermost_run_wins_over_outer_runs_the_baggage_and_the_process(ask, monkeypatch):
    monkeypatch.setenv("OTEL_TOKENS_LABELS", "release=41, tenant=nobody, feature=none")
    monkeypatch.setenv("OTEL_TOKENS_BAGGAGE_LABELS", "tenant,feature")
    sent = baggage.set_baggage("email", "private", baggage.set_baggage("tenant", "n" * 9000))
    with capture() as captured:
        ask()
        token = context.attach(sent)
        with otel_tokens.run("outer", labels={"feature": "chat", "step": 1}) as run:
            with otel_tokens.run("inner", labels={"feature": "search"}):
                ask()
            ask()
        context.detach(token)
    inherited = {"release": "41", "tenant": "n" * 256, "step": "1"}
    inside = [inherited | {"feature": "search"}, inherited | {"feature": "chat"}]
    assert [labels(span) for span in captured.named("chat")] == [
        {"release": "41", "tenant": "nobody", "feature": "none"},
        *inside,
    ]
    assert [labels(span) for span in captured.named("invoke_agent")] == [turn.labels for turn in run.turns] == inside


def test_a_failed_call_has_its_labels(server, ask, captured):
    server.script(status=500)
    with otel_tokens.run(labels={"tenant": "north"}), pytest.raises(Exception, match="500"):
        ask()
    assert labels(captured.named("chat")[0]) == {"tenant": "north"}


def test_values_past_the_limit_share_one_series_and_every_metric_adds_up(server, ask, monkeypatch):
    monkeypatch.setattr(series, "MAX_LABELLED_POINTS", 15)
    with capture(metric_labels=["tenant"]) as captured:
        ask()
        for number in [*range(20), 0, 19]:
            with otel_tokens.run("support", labels={"tenant": number, "request": "not chosen"}):
                ask()
    bill = server.bills[0]
    for name, own, each in [
        ("otel_tokens.cost", 15, captured.cost / 23),
        ("otel_tokens.calls", 7, 1),
        ("otel_tokens.tokens", 3, bill.input + bill.output),
        ("otel_tokens.context.tokens", 1, bill.input),
        ("gen_ai.client.token.usage", 1, bill.input + bill.output),
    ]:
        calls = {None: 1, **{str(number): 1 for number in range(own)}, "0": 2, "_OTHER": 21 - own}
        points = captured.metric(name)
        assert by_tenant(points) == pytest.approx({tenant: count * each for tenant, count in calls.items()})
        assert {key for point in points for key in labels(point)} == {"tenant"}


def test_no_label_is_on_a_metric_unless_it_is_chosen(ask, captured):
    with otel_tokens.run(labels={"tenant": "north"}):
        ask()
    assert by_tenant(captured.metric("otel_tokens.calls")) == {None: 1}


@pytest.mark.parametrize(("given", "recorded"), [("success", "success"), (False, "failure"), (None, None)])
def test_a_run_records_its_outcome(captured, given, recorded):
    with otel_tokens.run("job") as run:
        run.outcome = given
    assert captured.spans[0].attributes.get("otel_tokens.run.outcome") == run.outcome == recorded
