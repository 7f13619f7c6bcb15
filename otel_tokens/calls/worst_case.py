"""Works out the most that a call can cost, from its request, its prices and earlier bills, and learns from its own."""

from otel_tokens.accounting import CallAccounting
from otel_tokens.budgets.history import SpendHistory, remember
from otel_tokens.budgets.ledger import NOTHING, Amounts
from otel_tokens.budgets.spend_estimates import SpendEstimate
from otel_tokens.engine import Engine
from otel_tokens.formats import openai_transcriptions, output_caps, server_work
from otel_tokens.model import MEDIA, PICO, CallRecord, Endpoint, Reply, Request, Usage
from otel_tokens.pricing.rates import AUDIO_SECOND, FINE

_LONGEST_REPLY = 2**18  # For a model whose limits nobody has told us.
# What hosted tools are taken to add until a bill shows it.
_EXTRA_TOKENS, _EXTRA_FEES = 1_000_000, 2 * PICO
_AUDIO_TOKENS_A_SECOND = 10
_MARGIN = 2  # Over the most that has been seen.
_SHARE_MARGIN = 4


class CallKind:
    """What calls have in common when one's bill says something about the next. It keeps no part of a request."""

    __slots__ = ("replies", "server", "tools", "extra", "is_partial")

    def __init__(self, history: SpendHistory, request: Request, endpoint: Endpoint, tools: tuple[str, ...]) -> None:
        self.replies = history.replies_of(request.model)
        self.server = history.server_of((endpoint.host, endpoint.port, request.model))
        self.tools = (*tools, "web_search") if server_work.searches_by_itself(request.model) else tools
        self.extra: Amounts | None = None  # The most that its hosted tools have added, with a margin.
        self.is_partial = False  # A bill has held something without a price.

    def learn(
        self, expected: SpendEstimate, held_output: int, reply: Reply, record: CallRecord, spend: Amounts
    ) -> None:
        usage = record.usage
        if usage.output_tokens:
            self.replies.add(usage.output_tokens, usage.reasoning_tokens)
        if record.cost and record.cost.partial and not unpriced_tokens(reply):
            self.is_partial = True
        if self.tools:
            _, _, written, cost, _ = spend
            planned = expected.amounts(min(written, held_output))
            added = [_MARGIN * max(0, spent - known) for spent, known in zip(spend[:4], planned, strict=False)]
            # A model that left its tools unused has shown nothing about them.
            if reply.server_work or reply.fees or cost > 2 * planned[3] or self.tools == (server_work.HIDDEN_INPUT,):
                self.extra = tuple(map(max, self.extra or NOTHING, (*added, 0)))
        elif 0 < 1.1 * held_output < usage.output_tokens and not reply.passes:
            self.server.ceiling, self.server.overrun = 0, max(usage.output_tokens, self.server.overrun)

    def smallest_share(self, request: Request) -> int:
        """Return the least output with which a call can run on a share and very likely not notice; 0 for never."""
        is_unbounded = self.server.overrun or (self.tools and not self.extra)
        if is_unbounded or not server_work.can_be_repeated(request, self.tools):
            return 0
        longest = self.replies.longest
        return longest and max(_SHARE_MARGIN * longest, output_caps.thinking_budget(request) + _MARGIN * longest)


def kind_of(history: SpendHistory, request: Request, endpoint: Endpoint) -> CallKind:
    tools = server_work.hosted_tools(request)
    key = endpoint, request.model, request.terms, tools
    kind: CallKind = history.kinds.get(key) or remember(history.kinds, key, CallKind(history, request, endpoint, tools))
    return kind


def unpriced_tokens(reply: Reply) -> int:
    """Return the tokens in usage fields that we do not know, unless the reply has fees of another kind too.

    Providers add such fields often. Charging them as output bounds them, where a refusal would stop the app.
    """
    counts = {name: count for name, count in reply.fees.items() if count}
    return sum(counts.values()) if all("token" in name.lower() for name in counts) else 0


