"""Every store against a model that keeps nothing but lists of what happened."""

import itertools
import uuid
from decimal import Decimal

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import otel_tokens
from otel_tokens.budgets.ledger import LAST, UNITS
from otel_tokens.budgets.stores.remote import Pending

# Far past 2**53 picodollars, where a double would lose the last ones.
ALREADY_SPENT = 123_456_789_000_000_000_001
counts = st.integers(0, 60)
limits = st.dictionaries(st.sampled_from(UNITS), st.integers(0, 300), min_size=1)
terms = st.tuples(st.sampled_from("ab"), limits, st.sampled_from(["block", "warn"]))
tickets = itertools.count(10**9)


def answer(given):
    return given.wait() if isinstance(given, Pending) else given


def amounts(sent, written, cost):
    return (sent + written, sent, written, cost, 1)


def total(rows):
    return tuple(map(sum, zip((0,) * 5, *rows, strict=True)))


def test_the_ledger_agrees_with_a_simple_model(store, clock, captured):
    class Machine(RuleBasedStateMachine):
        @initialize(given=st.lists(terms, min_size=1, max_size=3))
        def make_budgets(self, given):
            name = uuid.uuid4().hex
            self.given, self.budgets, self.charges, self.calls = [], [], [], {}
            for key, most, mode in given:
                most = {unit: n + ALREADY_SPENT if unit == "usd" else n for unit, n in most.items()}
                options = {unit: Decimal(n).scaleb(-12) if unit == "usd" else n for unit, n in most.items()}
                options |= {"action": mode}
                self.given.append((key, most, mode))
                self.budgets.append(otel_tokens.budget(**options, name=name, key=key, per="day", store=store))
            self.store = self.budgets[0].store
            self.next_day()

        def pots(self):
            return {(key, clock[0]) for key, _, _ in self.given}

        def accounts(self):
            return [budget.account() for budget in self.budgets]

        def used(self, key):
            used = (0,) * 5
            for pots, spend in self.charges:
                if (key, clock[0]) in pots:
                    used = tuple(max(0, amount) for amount in total([used, spend]))
            return used

        def held(self, key):
            return total(held[key, clock[0]] for _, held in self.calls.values() if (key, clock[0]) in held)

        def fits(self, key, most, wanted):
            taken = total([self.used(key), self.held(key), wanted])
            return all(
                taken[UNITS.index(unit)] <= limit or not wanted[UNITS.index(unit)] for unit, limit in most.items()
            )

        @rule()
        def next_day(self):
            clock[0] += 86400
            self.charge((0, 0, 0, ALREADY_SPENT, 0))

        @rule(spend=st.tuples(*[st.integers(-20, 20)] * 5))
        def charge(self, spend):
            answer(self.store.settle(next(tickets), self.accounts(), spend))
            self.charges.append((self.pots(), spend))

        @rule(need=st.builds(amounts, counts, counts, counts), hold=st.builds(amounts, counts, counts, counts))
        def reserve(self, need, hold):
            ticket, accounts = next(tickets), self.accounts()
            decision = answer(self.store.reserve(ticket, [(account, need, hold) for account in accounts], LAST))

            short = [not self.fits(key, most, need) for key, most, _ in self.given]
            assert decision.admitted == all(mode == "warn" for _, _, mode in itertools.compress(self.given, short))
            expected = [(self.used(key), self.held(key)) for key, _, _ in self.given] if any(short) else []
            assert [(tuple(each.used), tuple(each.held)) for each in decision.standings] == expected
            if decision.admitted:
                self.calls[ticket] = accounts, dict.fromkeys(self.pots(), hold)

        @precondition(lambda self: self.calls)
        @rule(which=counts, spend=st.builds(amounts, counts, counts, counts) | st.just((0,) * 5))
        def settle(self, which, spend):
            ticket = list(self.calls)[which % len(self.calls)]
            accounts, held = self.calls.pop(ticket)
            answer(self.store.settle(ticket, accounts, spend))
            self.charges.append((held.keys(), spend))

        @invariant()
        def agrees(self):
            for (key, _, _), account in zip(self.given, self.accounts(), strict=True):
                (ledger,) = answer(self.store.look(0, [account], LAST))
                assert (tuple(ledger.used), tuple(ledger.held)) == (self.used(key), self.held(key))

        def teardown(self):
            for ticket, (accounts, _) in getattr(self, "calls", {}).items():
                answer(self.store.settle(ticket, accounts, (0,) * 5))

    run_state_machine_as_test(Machine, settings=settings(max_examples=30, stateful_step_count=25))
