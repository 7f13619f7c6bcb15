"""A named part of a prompt is found again through any template, and the rest is told apart without names."""

import json
import textwrap

import pytest

import otel_tokens
from otel_tokens.advice.analysis import Analysis
from otel_tokens.conversations import sections
from tests.context.agents import Agent, Model, words

POLICY = words(600, "a policy")


@pytest.fixture(autouse=True)
def nothing_named(monkeypatch):
    for name in ("_names", "_by_anchor", "_unanchored"):
        monkeypatch.setattr(sections, name, type(getattr(sections, name))())


def sizes(captured, name):
    return [span.attributes.get(f"otel_tokens.context.section.{name}") for span in captured.named("chat")]


@pytest.mark.parametrize(
    "template",
    [
        lambda text: f"Follow this: {text} That is all.",
        lambda text: f"<policy>\n{textwrap.indent(text, '    ')}\n</policy>",
        lambda text: json.dumps({"policy": text}).replace("\\n", " \\n"),
    ],
)
def test_a_section_is_sized_through_a_template(captured, template):
    assert otel_tokens.section("policy", POLICY) is POLICY
    Agent(Model(), system=f"{words(600, 'persona')}\n{template(POLICY)}").send()
    assert sizes(captured, "policy") == [pytest.approx(600, rel=0.1)]
    assert POLICY.splitlines()[0] not in captured.spans[0].to_json()


def test_a_section_counts_for_as_long_as_the_history_keeps_it(captured):
    agent = Agent(Model())
    for turn in range(2):
        agent.chat(f"{otel_tokens.section('docs', words(500, f'doc {turn}'))}\n{words(200, turn)}")
    agent.send()
    agent.messages[3]["content"] = "[gone]"
    agent.send()
    assert sizes(captured, "docs") == [None, *(pytest.approx(size, rel=0.05) for size in (500, 1000, 500))]


def test_a_section_of_one_line(captured):
    Agent(Model(), f"{words(300, 1)} {otel_tokens.section('ticket', words(100, 2).replace(chr(10), ' '))}").send()
    assert sizes(captured, "ticket") == [pytest.approx(100, rel=0.1)]


def test_a_constant_outlasts_a_flood_of_documents_and_names_are_bounded(captured, monkeypatch):
    monkeypatch.setattr(sections, "_MAX_TEXTS", 10)
    otel_tokens.section("policy", POLICY)
    for number in range(100):
        otel_tokens.section("docs", words(60, number))
    Agent(Model(), system=POLICY).send()
    assert sizes(captured, "policy") == [pytest.approx(600, rel=0.05)]
    for number in range(100):
        otel_tokens.section(f"name {number}", words(60, number))
    assert len(sections._names) == sections.MAX_NAMES and len(sections._by_anchor) <= 2 * sections.MAX_NAMES


def test_without_names_the_fixed_part_is_told_from_the_part_that_varies(captured):
    model = Model()
    for question in range(5):
        Agent(
            model, f"Question {question}", system=f"{words(400, question)}\n{POLICY}\n{words(200, question + 50)}"
        ).send()
    [opening] = Analysis(captured.calls).openings
    assert opening.conversations == 5 and opening.fixed_first_tokens < 20
    assert (opening.fixed_tokens, opening.varying_tokens) == pytest.approx((600, 600), rel=0.05)
