"""Adds up what one kind of waste cost across an agent's conversations, and makes a finding of it."""

from typing import Any

from otel_tokens.advice.billing import PolicyBill, PricedConversation
from otel_tokens.advice.finding import Finding
from otel_tokens.advice.lifetimes import BlockLifetime
from otel_tokens.advice.workload import Workload

WORTH_A_CHANGE = 0.01  # Of an agent's bill.
WORTH_A_BET = 0.05


class FindingBuilder:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.tokens = self.cost = self.count = 0.0
        self.subjects: dict[str, int] = {}
        self._cases: dict[
            PricedConversation, list[tuple[float, int, int, str]]
        ] = {}  # Tokens, two turns and a call id.

    def __bool__(self) -> bool:
        return bool(self._cases)

    def add(
        self,
        conversation: PricedConversation,
        subject: str,
        turns: range,
        tokens: float,
        cost: float,
        call_id: str = "",
    ) -> None:
        """Add one case of the waste. `turns` count from 0, and `cost` is in picodollars."""
        weight = conversation.weight
        self.tokens += weight * tokens
        self.cost += weight * cost
        self.count += weight
        self.subjects[subject] = self.subjects.get(subject, 0) + round(weight * tokens)
        self._cases.setdefault(conversation, []).append((tokens, turns.start + 1, turns.stop, call_id))

    def add_stay(self, conversation: PricedConversation, stay: BlockLifetime, since: int = 0) -> None:
        """Add a block's sends, from the turn `since` on."""
        block, first = stay.block, since if since > stay.first else stay.first
        tokens, cost = stay.sent(first, stay.end), stay.cost(conversation.history.paid, first, stay.end)
        self.add(conversation, block.tool or block.category, range(first, stay.end), tokens, cost, block.call_id)

    @property
    def subject(self) -> str:
        return max(self.subjects, key=self.subjects.__getitem__)

    def finding(
        self, kind: str, before: PolicyBill, after: PolicyBill, detail: str, cut: str, **fields: Any
    ) -> Finding:
        """Make the finding. `before` and `after` are the agent's bills without the change and with it."""
        workload = self.workload
        worst, cases = max(self._cases.items(), key=lambda pair: sum(case[0] for case in pair[1]))
        turns = (min(case[1] for case in cases), max(case[2] for case in cases))
        given: dict[str, Any] = {"subject": self.subject, "call_id": max(cases)[3]} | fields
        return Finding(
            kind=kind,
            turns=tuple(sorted({case[1] for case in cases})) if kind == "cache_break" else turns,
            tokens=round(self.tokens),
            cost=workload.dollars(self.cost),
            saving_tokens=max(0, round(before.input_tokens - after.input_tokens)),
            saving_cost=workload.dollars(before.cost - after.cost),
            detail=detail,
            cut=cut,
            agent=workload.agent,
            conversation=worst.history.id,
            conversations=round(sum(each.weight for each in self._cases)),
            **given,
        )
