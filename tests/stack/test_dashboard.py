"""Every panel's query, on the real Prometheus, against the model server's log."""

import json
import re
from collections import Counter
from string import Template

import pytest

from tests.stack.launch import finish, start
from tests.stack.servers import CONFIG, eventually, get_json
from tests.support.model_server import Script, default_tokenizer

DASHBOARD = json.loads((CONFIG / "grafana/dashboards/otel-tokens.json").read_text())
USD_PER_MILLION = {"gpt-4o": (2.5, 1.25, 10), "gpt-4o-mini": (0.15, 0.075, 0.6)}  # In, cached and out.
SERVICES = ("dashboard-web", "dashboard-batch")


def answers(prometheus, span):
    """Each panel's series by their legends, with the variables filled in as Grafana does."""
    variables = {"service": f"({'|'.join(SERVICES)})", "label": "tenant", "__range": span, "__interval": span}
    found = {}
    for panel in DASHBOARD["panels"]:
        [target] = panel["targets"]
        legend = re.sub(r"\{\{(\w+)\}\}", r"%(\1)s", target.get("legendFormat", ""))
        found[Template(panel["title"]).substitute(variables)] = {
            legend % (dict.fromkeys(re.findall(r"\((\w+)\)s", legend), "") | series["metric"]): float(
                series["value"][1]
            )
            for series in prometheus.query(Template(target["expr"]).substitute(variables))
        }
    return found


def test_every_panel_agrees_with_the_bill(stack, server):
    log = []

    def model(body):
        if "user" not in body:
            return Script()
        sent = default_tokenizer(body)
        script = Script(input=sent, cache_read=1024 if sent > 4000 else 0, output=30)
        log.append((*json.loads(body["user"]), body["model"], script))
        return script

    server.respond = model
    apps = [start("tenants", server, stack.collector, name, OTEL_TOKENS_METRIC_LABELS="tenant") for name in SERVICES]
    savings = sum(float(finish(app)[0]) for app in apps)
    assert savings > 0 and len(log) == 18

    def total(measure, place=None):
        sums = Counter()
        for entry in log:
            sums["" if place is None else entry[place]] += measure(entry[3], entry[4])
        return dict(sums)

    def cost(model, bill):
        counts = bill.input - bill.cache_read, bill.cache_read, bill.output
        return sum(count * rate for count, rate in zip(counts, USD_PER_MILLION[model], strict=True)) / 1e6

    def hit_rate(place=None):
        sent = total(lambda _, bill: bill.input, place)
        return {name: read / sent[name] for name, read in total(lambda _, bill: bill.cache_read, place).items()}

    expected = {
        "Spend": total(cost),
        "Calls": {"": len(log)},
        "Cache hit rate": hit_rate(),
        "Sure savings": {"": savings},
        "Budgets exceeded": {"": 2},
        "Uncounted calls": {"": 2},
        **dict.fromkeys(("Spend over time, by service", "Spend by service"), total(cost, 0)),
        **dict.fromkeys(("Spend over time, by tenant", "Spend by tenant"), total(cost, 1)),
        "Spend by agent": total(cost, 2),
        "Spend by model": total(cost, 3),
        "Cache hit rate by model": hit_rate(3),
        "Sure savings by agent": {"support": savings},
        "Budgets used": {"per-night (calls)": 1},
        "Budget trips": {"per-night warning": 2, "per-night exceeded": 2},
    }

    def agrees():
        found = answers(stack.prometheus, "3600s")
        context, uncounted = found.pop("Context by category"), found.pop("Uncounted calls by kind")
        assert found == {title: pytest.approx(series, abs=5e-6) for title, series in expected.items()}
        assert sum(context.values()) == total(lambda _, bill: bill.input)[""]
        assert max(context, key=context.get) == "tool_results"
        assert [("speech" in name, calls) for name, calls in uncounted.items()] == [(True, 2)]
        return True

    eventually(agrees, 40)
    # A period that starts after the traffic holds none of it.
    eventually(lambda: answers(stack.prometheus, "5s")["Spend by service"] == dict.fromkeys(SERVICES, 0), 20)

    service, label = DASHBOARD["templating"]["list"][1:]
    metric, name = re.fullmatch(r"label_values\((\w+), (\w+)\)", service["query"]).groups()
    values = get_json(stack.prometheus.address, f"/api/v1/label/{name}/values", **{"match[]": metric})["data"]
    assert set(SERVICES) <= set(values)
    names = get_json(stack.prometheus.address, "/api/v1/labels")["data"]
    assert [key for name in names for key in re.findall(label["regex"].strip("/"), name)] == ["tenant"]
