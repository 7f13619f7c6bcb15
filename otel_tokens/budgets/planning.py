"""Decides what becomes of a call whose worst case does not fit: a lower cap, a share, a wait or a refusal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_tokens.budgets.ledger import (
    CALLS,
    NOTHING,
    Account,
    Amounts,
    Claim,
    Limit,
    LimitStatus,
    Standing,
    fits,
    plus,
)
from otel_tokens.budgets.spend_estimates import SpendEstimate

SHARES = 20  # A share is this part of what is left. Shares together take at most half.
_HOSTED_CALLS = 10  # At most so many calls with hosted tools divide a budget that has no room for the guess.


class Holds(NamedTuple):
    """The parts of an account's holds that a waiting call treats differently."""

    stuck: Amounts = NOTHING  # They cannot end while it waits, such as its own thread's open stream.
    idle: Amounts = NOTHING  # They may not end, such as a stream that nobody has begun to read. Includes `stuck`.
    whole: Amounts = NOTHING  # Known to be no shares.


NO_HOLDS = Holds()


class Room(NamedTuple):
    standing: Standing
    holds: Holds

    def left(self, limit: Limit, taken: Amounts = NOTHING) -> int:
        return limit.most - self.standing.used[limit.unit] - taken[limit.unit]

    def status(self, limit: Limit) -> LimitStatus:
        account, used, held = self.standing[:3]
        return LimitStatus(account, limit, used[limit.unit], held[limit.unit])


class Plan(NamedTuple):
    output: int
    tightest: LimitStatus | None  # The limit that lowered the output.
    claims: Mapping[Account, Claim]  # Where they differ from the estimate's own.
    blockers: Sequence[Account] = ()  # It has to wait for calls that hold these.
    is_share: bool = False

    def claims_of(self, accounts: Sequence[Account], expected: SpendEstimate) -> list[Claim]:
        return [self.claims.get(claim[0], claim) for claim in expected.claims(accounts, self.output)]


def shortfall(room: Room, expected: SpendEstimate) -> LimitStatus | None:
    """Return a limit that has no room for the least of the call, however long it may wait."""
    account = room.standing.account
    need, taken = expected.need_of(account), room.holds.stuck if account.terms.strict else room.standing.held
    for limit in account.limits:
        if need[limit.unit] > max(0, room.left(limit, taken)):
            return room.status(limit)
    return None


def plan_whole(rooms: Sequence[Room], expected: SpendEstimate, enough: int) -> Plan:
    """Give the call all that it could have once the others have ended. `rooms` are strict, and have no shortfall.

    It does not wait for idle holds if that leaves it `enough` output.
    """
    taken = [room.holds.idle for room in rooms]
    output, tightest = _longest_reply(rooms, taken, expected)
    if output < max(expected.least, min(enough, expected.most)):
        taken = [room.holds.stuck for room in rooms]
        output, tightest = _longest_reply(rooms, taken, expected)
    if tightest and expected.is_stream:
        output = max(expected.least, _for_a_stream(output))
    claims = {}
    for room, amounts in zip(rooms, taken, strict=True):
        hold = _hold(room, amounts, expected, output)
        claims[room.standing.account] = (room.standing.account, hold, hold)
    return Plan(output, tightest, claims, _blockers(rooms, claims))


def plan_share(rooms: Sequence[Room], expected: SpendEstimate, smallest: int, whole: Plan) -> Plan | None:
    """Give the call a small part of what is left, so that others can run beside it. None if there is none to be had."""
    output, tightest, slopes = whole.output, None, expected.per_output_token
    for room in rooms:
        for limit in room.standing.account.limits:
            if limit.unit == CALLS and room.left(limit, room.standing.held) < 2 * room.standing.held[CALLS] + 2:
                return None  # It may have to be sent twice.
            if slopes[limit.unit] and (part := room.left(limit) // SHARES // slopes[limit.unit]) < output:
                output, tightest = part, room.status(limit)
    if tightest is None or output < max(smallest, expected.least):
        return None
    claims = {}
    for room in rooms:
        account, hold = room.standing.account, _hold(room, room.holds.stuck, expected, output)
        kept_free = [0] * len(NOTHING)
        for limit in account.limits:
            if slopes[limit.unit]:
                kept_free[limit.unit] = max(0, room.left(limit) // 2 - room.holds.whole[limit.unit])
        claims[account] = (account, plus(hold, kept_free), hold)
    return None if _blockers(rooms, claims) else Plan(output, tightest, claims, is_share=True)


def _for_a_stream(room: int) -> int:
    """Leave a tenth, since the stream's reader may need to make another call before it ends."""
    return room - room // 10


def _longest_reply(
    rooms: Sequence[Room], taken: Sequence[Amounts], expected: SpendEstimate
) -> tuple[int, LimitStatus | None]:
    output, tightest, base, slopes = expected.most, None, expected.amounts(0), expected.per_output_token
    for room, amounts in zip(rooms, taken, strict=True):
        for limit in room.standing.account.limits:
            unit = limit.unit
            if output and slopes[unit] and (most := (room.left(limit, amounts) - base[unit]) // slopes[unit]) < output:
                output, tightest = most, room.status(limit)
    return output, tightest


def _hold(room: Room, taken: Amounts, expected: SpendEstimate, output: int) -> Amounts:
    """Return what the call holds of one budget.

    What hosted tools may add is held as far as there is room for it. It keeps other calls out, and refuses none.
    """
    amounts = expected.amounts(output)
    if expected.extra is NOTHING:
        return amounts
    seen = expected.seen_extra
    extra = list(seen or NOTHING)
    for limit in room.standing.account.limits:
        unit = limit.unit
        wanted = expected.extra[unit]
        if seen:
            wanted = max(seen[unit], min(wanted, room.left(limit) // _HOSTED_CALLS))
        left = room.left(limit, taken)
        extra[unit] = max(0, min(wanted, (_for_a_stream(left) if expected.is_stream else left) - amounts[unit]))
    return plus(amounts, extra)


def _blockers(rooms: Sequence[Room], claims: Mapping[Account, Claim]) -> list[Account]:
    return [
        account
        for account, used, held, is_behind, *_ in (room.standing for room in rooms)
        if is_behind or not fits(account, used, held, claims[account][1])
    ]
