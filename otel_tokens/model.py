"""Plain values shared by every layer. Money is an integer count of picodollars, so sums are exact.

Those that every call makes are msgspec Structs, whose constructors run in C.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

Json = dict[str, Any]
PICO = 10**12  # Picodollars in a dollar.

SYSTEM = "system"
TOOL_DEFINITIONS = "tool_definitions"
OUTPUT_SCHEMA = "output_schema"
USER = "user"
ASSISTANT = "assistant"
REASONING = "reasoning"
TOOL_CALLS = "tool_calls"
TOOL_RESULTS = "tool_results"
FILE_READS = "file_reads"
COMMAND_OUTPUT = "command_output"
MEDIA = "media"
SERVER = "server"
OVERHEAD = "overhead"
CATEGORIES = (
    SYSTEM,
    TOOL_DEFINITIONS,
    OUTPUT_SCHEMA,
    USER,
    ASSISTANT,
    REASONING,
    TOOL_CALLS,
    TOOL_RESULTS,
    FILE_READS,
    COMMAND_OUTPUT,
    MEDIA,
    SERVER,
    OVERHEAD,
)
RESULTS = frozenset((TOOL_RESULTS, FILE_READS, COMMAND_OUTPUT))
STATIC = frozenset((SYSTEM, TOOL_DEFINITIONS, OUTPUT_SCHEMA, OVERHEAD))  # What a conversation starts with.

REPORTED, PARTIAL, ESTIMATED = "reported", "partial", "estimated"


class _Empty(Mapping[str, Any]):
    """An empty mapping that records share. Unlike a MappingProxyType, it can be pickled and be a field's default."""

    def __getitem__(self, key: str) -> Any:
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "{}"


EMPTY: Mapping[Any, Any] = _Empty()


def dollars(picodollars: float | None) -> float | None:
    return None if picodollars is None else picodollars / PICO


class Media(NamedTuple):
    kind: str  # image, audio, video or document
    source: str  # Base64, a data URL, a URL or a file id.
    quality: str = ""


class Sealed(NamedTuple):
    """Content that only the provider can read, such as encrypted reasoning."""

    length: int


class Hosted(NamedTuple):
    """A tool that the provider defines."""

    kind: str


class Fixed(NamedTuple):
    """A size that is known without looking at any text."""

    tokens: int


class Deferred(NamedTuple):
    """Stands for the definition of a deferred tool, at the place where it was loaded."""


class Part(Struct, frozen=True, gc=False):
    """One piece of a prompt or reply, as a format reads it."""

    category: str
    text: str = ""  # A tool call's arguments; a tool's description.
    tool: str = ""
    call_id: str = ""
    detail: Any = None  # A JSON schema, or one of Media, Sealed, Hosted, Fixed and Deferred.


