"""Three days of a service with tenants, and the model server's own log of them."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import otel_tokens
from otel_tokens.testing import capture
from tests.report.support import ask, otlp
from tests.support.model_server import ModelServer

FIRST_DAY = datetime(2026, 3, 1, tzinfo=UTC)
USD_PER_MILLION = {"gpt-4o": (2.5, 10), "gpt-4o-mini": (0.15, 0.6)}
FORMULA = '=HYPERLINK("x")'


class Service(NamedTuple):
    spans: list  # Each as a line of OTLP JSON.
    log: list  # For each call: its cost, and the facts by which a report may group it.

    def write(self, path, spans=None):
        path.write_text("".join(self.spans if spans is None else spans), encoding="utf-8")
        return path

    def cost_by(self, *keys, where=lambda call: True):
        costs = Counter()
        for call in filter(where, self.log):
            costs[tuple(call.get(key) for key in keys)] += call["cost"]
        return dict(costs)


def record():
    spans, log = [], []
    with ModelServer() as server, capture() as captured:

        def call(model, tokens, **facts):
            ask(server, model, input=tokens, output=100)
            bill, (sent, received) = server.bills[-1], USD_PER_MILLION[model]
            log.append({"cost": (bill.input * sent + bill.output * received) / 1e6, "model": model, **facts})

        for number in range(18):
            at, done = FIRST_DAY + timedelta(hours=4 * number + 3, minutes=30), len(captured.spans)
            facts = {"at": at, "day": f"{at:%Y-%m-%d}", "hour": f"{at:%Y-%m-%dT%H}:00Z", "service": f"web-{number % 2}"}
            if number % 6 == 5:
                call("gpt-4o-mini", 300, **facts)
            else:
                labels = {"tenant": ("north", "south", FORMULA)[number % 3], "feature": "chat"}
                conversation = f"chat-{number % 4}"
                with otel_tokens.run("support", labels=labels, conversation_id=conversation) as run:
                    facts |= labels | {"conversation": conversation, "run": run.id, "agent": "support"}
                    call("gpt-4o", 1000 * (number + 1), **facts)
                    with otel_tokens.run("researcher", labels={"feature": "search"}):
                        call("gpt-4o-mini", 2000, **facts | {"feature": "search", "agent": "researcher"})
                    run.outcome = number % 2 == 0
            spans += [_moved(span, at, facts["service"]) for span in captured.spans[done:]]
            for each in log:
                each.setdefault("trace", f"{captured.spans[-1].context.trace_id:032x}")
    return Service(spans, log)


def _moved(span, at, service):
    export = json.loads(otlp([span]))
    [resource] = export["resourceSpans"]
    resource["resource"]["attributes"] = [{"key": "service.name", "value": {"stringValue": service}}]
    [saved] = resource["scopeSpans"][0]["spans"]
    start = int(at.timestamp()) * 10**9
    saved |= {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}
    return json.dumps(export) + "\n"


def with_labels_on_their_own_runs_only(line):
    """As the first release saved a span."""
    export = json.loads(line)
    [span] = export["resourceSpans"][0]["scopeSpans"][0]["spans"]
    inherited = {"invoke_agent support": (), "invoke_agent researcher": "otel_tokens.run.label.tenant"}
    prefix = inherited.get(span["name"], "otel_tokens.run.label.")
    span["attributes"] = [each for each in span["attributes"] if not each["key"].startswith(prefix)]
    return json.dumps(export) + "\n"
