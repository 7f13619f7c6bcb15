"""Comparisons, projections and gates."""

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.report.support import RULES, as_json, ask, cli, flat, save, section, source_code, work


@pytest.fixture
def record(server, tmp_path):
    """Saves one run for each count of input tokens."""

    def record(name, *inputs, model="gpt-4o", agents=(), output=0):
        with capture() as captured:
            for place, tokens in enumerate(inputs):
                with otel_tokens.run(agents[place] if agents else "agent"):
                    ask(server, model, input=tokens, output=output)
        return save(tmp_path / f"{name}.jsonl", captured.spans)

    return record


def test_both_directions_are_named(record):
    text = flat(cli("diff", record("old", 39_452), record("new", 25_520)).stdout)
    assert text.startswith('"new" against the baseline "old" "new" uses 35% fewer tokens than "old"')
    assert '25,520 against 39,452. The other way round, "old" uses 55% more tokens than "new".' in text
    assert "It costs 35% less: $0.0638 against $0.0986." in text


def test_repeated_runs_give_means_and_spread(record):
    paths = record("a", 1000, 9000, 2000), record("b", 2500, 1500)
    result = as_json("diff", *paths)
    assert result["baseline"]["measures"]["total_tokens"] == {"mean": 4000, "median": 2000, "low": 1000, "high": 9000}
    assert result["change"]["total_tokens"] == -0.5
    assert sum(each["difference"] for each in result["categories"]) == pytest.approx(2000 - 4000)
    assert "range 1,000 to 9,000 1,500 to 2,500" in section(cli("diff", *paths).stdout, "Side by side")
    assert as_json("diff", *paths, "--per", "total")["change"]["total_tokens"] == pytest.approx(-2 / 3)
    assert "may be noise" in cli("diff", paths[0], record("c", 1500)).stdout


def test_the_steps_of_one_job_are_compared_as_a_whole(record):
    paths = record("a", 1000), record("b", 1000, 1000, agents=["planner", "coder"])
    assert as_json("diff", *paths)["change"]["total_tokens"] == 1
    assert as_json("diff", *paths, "--per", "run")["change"]["total_tokens"] == 0


def test_labels_in_one_file_and_what_explains_the_difference(server, captured, tmp_path):
    with otel_tokens.run("experiment"):
        with otel_tokens.run("assistant", labels={"design": "prompt"}) as prompt:
            work(server, [], tools=(), rules=RULES + source_code("data", 900))
        with otel_tokens.run("assistant", labels={"design": "tools"}) as tools, otel_tokens.run("helper"):
            work(server, [("read_file", "a", source_code("data", 20))])
    path = save(tmp_path / "runs.jsonl", captured.spans)
    result = as_json("diff", path, "--label", "design")
    assert result["change"]["total_tokens"] == tools.usage.total_tokens / prompt.usage.total_tokens - 1
    fewer = prompt.categories["system"] - tools.categories["system"]
    assert result["explanation"][0] == f'"tools" spends {fewer:,} fewer tokens on system prompt.'
    assert "more tokens on tool definitions" in result["explanation"][1]
    assert as_json("diff", path, "--label", "design", "tools", "prompt")["baseline"]["name"] == "tools"
    assert cli("report", path, "--label", "design=tools").stdout == tools.report()
    assert "the values of design are prompt and tools" in cli("diff", path, "--label", "design", "prompt", "x").stderr
    assert "the labels are design" in cli("diff", path, "--label", "desing").stderr


def test_projection_and_other_models(record):
    path = record("a", 100_000, 300_000, model="gpt-4.1", output=1000)
    flags = "--runs-per-day", "30,000", "--price-as", "gpt-4o-mini"
    recorded, mini = as_json("report", path, *flags)["projection"]["costs_usd"]
    assert recorded["per_day"] == pytest.approx((0.2 * 2 + 0.001 * 8) * 30_000)
    assert mini["per_month"] == pytest.approx((0.2 * 0.15 + 0.001 * 0.6) * 30_000 * 30)
    assert mini["calls_over_window"] == 1
    assert "as recorded $0.4080 $12,240.00 $367,200.00" in section(cli("report", path, *flags).stdout, "Projection")
    lines = section(cli("diff", path, record("b", 100_000, model="gpt-4.1"), *flags).stdout, "Projection")
    assert "a day $12,240.00 $6,000.00 -$6,240.00" in lines
    assert as_json("report", path, "--price-as", "deepseek/deepseek-chat")["projection"]["costs_usd"][1]["per_run"]
    unknown = cli("report", path, "--price-as", "homemade")
    assert unknown.exit_code == 2 and "no price is known for 'homemade'" in unknown.stderr


