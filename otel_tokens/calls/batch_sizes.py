"""Sums the requests of a batch, without keeping their content, and works out the most that they can cost."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from otel_tokens.accounting import CallAccounting
from otel_tokens.budgets.ledger import NOTHING, Amounts, plus
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.calls import caches, worst_case
from otel_tokens.engine import Engine
from otel_tokens.formats import output_caps, server_work
from otel_tokens.formats.batch_requests import read_requests
from otel_tokens.model import MEDIA, Endpoint, Format, Json, Request, Terms
from otel_tokens.runtime.guard import fault

_MAX_GROUPS = 1000


class _Alike(NamedTuple):
    """What requests have in common when they are billed at the same rates."""

    format: Format
    model: str  # Gemini's is known only once the batch is created.
    terms: Terms
    tools: tuple[str, ...]  # The hosted ones.
    is_plain: bool  # It has no media and names no cache lifetime, which cost more.
    magnitude: int  # Of its input, since long prompts cost more.


@dataclass(slots=True)
class _Sums:
    requests: int = 0
    input: int = 0
    longest_input: int = 0
    capped_output: int = 0
    uncapped_replies: int = 0


BatchSize = dict[_Alike, _Sums]


class BatchBound(NamedTuple):
    expected: SpendEstimate  # Of all the requests together.
    longest_input: int
    model: str  # One without a price, if there is any.


def size_of(engine: Engine, endpoint: Endpoint, lines: Iterable[Json], model: str = "") -> BatchSize | None:
    """Return None if a request cannot be read."""
    size: BatchSize = {}
    for request in read_requests(lines):
        if request is None or len(size) > _MAX_GROUPS:
            return None
        if request.cache_id:
            caches.add_cached_content(engine, request)
        named = request.model
        request.model = named or model or "gemini"
        call = _accounting(engine, request, endpoint)
        call.size_prompt(None, "")
        parts = (part for message in request.messages for part in request.format.message_parts(message))
        is_dear = server_work.cache_lifetimes_in(request.body.values()) or any(p.category == MEDIA for p in parts)
        tools = server_work.hosted_tools(request)
        alike = _Alike(request.format, named, request.terms, tools, not is_dear, call.estimate.bit_length())
        _add(engine, size.setdefault(alike, _Sums()), request, call.estimate)
    return size


def _accounting(engine: Engine, request: Request, endpoint: Endpoint, estimate: int = 0) -> CallAccounting:
    sizer = engine.tracker.sizer(endpoint.host, request.model, endpoint.port)
    return CallAccounting(
        request=request,
        endpoint=endpoint,
        sizer=sizer,
        tracker=engine.tracker,
        prices=engine.prices,
        on_fault=fault,
        estimate=estimate,
    )


def _add(engine: Engine, sums: _Sums, request: Request, tokens: int) -> None:
    passes = 1 + len(output_caps.fallbacks_of(request))
    sums.requests += 1
    sums.input += passes * tokens
    sums.longest_input = max(sums.longest_input, tokens)
    if not output_caps.writes_nothing(request):
        replies = passes * engine.state(output_caps.OutputRanges).of(request).replies
        if cap := output_caps.highest_cap(request) or output_caps.fixed_bound(request):
            sums.capped_output += replies * cap
        else:
            sums.uncapped_replies += replies


def bound_of(engine: Engine, endpoint: Endpoint, size: BatchSize, model: str) -> BatchBound:
    """`model` is the one that the batch names for all of its requests, if any."""
    total, output_cost, shown_model = NOTHING, 0, ""
    expected = SpendEstimate(0, 0, takes_no_cap=True)
    for alike, sums in size.items():
        alike = alike._replace(model=alike.model or model)
        one, extra = _dearest_of(engine, endpoint, alike, sums.longest_input)
        output = sums.capped_output + sums.uncapped_replies * one.most
        input_cost = -(-one.input_cost * sums.input // max(1, sums.longest_input))
        output_cost += output * one.rate
        total = plus(total, (0, sums.input, output, input_cost, sums.requests))
        total = plus(total, [sums.requests * amount for amount in extra])
        if one.is_partial or not one.priced:
            shown_model = alike.model
            expected.is_partial, expected.priced = expected.is_partial or one.is_partial, expected.priced and one.priced
    _, expected.input, output, cost, expected.calls = total
    expected.likely = expected.least = expected.most = output
    expected.rate = output_cost // max(1, output)
    expected.input_cost = cost + output_cost - expected.rate * output
    return BatchBound(expected, max((sums.longest_input for sums in size.values()), default=0), shown_model)


def _dearest_of(engine: Engine, endpoint: Endpoint, alike: _Alike, tokens: int) -> tuple[SpendEstimate, Amounts]:
    """Return the estimate for a request of that size with no cap, and what its hosted tools may add."""
    history, now = engine.spend_history, time.time()
    request = Request(alike.format, alike.model, (), terms=alike.terms._replace(tier="batch", window=""))
    if engine.prices.quote(endpoint, request, now).partial:  # No batch price is known, and none is above the usual one.
        request.terms = alike.terms
    kind = history.kinds.get((endpoint, alike.model, alike.terms, alike.tools))
    kind = kind or worst_case.CallKind(history, request, endpoint, alike.tools)
    one = worst_case.estimate(engine, kind, request, endpoint, tokens, now, False)
    if alike.is_plain and one.input_cost > 1:
        one.input_cost = worst_case.input_cost(engine, _accounting(engine, request, endpoint, tokens), now) or 1
    return one, one.seen_extra or one.extra
