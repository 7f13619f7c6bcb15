"""Which charts the page adds to a report. One job is drawn call by call, and traffic over time and by group."""

from otel_tokens.report.analysis.keys import BUILT_IN_KEYS, LABEL_PREFIX, TIME_KEYS
from otel_tokens.report.analysis.summary import Summary
from otel_tokens.report.render import charts, spending, traffic_charts, whatif
from otel_tokens.report.render.contents import Extras

_MOST_LABELS = 3
_FEW = 1  # The length of tables that the user did not ask for, in the unit of `rows`.
_MOST_CONVERSATIONS_IN_A_JOB = 12


def extras(summary: Summary, rows: int | None) -> Extras:
    bill = summary.bill
    if not bill.totals.calls:
        return Extras()
    bills = [bill] if bill.keys else [bill.by(key) for key in _telling_keys(summary)]
    groups = [spending.groups(each, rows and (rows if bill.keys else _FEW), wide=True) for each in bills]
    flames = list(charts.flame_graphs(summary))
    ranking = whatif.ranking(summary.analysis)
    if summary.turns and _is_one_job(summary):
        return Extras(
            [charts.context(summary), *flames, *groups],
            [ranking, *charts.lifespans(summary), charts.cumulative_cost(summary)],
            True,
        )
    keys = [key for each in bills for key in each.keys if key not in (*TIME_KEYS, "run", "conversation")]
    return Extras(
        [traffic_charts.over_time(bill, keys[0] if keys else "agent"), *flames, *groups],
        [ranking, traffic_charts.dearest(summary, rows), *charts.lifespans(summary, 1)],
        True,
    )


def _is_one_job(summary: Summary) -> bool:
    runs = summary.bill.overall.runs
    return runs.number == 1 if runs else len(summary.conversations) <= _MOST_CONVERSATIONS_IN_A_JOB


def _telling_keys(summary: Summary) -> list[str]:
    """Choose what to group by when the user has not: labels with several values that are not each run's own."""
    seen = spending.labels_seen(summary.bill)
    most = max(2, min(len(summary.turns), 2000) // 2)
    labels = sorted((key for key in seen if 1 < len(seen[key]) <= most), key=lambda key: (-len(seen[key]), key))
    keys = [LABEL_PREFIX + key if key in BUILT_IN_KEYS else key for key in labels[:_MOST_LABELS]]
    return keys + ["service"] * (len({turn.service for turn in summary.turns}) > 1)
