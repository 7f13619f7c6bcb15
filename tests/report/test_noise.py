"""Whether a change is beyond the noise, what moved the total, and what a success costs."""

import random

import pytest

from otel_tokens.report.analysis.noise import Unit, interval
from tests.report.support import as_json, cli, flat

COSTS = {
    "even": lambda chance: chance.gauss(10, 1),
    "skewed": lambda chance: chance.lognormvariate(0, 1.5),
    "one in ten runs away": lambda chance: chance.gauss(1, 0.1) * (30 if chance.random() < 0.1 else 1),
    "two or three calls": lambda chance: chance.choice((2, 3)),
}


def share_found_different(cost, sizes, factor=1.0, trials=400):
    chance = random.Random(1)

    def trial():
        sides = ([Unit(cost(chance) * scale, 1) for _ in range(n)] for n, scale in zip(sizes, (1, factor), strict=True))
        found = interval(*sides)
        return bool(found and found.beyond_noise)

    return sum(trial() for _ in range(trials)) / trials


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("sizes", [(3, 3), (4, 4), (10, 10), (2, 30), (5, 100), (60, 60)], ids=str)
def test_identical_agents_seldom_differ(kind, sizes):
    assert share_found_different(COSTS[kind], sizes) <= 0.05


def test_a_real_change_is_found():
    assert share_found_different(COSTS["even"], (10, 10), factor=1.25) > 0.95


def test_the_runs_of_one_conversation_are_one_observation(spans):
    flags = "--label", "tenant", "north", "south"
    assert as_json("diff", spans, *flags)["noise"]["beyond_noise"] is False  # Six runs a side, in four conversations.
    spans.write_text(spans.read_text().replace("chat-1", "chat-0").replace("chat-2", "chat-3"))
    assert as_json("diff", spans, *flags)["noise"] is None


def test_a_total_splits_into_more_runs_and_dearer_runs(service, spans):
    result = as_json("diff", spans, "--at", "2026-03-02", "--label", "feature=chat")
    chats = [call for call in service.log if call.get("feature") == "chat"]
    before, after = ([call["cost"] for call in chats if (call["day"] > "2026-03-01") == side] for side in (False, True))
    assert (result["baseline"]["runs"], result["candidate"]["runs"]) == (len(before), len(after)) == (5, 10)
    assert result["total_change"] == pytest.approx(
        {
            "measure": "cost_usd",
            "baseline": sum(before),
            "candidate": sum(after),
            "more_runs": sum(before),
            "dearer_runs": sum(after) - 2 * sum(before),
        }
    )
    assert "from 5 more runs" in flat(cli("diff", spans, "--at", "2026-03-02", "--label", "feature=chat").stdout)


def test_labels_and_times_filter_both_sides(service, spans):
    flags = "--label", "tenant", "north", "south", "--label", "feature=chat", "--since", "2026-03-02"
    result = as_json("diff", spans, *flags)
    paid = service.cost_by("tenant", where=lambda call: call.get("feature") == "chat" and call["day"] > "2026-03-01")
    for side, tenant in (("baseline", "north"), ("candidate", "south")):
        totals = result[side]["totals"]
        assert (totals["cost_usd"], totals["successes"]) == (pytest.approx(paid[tenant,]), 2)
        assert totals["cost_per_success"] == pytest.approx(paid[tenant,] / 2)
    assert f'"south" succeeds in 2 of 4 runs, at ${paid["south",] / 2:.4f}' in flat(cli("diff", spans, *flags).stdout)
