"""The step from a request and its reply to a call's record. Live calls and transcripts both take it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from otel_tokens.conversations.plan import PromptPlan
from otel_tokens.conversations.store import ConversationOwner
from otel_tokens.conversations.tracker import ConversationTracker
from otel_tokens.estimation.sizing import Sizer
from otel_tokens.model import EMPTY, ESTIMATED, PARTIAL, REPORTED, CallRecord, Endpoint, Reply, Request, Usage
from otel_tokens.pricing import Prices

_CONVERSATIONAL = ("chat", "generate_content")


class CallAccounting(Struct):
    """`on_fault` is called in the handler of a stage that fails, so that a missing price need not cost the counts."""

    request: Request
    endpoint: Endpoint
    sizer: Sizer
    tracker: ConversationTracker
    prices: Prices
    on_fault: Callable[[str], None]
    estimate: int = 0  # Input tokens.
    _plan: PromptPlan | None = None

    def size_prompt(self, owner: ConversationOwner | None, conversation_id: str) -> None:
        """Match the prompt to a remembered conversation, and estimate it. Nothing shared changes yet."""
        request, sizer = self.request, self.sizer
        try:
            if request.format.operation in _CONVERSATIONAL:
                self._plan = self.tracker.plan(request, sizer, owner, conversation_id)
                self.estimate = self._plan.sizes.expected
            else:
                parts = [part for item in request.messages for part in request.format.message_parts(item)]
                self.estimate = round(sizer.total(parts))
        except Exception:
            self.on_fault("sizing a request")
            self.estimate = len(repr(request.body)) // 4

    def size_of(self, reply: Reply) -> int:
        try:
            parts = (part for item in reply.output for part in self.request.format.message_parts(item))
            return round(sum(map(self.sizer.part, parts)) * self.sizer.scale)
        except Exception:
            self.on_fault("sizing a reply")
            return len(repr(reply.output)) // 4

    def expected_categories(self) -> dict[str, int]:
        """Return the categories of a call that has no bill."""
        return self.tracker.expected_categories(self._plan) if self._plan else {}

    def record(
        self, reply: Reply, start: float, duration: float, calibrates: bool = True, is_read: bool = True
    ) -> CallRecord:
        """Price the call, and make it the end of its conversation.

        With `calibrates`, its bill corrects the sizer. Only a record that `is_read` gets evidence for advice.
        """
        request, endpoint, usage, source = self.request, self.endpoint, reply.usage, REPORTED
        billed_input = usage.input_tokens if usage else 0
        if not (usage and (billed_input or "audio_seconds" in usage.details) and reply.final):
            usage, source = self._estimated_usage(reply), PARTIAL if usage else ESTIMATED
        window, cost, categories, delta, sections = 0, None, {}, None, EMPTY
        try:
            window, cost = self.prices.bill(endpoint, request, reply, usage, start)
        except Exception:
            self.on_fault("pricing a call")
        try:
            if reply.pending:
                categories = self.expected_categories()
            elif self._plan:
                evidence = reply if calibrates else replace(reply, usage=None)
                categories, delta = self.tracker.commit(self._plan, billed_input or None, evidence, is_read)
                sections = self._plan.sections
        except Exception:
            self.on_fault("following a conversation")
        self._plan = None
        return CallRecord(
            operation=request.format.operation,
            provider=endpoint.provider,
            model=reply.model or request.model,
            start=start,
            duration=duration,
            usage=usage,
            source=source,
            cost=cost,
            categories=categories,
            delta=delta,
            context_tokens=reply.context_tokens,
            window=window,
            called=reply.called,
            cache_diagnosis=reply.cache_diagnosis,
            response_id=reply.id,
            pending=reply.pending,
            sections=sections,
        )

    def _estimated_usage(self, reply: Reply) -> Usage:
        usage = reply.usage.copy() if reply.usage else Usage()
        usage.input_tokens = usage.input_tokens or self.estimate
        if not (reply.usage and reply.final):
            usage.output_tokens = max(usage.output_tokens, self.size_of(reply))
        return usage