@pytest.mark.parametrize(
    ("gate", "met", "failed"),
    [
        ("--max-tokens", "64,000", "63999"),
        ("--max-cost", "$0.16", "0.1599"),
        ("--max-context", "32k", "31,999"),
        ("--max-window", "25%", "24.9"),
    ],
)
def test_a_limit_holds_up_to_its_value(record, gate, met, failed):
    path = record("a", 32_000, 32_000)
    assert cli("report", path, gate, met).exit_code == 0
    result = cli("report", path, gate, failed)
    assert result.exit_code == 1 and section(result.stdout, "Gates")[0].startswith("FAIL")
    assert cli("report", path, gate, failed, "--json").exit_code == 1


def test_the_waste_limit(coder):
    share = 100 * max(
        coder.run.analysis.waste_tokens / coder.run.usage.input_tokens, coder.run.analysis.waste_cost / coder.run.cost
    )
    assert [cli("report", coder.path, "--max-waste", share + step).exit_code for step in (0.1, -0.1)] == [0, 1]


@pytest.mark.parametrize("limit", ["nan", "inf", "-1", "0,5", "0,500", "", "ten", "1e9999"])
def test_a_limit_that_is_no_number_is_bad_input(coder, limit):
    assert cli("report", coder.path, "--max-cost", limit).exit_code == 2


@pytest.mark.parametrize("gate", ["tokens", "cost", "context", "window", "waste"])
def test_no_calls_pass_no_gate(gate):
    result = cli("report", f"--max-{gate}", 100, input='{"resourceSpans": []}')
    assert result.exit_code == 1 and "there are no model calls" in result.stdout


def test_what_is_unknown_passes_no_gate(record, tmp_path):
    unpriced, priced = record("a", 100, model="homemade"), record("b", 100)
    assert "no price for homemade" in cli("report", unpriced, "--max-cost", 100).stdout
    assert [cli("report", unpriced, f"--max-{gate}", 100).exit_code for gate in ("cost", "window", "tokens")] == [
        1,
        1,
        0,
    ]
    assert cli("diff", priced, unpriced, "--max-increase", 5).exit_code == 1
    assert cli("diff", unpriced, unpriced, "--max-increase", 5).exit_code == 0
    assert cli("diff", unpriced, unpriced, "--max-increase", 5, "--on", "cost").exit_code == 1
    assert cli("diff", priced, "-", "--max-increase", 5, input='{"resourceSpans": []}').exit_code == 2


def test_max_increase_watches_tokens_and_cost(record):
    base, larger = record("a", 1000, model="gpt-4o-mini"), record("b", 1100, model="gpt-4o-mini")
    assert [cli("diff", base, larger, "--max-increase", limit).exit_code for limit in ("10%", "9.9")] == [0, 1]
    assert [cli("diff", larger, base, "--max-increase", limit).exit_code for limit in ("-9", "-10")] == [0, 1]
    dearer = record("c", 1000)
    assert cli("diff", base, dearer, "--max-increase", 10).exit_code == 1
    assert cli("diff", base, dearer, "--max-increase", 10, "--on", "tokens").exit_code == 0


def test_a_few_dear_runs_decide_the_headline_and_the_gate(record):
    result = cli("diff", record("a", 1000, 1000, 1000), record("b", 800, 800, 4400), "--max-increase", "5")
    assert result.exit_code == 1
    assert "100% more" in result.stdout and "a mean of 2,000" in result.stdout
    assert "median 1,000 800" in section(result.stdout, "Side by side")
