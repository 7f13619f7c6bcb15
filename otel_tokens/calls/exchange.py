"""One request and its response, as an adapter reports them to the driver."""

from collections.abc import Callable, Mapping
from threading import get_ident
from typing import Any, Self

from otel_tokens.calls.admission import Leeway, SpentCheck
from otel_tokens.calls.in_flight import in_flight
from otel_tokens.calls.reply_reader import Reader
from otel_tokens.engine import Engine
from otel_tokens.model import Json, Reply
from otel_tokens.runtime.guard import fault

Headers = Mapping[str, str]


class Exchange:
    """A request that is no model call in itself, though it may be billed. Subclasses listen to the response.

    An adapter reports what happens through `answered`, `rejected` and the methods below them, in any order and as often
    as it happens. The rest is the driver's.
    """

    changes: Json = {}  # noqa: RUF012  # The body's fields to send in place of the app's.
    needs_preparing = True  # False: it is neither admitted, changed nor sent again.
    is_streamed = False
    is_capped = False  # A budget has lowered the reply's limit.
    hides_usage = False  # We asked for the stream's usage, so the app must not see that event.
    trailer = b""  # The format's, if the stream is capped.
    awaits_http = False  # The adapter is above an HTTP client, whose hook reports the response.
    needs_whole_reply = False  # The HTTP hook must read the body before it reports, as the call may be sent again.
    is_retry = False  # The SDK is trying again, so the HTTP hook must put `changes` over the body itself.
    is_answered = False  # A reply has begun.
    has_more = False  # The app has not read the response's body to its end.
    url = ""  # Where the request goes, if no route says so.
    unread: Any = None  # The HTTP client's response, while it is left to an SDK to read.
    sender = 0  # The thread that is sending it now.
    _observe_unread: "Callable[[Any, Exchange, object], None]"

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def admit(self, leeway: Leeway) -> None:
        """Raises BudgetExceeded."""

    async def admit_async(self, leeway: Leeway) -> None:
        pass

    def __enter__(self) -> None:
        self.sender, self._token = get_ident(), in_flight.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.unread is not None:
            self.read_unread()
        self.sender = 0
        try:
            in_flight.reset(self._token)
        except ValueError:  # The garbage collector closed a coroutine, outside its task.
            pass
        del self._token

    def should_resend(self) -> bool:
        """Return whether a change of ours spoilt the attempt: the server rejected it, or it cut the reply."""
        return False

    def attempt_failed(self, error: BaseException) -> None:
        """Note that an HTTP client raised in place of a response. The SDK above it may try again."""

    def readmit(self) -> None:
        """Before any attempt: charge the last one if it was billed, and make room for this. Raises BudgetExceeded."""

    async def readmit_async(self) -> None:
        pass

    def hand_over(self, result: Any) -> Any:
        """Return the result, or raise BudgetExceeded if it is known by now that a cap cut it short."""
        return result

    async def settled(self) -> None:
        """Wait until the budgets' stores have the bill."""

    def leave_unread(self, response: Any, observe: "Callable[[Any, Exchange, object], None]") -> None:
        """Put off observing a response until an SDK parses it, or at the latest until the SDK returns or raises."""
        if self.unread is not None:  # Of an earlier attempt.
            self.read_unread()
        self.unread, self._observe_unread = response, observe

    def read_unread(self, parsed: object = None) -> None:
        response, self.unread = self.unread, None
        try:
            if response is not None:
                self._observe_unread(response, self, parsed)
        except Exception:
            fault("reading a response")

    def answered(self) -> Self:
        """Note that a reply has begun or will come. Return the exchange for it: a new one if it is a further bill."""
        return self

    def rejected(self, status: int) -> None:
        """Note an HTTP error."""

    def reader(self, headers: Headers) -> Reader | None:
        return None

    def first_chunk(self) -> None:
        pass

    def replied(self, reply: Reply | None, error: BaseException | None = None) -> None:
        """Take the reply, whole or not. None means that nothing was billed."""

    def happened(self, start: float, end: float) -> None:
        """Give the times, in seconds since the epoch, of a call that is reported afterwards."""

    def withdraw(self) -> None:
        """Forget the request, because something inside it is being counted in its place."""

    def spent_check(self) -> SpentCheck | None:
        """Return the check to make of its budgets, if it has any, before the server bills a further response."""
        return None

    def is_cut_short(self) -> bool:
        return False

    def raise_if_cut_short(self, reply_object: Any = None) -> None:
        """Raise BudgetExceeded, once, if a budget's cap ended the reply."""

    def lacks_price(self) -> bool:
        """Return whether it was billed, at a price that we do not know."""
        return False

    def raise_if_unchecked(self, reply_object: Any = None) -> None:
        """Raise BudgetExceeded if a tentative call was the real one, and a limit did not hold for it."""


def enclosing_exchange() -> Exchange | None:
    """Return the exchange that a higher layer is sending. A task that was started meanwhile outlives it."""
    exchange: Exchange | None = in_flight.get()
    return exchange if exchange and exchange.sender else None
