"""The ranking of policies, as text, as a section of the page, and as JSON."""

from collections.abc import Sequence

from otel_tokens.advice.analysis import Analysis
from otel_tokens.advice.policy import SURE
from otel_tokens.advice.whatif import Option, WhatIf, what_if
from otel_tokens.advice.wording import describe, evidence
from otel_tokens.model import Json
from otel_tokens.report.render.layout import Code, Document, Element, Item, Line, Section
from otel_tokens.report.render.whatif_code import code_for
from otel_tokens.report.wording import plural, price

VERSION = 1


def ranking(analysis: Analysis) -> Section | None:
    result = what_if(analysis.turns, None, analysis.prices, analysis.histories)
    return Section("What if", _elements(result), "the same calls, billed again") if result.options else None


def whatif_document(result: WhatIf, notes: Sequence[str] = (), left_out: int = 0) -> Document:
    """Lay out the options. `left_out` are the calls of a large source that were not analysed."""
    recorded = result.recorded
    cost = "an unknown cost" if recorded.cost is None else price(recorded.cost)
    lead = [Line("Each option bills the same calls again, and assumes that the agent acts the same.")]
    if not result.app:
        lead = [Line("No policy can be tried, because no call says what was in its context.")]
    elif not result.options:
        lead = [Line("None of the policies that were tried would lower this bill enough to be worth its risk.")]
    risks = {option.risk for option in result.options}
    sections = [
        Section("Options", _elements(result), "sure ones first" if len(risks) > 1 else ""),
        Section("Notes", [Line(note, "quiet") for note in (*result.notes, *notes)]),
    ]
    headline = f"As recorded: {cost} for {plural(recorded.input_tokens, 'input token')}"
    headline += f", without the last {plural(left_out, 'call')}" if left_out else ""
    return Document("", headline, lead, [section for section in sections if section.elements])


def whatif_json(result: WhatIf, notes: Sequence[str] = (), left_out: int = 0) -> Json:
    return {
        "format": "otel-tokens/whatif",
        "version": VERSION,
        "recorded": {"cost_usd": result.recorded.cost, "input_tokens": result.recorded.input_tokens},
        "calls_left_out": left_out,
        "options": [
            {
                "policy": option.policy,
                "risk": option.risk,
                "cost_usd": option.cost,
                "cost_range_usd": option.cost_range,
                "cost_if_refetched_usd": option.cost_if_refetched,
                "input_tokens": option.input_tokens,
                "needed_later": option.needed_later,
                "overflows": option.overflows,
                "description": describe(option.settings),
                "code": code_for(option.settings, result.app),
            }
            for option in result.options
        ],
        "notes": [*result.notes, *notes],
    }


def _elements(result: WhatIf) -> list[Element]:
    """List the options. What an earlier one has said or shown, a later one does not repeat."""
    elements: list[Element] = []
    base, shown = "", set[str]()
    for option in result.options:
        action = describe(option.settings)
        if base and action.startswith(base):
            action = f"As the first, and: {action.removeprefix(base).lstrip()}"
        base = base or (action if option.risk == SURE else "")
        elements.append(Item(option.policy, _figure(option, result), _detail(option), action))
        code = code_for(option.settings, result.app)
        if code and not shown.issuperset(lines := code.split("\n")):
            elements.append(Code(code))
            shown.update(lines)
    return elements


def _figure(option: Option, result: WhatIf) -> str:
    before = result.recorded
    if option.cost is not None and before.cost:
        return f"{price(option.cost)}, {option.cost / before.cost - 1:+.0%}"
    return f"{plural(option.input_tokens, 'token')}, {option.input_tokens / (before.input_tokens or 1) - 1:+.0%}"


def _detail(option: Option) -> str:
    if option.risk == SURE:
        sentences = ["No risk: the model gets the same information."]
    else:
        sentences = ["A bet: the model would see less.", evidence(option.needed_later)]
        if option.needed_later is None and not option.settings.tools_on_demand:
            sentences.append("We cannot tell whether it needed that.")
    if option.cost_if_refetched is not None:
        sentences.append(f"If it fetched those again, the bill would be {price(option.cost_if_refetched)}.")
    if option.cost_range:
        low, high = map(price, option.cost_range)
        sentences.append(f"This cache promises no hit, so expect {low} to {high}." if low != high else "")
    if option.overflows:
        sentences.append("Some prompts would not fit in the model's window.")
    return " ".join(filter(None, sentences))
