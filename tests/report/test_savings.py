"""Each agent runs twice against a prompt cache, the second time as advised. The promise is held against the bills."""

from dataclasses import replace
from typing import NamedTuple

import pytest
from msgspec import structs

import otel_tokens
from otel_tokens.advice import workload
from otel_tokens.advice.analysis import Analysis
from otel_tokens.advice.policy import Policy
from otel_tokens.advice.whatif import what_if
from otel_tokens.testing import capture
from tests.context.agents import definition, words
from tests.report.caching import CachingServer
from tests.report.support import as_json, cli, flat, save

MARKER = {"cache_control": {"type": "ephemeral"}}
CLAUDE, GPT = "claude-sonnet-4-5", "gpt-5"


class Job(NamedTuple):
    model: str
    results: list[str]
    markers: str = "on"  # Or prefix, or off.
    system: str = words(1500, "rules")
    clock: bool = False
    tasks: int = 1
    documents: str = ""  # Where each task's own text goes in the system prompt: first or last.
    keep: int | None = None
    every: int = 1
    truncate: int | None = None


def sized(*sizes):
    return [words(size, f"{n} {size}") for n, size in enumerate(sizes)]


def ask_openai(server, job, system, task, results):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for n, result in enumerate(results):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": f'{{"at": {n}}}'}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": result})
    server.client.chat.completions.create(model=job.model, messages=messages, tools=[definition("look")])