@dataclass(slots=True)
class Usage:
    """Token counts. Cache reads and writes are parts of the input, and reasoning is a part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # Rarer counts, under genai-prices' names: cache_write_1h_tokens, input_audio_tokens, web_searches and so on.
    details: dict[str, int] = field(default_factory=dict)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def copy(self) -> "Usage":
        return Usage(
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
            self.details.copy(),
        )

    def add(self, other: "Usage", sign: int = 1) -> None:
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.cache_read_tokens += sign * other.cache_read_tokens
        self.cache_write_tokens += sign * other.cache_write_tokens
        self.reasoning_tokens += sign * other.reasoning_tokens
        for name, count in other.details.items():
            self.details[name] = self.details.get(name, 0) + sign * count


class Endpoint(Struct, frozen=True, gc=False):
    provider: str  # As the GenAI conventions name it.
    host: str = ""
    port: int = 0
    url: str = ""

    @property
    def server(self) -> tuple[str, int]:
        return self.host, self.port


class Terms(NamedTuple):
    """What a request asks for that changes its price."""

    tier: str = ""  # The service tier or speed.
    window: str = ""  # How long a background response may take. It prices like a tier, and no reply repeats it.
    region: str = ""
    fallbacks: tuple[tuple[str, str], ...] = ()  # The other models that may answer, each with its tier.
    speaks: bool = False  # The reply is to be audio.


NO_TERMS = Terms()


class Request(Struct):
    format: "Format"
    model: str
    messages: Sequence[Any]  # As on the wire: only new ones are ever read into parts.
    tools: Sequence[Any] = ()
    preamble: Sequence[Part] = ()  # What the body holds outside its messages: system text, an output schema.
    body: Json = msgspec.field(default_factory=dict)
    stream: bool = False
    max_output: int = 0
    previous_id: str = ""  # The reply that this continues; its history is held by the server.
    conversation_id: str = ""  # A conversation that the server holds.
    stored: bool = False  # A later request may continue from the reply.
    hidden_input: bool = False  # The server adds input that we cannot see, such as a stored prompt.
    cache_id: str = ""  # A cache on the server, whose content comes before the messages.
    terms: Terms = NO_TERMS


class Reply(Struct):
    id: str = ""
    model: str = ""
    usage: Usage | None = None
    finish_reasons: Sequence[str] = ()
    output: Sequence[Any] = ()  # Messages as on the wire.
    called: Sequence[str] = ()  # The tools that it asks for.
    final: bool = True  # False: the output count is missing, or was still running.
    truncated: bool = False  # It stopped at the output cap.
    dropped: bool = False  # The app let go of the stream without reading or closing it.
    pending: bool = False  # A background response that is still to be billed.
    error: str = ""  # The code of an error that came inside a successful HTTP response.
    cost: int | None = None  # As the host reports it.
    tier: str = ""  # The service tier or speed, which can change the price.
    fingerprint: str = ""
    cache_diagnosis: str = ""
    server_work: bool = False  # The provider ran tools, so the bill covers more than the prompt.
    prompt_tokens: int = 0  # The first pass, where the bill adds up several.
    context_tokens: int = 0  # The last pass, likewise.
    passes: Sequence[tuple[str, Usage]] = ()  # Priced one by one, each on its own model, in place of `usage`.
    advisor: Usage | None = None  # Billed for another model, and outside `usage`.
    truncated_body: Json | None = None  # The whole reply, kept only if it stopped at the output cap.
    region: str = ""  # Where it ran, if the reply says.
    fees: Mapping[str, int] = EMPTY  # What else may be billed, by name: uses of hosted tools, and counts we don't know.
    refusals: Mapping[int, str] = EMPTY  # The category of each refusal before any output, by its place in `passes`.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Format:
    """One wire format, with all that is particular to its provider. Each module in `formats` defines one."""

    operation: str  # As the GenAI conventions name it.
    # Whether a body from an unknown client, on an unknown host, is a model call in this format.
    recognises: Callable[[Json], bool]
    read_request: Callable[[Json], Request]
    # The request's settings, under the keys of `telemetry.calls.OPTIONS`.
    read_options: Callable[[Json], Json] = lambda body: {}
    message_parts: Callable[[Any], list[Part]]
    tool_parts: Callable[[Any], list[Part]]
    read_reply: Callable[[Json], Reply]
    # Adds to a reply what only the response's headers say.
    read_headers: Callable[[Reply, Mapping[str, str]], None] | None = None
    # Merges a stream's event (the second argument) into a body, which ends up as `read_reply` expects it.
    fold: Callable[[Json, Json], None] = lambda body, event: None
    # The fields to change in a body so that the reply is at most that many tokens long.
    cap_output: Callable[[Json, int], Json] = lambda body, tokens: {}
    # The fields that make a stream from that provider report its usage, where it would not.
    ask_for_usage: Callable[[Json, str], Json] = lambda body, provider: {}
    # Whether the reply to a body cannot be read from its stream's first and last events.
    needs_every_event: Callable[[Json], bool] = lambda body: False
    # Makes one server-sent event of many that each hold only a piece of text. It returns any others as they are.
    join_text: Callable[[bytes], bytes] | None = None
    tool_call_markers: tuple[bytes, ...] = ()  # What the stream events that start a tool call contain.
    trailer: bytes = b""  # The line that ends a stream after its last content. Clients often read no further.


class Cost(Struct, frozen=True, gc=False):
    total: int
    input: int | None = None  # The input's share of the total.
    cached_rate: int | None = None  # Per token read from the cache; None when the model has no such price.
    partial: bool = False  # The bill holds something that has no price, so the total is a lower bound.


class BlockRecord(Struct, frozen=True, array_like=True, gc=False):
    """A piece of context without its text. `content` and `target` are serial numbers, equal where those are equal."""

    id: int
    category: str
    tokens: int
    tool: str
    call_id: str
    content: int
    target: int


class PrefixChange(NamedTuple):
    """The first thing that differs from the previous prompt, which is where a prompt cache stops."""

    cause: str
    subject: str
    reusable: int  # Tokens that the cache could have served without the change.


class Echo(NamedTuple):
    """Lines of one block that another block of the conversation had shown last."""

    block: int  # 0 stands for the call's own reply.
    source: int
    lines: int
    tokens: int


class ContextDelta(Struct, frozen=True, gc=False):
    """How one call's context differs from the one before it."""

    conversation: str
    number: int  # Counts the conversation's calls from 1.
    origin: str  # "conversation:number" of the call that a new conversation grew out of.
    whole: bool  # `added` is the whole context.
    partial: bool  # A cap was passed, and some blocks are not listed.
    added: Sequence[BlockRecord]
    dropped: Sequence[int]
    change: PrefixChange | None
    shared: int = 0  # The tokens before the first difference from the last prompt; for a first call, its family's.
    family: str = ""  # For a first call: equal among the conversations that open alike.
    client: str = ""  # For a first call: the framework or program that made it, where we know one.
    echoes: Sequence[Echo] | None = None  # None where no lines of a result were compared.


