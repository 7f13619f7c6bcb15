"""The requests, on no route of ours, in which a LangChain model's own code sends the prompt somewhere.

They tell a router's paid route from a guard or a cache, and are where a budget can still refuse that route.
"""

import asyncio
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.calls import unchecked
from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.lost_replies import may_be_billed
from otel_tokens.calls.response_body import inflated
from otel_tokens.engine import Engine
from otel_tokens.formats.values import mapping, sequence, text
from otel_tokens.integrations.frameworks.hooks import has_budget
from otel_tokens.integrations.frameworks.langchain_delegation import CHECK, TRIAL_POLL, UNPRICED, Habit
from otel_tokens.integrations.http.outgoing import Outgoing
from otel_tokens.scope.current import current

# While this is in flight, the light hooks pass every request on to the driver.
WATCHED = SimpleNamespace(sender=0)
_NO_MODELS_PATH = re.compile(r"moderat|guard|safety|shield|token", re.IGNORECASE)
_CALLBACKS = ("langchain_core.callbacks.", "langsmith.client")
_WORD = re.compile(r"[A-Za-z]{3,40}")  # Neither JSON nor a form escapes it.
_SEARCHED = 2000
_MAX_CAUSES = 10


def is_caused_by(error: object, refusal: BudgetExceeded) -> bool:
    for _ in range(_MAX_CAUSES):
        if isinstance(error, Exception) and (error := error.__cause__ or error.__context__) is refusal:
            return True
    return False


def _is_sent_by_callback() -> bool:
    """A tracer posts the prompt too, in the model's name but not for its reply."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_CALLBACKS):
            return True
        if module.startswith("langchain_core.language_models."):
            break
    return False


class OwnRequests:
    """Those of one call."""

    is_gated = False  # The model is a wrapper, and has not delegated this call. Any other is admitted for all it sends.
    is_admitted = False
    refusal: BudgetExceeded | None = None
    sources: Sequence[str] = ()  # Where a wrapper's own reply came from, if it was billed.

    def __init__(self, habit: Habit, messages: Sequence[Any]) -> None:
        self.habit, self._messages = habit, messages
        self.hosts: dict[str, bool] = {}  # Those that may have billed a request, and whether they answered it.

    def routes(self) -> list[str]:
        """Return the hosts that are not known to be a check."""
        return [host for host in tuple(self.hosts) if self.habit.role_of(host) != CHECK]

    def exchange_for(self, request: object, engine: Engine) -> Exchange | None:
        """A cache sends a key or a vector, and not the prompt. A body that we cannot read may hold it."""
        if not (isinstance(request, Outgoing) and request.method == "POST") or _NO_MODELS_PATH.search(request.path):
            return None
        content = request.content()
        if isinstance(content, bytes | bytearray):
            content = inflated(bytes(content)).decode("latin-1")
        if isinstance(content, str | dict) and self._longest_word() not in str(content):
            return None
        return None if _is_sent_by_callback() else _OwnRequest(engine, self, request.host)

    def _longest_word(self) -> str:
        last = self._messages[-1] if self._messages else ""
        content = mapping(last).get("content", last)
        said = " ".join(text(block) or text(mapping(block).get("text")) for block in sequence(content) or [content])
        return max(_WORD.findall(said[:_SEARCHED]), key=len, default="")


class _OwnRequest(Exchange):
    _is_rejected = False

    def __init__(self, engine: Engine, call: OwnRequests, host: str) -> None:
        super().__init__(engine)
        self._call, self._host, self._since = call, host, time.monotonic()
        self.needs_preparing = call.is_gated and has_budget()

    def admit(self, leeway: object) -> None:
        while self._must_wait(is_async=False):
            time.sleep(TRIAL_POLL)
        with self._check() as check:
            check.reserve(self._call.habit.name)

    async def admit_async(self, leeway: object) -> None:
        while self._must_wait(is_async=True):
            await asyncio.sleep(TRIAL_POLL)
        with self._check() as check:
            await check.reserve_async(self._call.habit.name)

    def _must_wait(self, is_async: bool) -> bool:
        """A call that holds nothing of its budgets, or whose host may turn out to have no price, is a trial."""
        call = self._call
        role = call.habit.role_of(self._host)
        if not call.is_gated or role == CHECK or (role and call.is_admitted):
            return False
        return not call.habit.start_trial() and call.habit.is_worth_waiting(self._since, is_async)

    @contextmanager
    def _check(self) -> Iterator[Any]:
        call = self._call
        try:
            yield unchecked.check_of(self.engine, current.get(), call.habit.role_of(self._host) != UNPRICED)
        except BudgetExceeded as refusal:
            call.refusal = refusal
            raise

    def rejected(self, status: int) -> None:
        self._is_rejected = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        if not self._is_rejected and (not error or may_be_billed(error)):
            self._call.hosts[self._host] = not error