def ask_anthropic(server, job, system, task, results):
    messages = [{"role": "user", "content": [{"type": "text", "text": task}]}]
    for n, result in enumerate(results):
        use = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {"at": n}}
        answer = {"type": "tool_result", "tool_use_id": f"c{n}", "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    if job.markers == "on":
        messages[-1]["content"][-1] |= MARKER
    fixed, _, varying = system.partition("\n\n") if job.markers == "prefix" else (system, "", "")
    blocks = [{"type": "text", "text": fixed} | (MARKER if job.markers != "off" else {})]
    server.client.messages.create(
        model=job.model,
        max_tokens=100,
        system=blocks + [{"type": "text", "text": varying}] * bool(varying),
        tools=[{"name": "look", "description": "Looks.", "input_schema": {"type": "object"}}],
        messages=messages,
    )


def work(job):
    # With the server's tokenizer, so that only the arithmetic is tested.
    with capture(tokenizer=str.split) as captured, CachingServer() as server, otel_tokens.run("agent") as run:
        ask, server.client = (
            (ask_anthropic, server.anthropic()) if job.model == CLAUDE else (ask_openai, server.openai())
        )
        for task in range(job.tasks):
            sent, document = [], words(800, f"document {task}")
            for turn in range(1, len(job.results) + 2):
                if job.keep is not None and turn % job.every == 0:
                    sent = ["[cleared]"] * len(sent[: -job.keep]) + sent[-job.keep :]
                system = {"first": f"{document}\n\n{job.system}", "last": f"{job.system}\n\n{document}"}
                clock = f"It is 10:{turn:02}. " * job.clock
                server.tool_calls = [("look", {"at": len(sent)})] * (turn <= len(job.results))
                ask(server, job, clock + system.get(job.documents, job.system), words(30, task), sent)
                sent += [" ".join(result.split(" ")[: job.truncate]) for result in job.results[turn - 1 : turn]]
    run.spans = captured.spans
    return run


STEPS = sized(*[300] * 10)
TWICE = [words(2000, "file"), *sized(50), words(2000, "file"), *sized(*[60] * 6)]
ONCE = [*TWICE[:2], "Unchanged since the last read.", *TWICE[3:]]
SURE = {
    "no markers": ("uncached", Job(CLAUDE, STEPS, "off"), {"markers": "on"}),
    "no marker on the history": ("uncached", Job(CLAUDE, STEPS, "prefix"), {"markers": "on"}),
    "separate questions": ("uncached", Job(CLAUDE, [], "off", tasks=12), {"markers": "prefix"}),
    "no markers, and a clock": ("uncached", Job(CLAUDE, STEPS, "off", clock=True), {"markers": "on", "clock": False}),
    "a clock": ("system_numbers", Job(GPT, STEPS, clock=True), {"clock": False}),
    "a clock on Claude": ("system_numbers", Job(CLAUDE, STEPS, clock=True), {"clock": False}),
    "documents first": ("prefix_order", Job(GPT, [], tasks=12, documents="first"), {"documents": "last"}),
    "a marker after documents": (
        "late_marker cache_overhead", Job(CLAUDE, [], tasks=12, documents="last"), {"markers": "prefix"}
    ),
    "writes that are never read": (
        "cache_overhead", Job(CLAUDE, [], system="Go.", tasks=12, documents="first"), {"markers": "off"}
    ),
    "trimming on every turn": ("history_edited", Job(CLAUDE, STEPS, keep=3), {"keep": None}),
    "a file read twice": ("duplicate", Job(GPT, TWICE), {"results": ONCE}),
    "a file read twice on Claude": ("duplicate", Job(CLAUDE, TWICE), {"results": ONCE}),
}  # fmt: skip


@pytest.mark.parametrize("name", SURE)
def test_a_sure_finding_saves_the_dollars_that_it_promised(name):
    kinds, job, fix = SURE[name]
    before, after = work(job), work(job._replace(**fix))
    assert {finding.cause or finding.kind for finding in before.analysis.sure} == set(kinds.split())
    assert before.analysis.waste_cost == pytest.approx(before.cost - after.cost, rel=0.1)
    assert after.analysis.sure == []


@pytest.mark.parametrize("host", [{"model": GPT}, {"model": CLAUDE}, {"model": CLAUDE, "markers": "prefix"}])
def test_whatif_foretells_the_second_bill(host):
    job = Job(results=sized(2000, 100, 900, 40, 1500, 300, 300, 2500, 80, 600, 200), **host)
    before = work(job)
    for flags, change in [
        ({"keep_results": 2}, {"keep": 2}),
        ({"keep_results": 2, "every": 4}, {"keep": 2, "every": 4}),
        ({"truncate_results": 480}, {"truncate": 440}),  # Eleven spaces part the twelve words of a line.
    ]:
        [option], after = before.whatif(**flags).options, work(job._replace(**change))
        assert option.cost == pytest.approx(after.cost, rel=0.04), flags
        assert option.input_tokens == pytest.approx(after.usage.input_tokens, rel=0.02)
        assert option.risk == "behavior"


def test_fewer_tokens_that_cost_more_are_never_advised():
    run = work(Job(CLAUDE, STEPS))
    [clearing] = run.whatif(keep_results=3).options
    assert clearing.input_tokens < run.usage.input_tokens and clearing.cost > run.cost
    assert all(option.cost < run.cost for option in run.whatif().options)
    assert run.findings == []


def test_a_compaction_is_one_more_call_and_a_shorter_history():
    run = work(Job(CLAUDE, sized(*[3000] * 6), "off"))
    sizes = [turn.usage.input_tokens for turn in run.turns]
    [option] = run.whatif(compact_at=sizes[4] - 1).options
    after = [sizes[0] + 2000 + size - sizes[4] for size in sizes[4:]]
    assert option.input_tokens == pytest.approx(sum(sizes[:5]) + sum(after), rel=0.005)
    assert option.cost - run.cost == pytest.approx((option.input_tokens - sum(sizes)) * 3e-6 + 2000 * 15e-6)


def test_no_saving_is_promised_below_the_models_minimum():
    assert work(Job(CLAUDE, [], "off", system=words(300, "rules"), tasks=12)).findings == []


def with_pauses(minutes):
    """The calls of a run in which every third call comes after a pause, and so finds the cache empty."""
    turns, clock = [], 0
    for number, turn in enumerate(work(Job(CLAUDE, STEPS)).turns):
        usage, is_late = turn.usage, number % 3 == 2
        clock += minutes * 60 if is_late else 5
        if is_late:
            extra = usage.cache_read_tokens * (3_750_000 - 300_000)
            turn.cost = structs.replace(turn.cost, total=turn.cost.total + extra, input=turn.cost.input + extra)
            usage = replace(usage, cache_read_tokens=0, cache_write_tokens=usage.input_tokens)
        turns.append(structs.replace(turn, start=turn.start + clock, usage=usage))
    return turns


@pytest.mark.parametrize(("minutes", "pays"), [(20, True), (600, False)])
def test_a_longer_lifetime_is_advised_only_where_it_pays(minutes, pays):
    turns = with_pauses(minutes)
    [finding] = Analysis(turns).findings
    assert (finding.kind, finding.cause, finding.turns) == ("cache_break", "expired", (3, 6, 9))
    sizes = [turn.usage.input_tokens for turn in turns]
    for_an_hour = (2 * sizes[-1] + 0.1 * sum(sizes[:-1])) * 3e-6
    saving = sum(turn.cost.input for turn in turns) / 1e12 - for_an_hour
    assert (finding.policy, finding.saving_cost) == (("--cache 1h", pytest.approx(saving)) if pays else ("", 0))


def test_a_cache_that_promises_nothing_gives_a_range():
    [option] = work(Job(GPT, STEPS, clock=True)).whatif(stable_prefix=True).options
    assert option.cost_range[0] < option.cost < option.cost_range[1]
    assert work(Job(CLAUDE, STEPS, "off")).whatif(cache="on").options[0].cost_range is None


def test_a_sample_of_the_conversations_gives_nearly_the_same_bill():
    turns = work(Job(CLAUDE, sized(300), "off", tasks=30)).turns
    histories = Analysis(turns).histories
    sample = workload.conversations_of(histories, None, max_calls=20)
    assert len(sample) == 10
    whole = what_if(turns, Policy(cache="on")).options[0].cost
    assert workload.Workload("", sample).bill(Policy(cache="on")).cost / 1e12 == pytest.approx(whole, rel=0.15)


def test_the_command_ranks_policies_and_says_when_the_apps_own_loses(tmp_path):
    run = work(Job(CLAUDE, STEPS, "off"))
    path = save(tmp_path / "run.jsonl", run.spans)
    result = as_json("whatif", path)
    best = result["options"][0]
    assert result["recorded"] == {"cost_usd": pytest.approx(run.cost), "input_tokens": run.usage.input_tokens}
    assert (best["policy"], best["risk"]) == ("--cache on", "none")
    assert as_json("whatif", path, *best["policy"].split())["options"] == [best]
    assert "cache_control" in cli("whatif", path).stdout
    assert cli("report", path, "--max-waste", "20").exit_code == 1

    trimming = save(tmp_path / "trimming.jsonl", work(Job(CLAUDE, STEPS, keep=3)).spans)
    assert "own trimming of its history costs $" in flat(cli("whatif", trimming).stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--every 5", "--every needs --keep-results or --clear-old"),
        ("--keep-results 2.5", "--keep-results must be a whole number"),
        ("--compact-at 0", "--compact-at must be a whole number, 1 or more"),
        ("--cache 2h", "'2h' is not one of"),
    ],
)
def test_a_policy_that_makes_no_sense_is_bad_input(coder, flags, message):
    done = cli("whatif", coder.path, *flags.split())
    assert done.exit_code == 2 and message in done.stderr