class CallRecord(Struct, gc=False):
    """One billed call. All analysis works on these, whether they come from a live run or from saved spans."""

    operation: str
    provider: str
    model: str
    start: float  # Seconds since the epoch.
    duration: float
    usage: Usage  # Reported where it was, else estimated.
    source: str = REPORTED
    cost: Cost | None = None
    categories: dict[str, int] = msgspec.field(default_factory=dict)
    delta: ContextDelta | None = None
    context_tokens: int = 0
    window: int = 0
    called: Sequence[str] = ()
    cache_diagnosis: str = ""
    response_id: str = ""
    run_id: str = ""
    agent: str = ""
    error: str = ""
    pending: bool = False  # An estimate for a background response, which a later record with its id replaces.
    labels: Mapping[str, str] = EMPTY  # Of every enclosing run; the innermost wins.
    conversation_id: str = ""  # The app's own, or the server's.
    sections: Mapping[str, int] = EMPTY  # The tokens of each named section of the input.
    service: str = ""  # This and the trace id are known only to a record that was read from a span.
    trace_id: str = ""

    @property
    def context_size(self) -> int:
        """The tokens that filled the window: the billed input, unless the context has a count of its own."""
        return self.context_tokens or self.usage.input_tokens


@dataclass(slots=True)
class Totals:
    calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    known_cost: int = 0
    usage: Usage = field(default_factory=Usage)
    categories: dict[str, int] = field(default_factory=dict)
    partial_calls: int = 0  # Calls whose cost leaves something out.

    @property
    def cost(self) -> float | None:
        """Dollars, or None when any call has no price."""
        return None if self.unpriced_calls else self.known_cost / PICO

    def copy(self) -> "Totals":
        return Totals(
            self.calls,
            self.estimated_calls,
            self.unpriced_calls,
            self.known_cost,
            self.usage.copy(),
            self.categories.copy(),
            self.partial_calls,
        )

    def add(self, turn: CallRecord, sign: int = 1) -> None:
        self.calls += sign
        self.usage.add(turn.usage, sign)
        if turn.source != REPORTED:
            self.estimated_calls += sign
        if turn.cost is None:
            self.unpriced_calls += sign
        else:
            self.known_cost += sign * turn.cost.total
            if turn.cost.partial:
                self.partial_calls += sign
        categories = self.categories
        for category, tokens in turn.categories.items():
            categories[category] = categories.get(category, 0) + sign * tokens


class Spend(NamedTuple):
    """An amount in each unit that a budget can limit."""

    tokens: int
    input_tokens: int
    output_tokens: int
    usd: float
    calls: int


class BudgetEvent(NamedTuple):
    kind: str  # warning or exceeded
    name: str
    unit: str
    limit: float
    used: float
    needed: float
    action: str
    reason: str = "limit"  # Or cut_short, unpriced, loop, store_unavailable or uncounted.
    key: str = ""
    per: str = ""