def estimate(
    engine: Engine, kind: CallKind, request: Request, endpoint: Endpoint, tokens: int, at: float, can_cap: bool
) -> SpendEstimate:
    """`tokens` is the size of the input. It is costed as if all were media and written to the longest-lived cache."""
    tariff = engine.prices.quote(endpoint, request, at, True)
    seconds = openai_transcriptions.seconds_of(request) if request.format.operation == "transcription" else 0
    if seconds and not tariff.by_time:
        tokens += seconds * _AUDIO_TOKENS_A_SECOND
    passes = 1 + len(output_caps.fallbacks_of(request)) if request.terms.fallbacks else 1
    expected = SpendEstimate(tokens * passes, 0 if tariff.free else 1, is_stream=request.stream)
    if rates := tariff.rates(tokens):
        dearest = max(rates.input, rates.cache_write, rates.cache_write_1h, rates.cache_write_12h)
        expected.rate = -(-max(rates.output, rates.reasoning) // FINE)
        if dearest or expected.rate or rates.request or tariff.fees:
            expected.input_cost = passes * (tokens * dearest + rates.request) // FINE or expected.input_cost
        else:
            expected.input_cost = 0
    else:
        expected.priced = tariff.free or AUDIO_SECOND in tariff.fees
    if seconds:
        expected.input_cost += tariff.fees_for({AUDIO_SECOND: seconds})
    expected.is_partial = kind.is_partial or tariff.partial
    if kind.tools:
        cost = _EXTRA_FEES + _EXTRA_TOKENS * rates.input // FINE if rates and expected.input_cost else 0
        expected.extra = (_EXTRA_TOKENS, _EXTRA_TOKENS, _LONGEST_REPLY, cost, 0)
        if seen := kind.extra:
            expected.seen_extra, expected.extra = seen, tuple(map(max, seen, expected.extra))
    if output_caps.writes_nothing(request):
        return expected

    smallest, replies = engine.state(output_caps.OutputRanges).of(request)
    longest = output_caps.highest_cap(request) if passes > 1 else request.max_output
    if not longest:
        longest = 0 if smallest else output_caps.fixed_bound(request)
        longest = longest or engine.prices.facts(endpoint, request.model).max_output or tariff.window or _LONGEST_REPLY
        if 0 < kind.server.ceiling < longest:
            longest = kind.server.ceiling
    expected.most = most = longest * replies * passes
    expected.likely = min(kind.replies.likely, most)
    expected.replies = kind.replies
    expected.takes_no_cap = not (can_cap and smallest)
    expected.least = most if expected.takes_no_cap else min(smallest * replies * passes, most)
    if overrun := kind.server.overrun:  # It does not keep to a cap.
        expected.most = max(most, overrun)
        expected.least = max(expected.least, min(expected.most, _MARGIN * overrun))
    return expected


def input_cost(engine: Engine, call: CallAccounting, at: float) -> int:
    """Return the most that the input can cost, given the media that it holds and the cache lifetimes that it names."""
    request, tokens = call.request, call.estimate
    tariff = engine.prices.quote(call.endpoint, request, at)
    rates, media_rates = tariff.rates(tokens), engine.prices.quote(call.endpoint, request, at, True).rates(tokens)
    if not (rates and media_rates):
        return 0
    cost = (tokens * rates.input + rates.request) // FINE
    if max(rates.cache_write, rates.cache_write_1h, rates.cache_write_12h) > rates.input:
        lifetimes = server_work.cache_lifetimes_in(request.body.values())
        details = {f"cache_write_{lifetime}_tokens": tokens for lifetime in lifetimes}
        written = tariff.cost(Usage(tokens, cache_write_tokens=tokens, details=details))
        cost = max(cost, written.total if written else 0)
    if media_rates.input > rates.input:
        parts_of = request.format.message_parts
        with_media = [item for item in request.messages if any(part.category == MEDIA for part in parts_of(item))]
        cost += call.size_of(Reply(output=with_media)) * (media_rates.input - rates.input) // FINE
    return cost * (1 + len(output_caps.fallbacks_of(request)))