def test_a_turn_with_more_blocks_than_the_lookback_is_named():
    job = Job(CLAUDE, sized(*[100] * 48))
    with capture(tokenizer=str.split), CachingServer() as server, otel_tokens.run("agent") as run:
        server.client = server.anthropic()
        for results in range(0, 49, 12):
            ask_anthropic(server, job, job.system, "Go.", job.results[:results])
    [finding] = run.analysis.sure
    assert (finding.cause, finding.turns) == ("lookback", (3, 4, 5))
    missed = sum(turn.usage.input_tokens - run.turns[1].usage.cache_read_tokens for turn in run.turns[:-1])
    assert finding.saving_cost == pytest.approx(missed * (3.75 - 0.3) * 1e-6, rel=0.02)


def test_markers_are_not_credited_with_the_cache_of_another_host():
    claude, silent = work(Job(CLAUDE, STEPS, "off")), []
    for turn in work(Job(GPT, STEPS)).turns:
        cost = structs.replace(
            turn.cost, total=turn.usage.input_tokens * 1_250_000, input=turn.usage.input_tokens * 1_250_000
        )
        silent.append(structs.replace(turn, usage=replace(turn.usage, cache_read_tokens=0), cost=cost))
    assert Analysis([*claude.turns, *silent]).waste_cost == pytest.approx(claude.analysis.waste_cost)
    assert what_if(silent, Policy(cache="on")).options[0].cost < what_if(silent).recorded.cost / 2
