"""A way to run an agent differently, as `whatif` and the findings try it."""

from typing import Any, NamedTuple

CACHE_SETTINGS = ("on", "1h", "prefix", "off")
OLD_PARTS = ("results", "arguments", "reasoning", "messages")
SURE, BET = "none", "behavior"  # Risks: the model gets the same information, or it sees less.

# Causes of a cache break that can be mended by moving text or a marker. The others take something from the agent.
MOVABLE = frozenset(("system_numbers", "system_changed", "tools_reordered", "prefix_order", "late_marker", "lookback"))
NEVER = 0  # For `trim_every`.


class Policy(NamedTuple):
    cache: str | None = None  # None: as recorded.
    mended: frozenset[str] = frozenset()  # Causes of cache breaks.
    trim_every: int | None = None  # The app's own edits of its history wait for every so many turns.
    keep_results: int | None = None
    clear_old: str | None = None
    after: int = 5
    every: int = 1
    truncate_results: int | None = None
    compact_at: int | None = None
    tools_on_demand: bool = False
    # These need a change inside a tool, so findings try them and no flag asks for them.
    always_loaded: frozenset[str] = frozenset()  # Tools that `tools_on_demand` leaves alone.
    point_to_duplicates: bool = False
    drop_repeated_lines: bool = False
    clear_superseded: bool = False
    send_changes_only: bool = False

    @property
    def flags(self) -> str:
        clears = self.keep_results is not None or self.clear_old
        given = {
            "--cache": self.cache,
            "--stable-prefix": "" if self.mended else None,
            "--trim-every": self.trim_every,
            "--keep-results": self.keep_results,
            "--clear-old": self.clear_old,
            "--after": self.after if self.clear_old else None,
            "--every": self.every if clears and self.every > 1 else None,
            "--truncate-results": self.truncate_results,
            "--compact-at": self.compact_at,
            "--tools-on-demand": "" if self.tools_on_demand else None,
        }
        return " ".join(f"{flag} {value}".rstrip() for flag, value in given.items() if value is not None)

    @property
    def risk(self) -> str:
        sizes = (self.keep_results, self.clear_old, self.truncate_results, self.compact_at)
        switches = (self.tools_on_demand, self.drop_repeated_lines, self.clear_superseded, self.send_changes_only)
        return BET if sizes != (None,) * len(sizes) or any(switches) or self.mended - MOVABLE else SURE


AS_RECORDED = Policy()
_LEAST = {"trim_every": 0, "keep_results": 0, "after": 1, "every": 1, "truncate_results": 0, "compact_at": 1}


def policy_of(
    *,
    cache: str | None = None,
    stable_prefix: bool = False,
    clear_old: str | None = None,
    tools_on_demand: bool = False,
    **numbers: float | None,
) -> Policy | None:
    """Check what a user asked for, under the names of the flags. Return None if that is nothing."""
    given: dict[str, Any] = {}
    for name, number in numbers.items():
        if name not in _LEAST:
            raise TypeError(f"there is no policy named {name!r}")
        if number is not None:
            if number != int(number) or number < _LEAST[name]:
                raise ValueError(f"`{name}` must be a whole number, {_LEAST[name]} or more, not {number:g}")
            given[name] = int(number)
    for name, value, choices in (("cache", cache, CACHE_SETTINGS), ("clear_old", clear_old, OLD_PARTS)):
        if value is not None and value not in choices:
            raise ValueError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}")
    if "every" in given and not (clear_old or "keep_results" in given):
        raise ValueError("`every` needs `keep_results` or `clear_old`")
    if "after" in given and not clear_old:
        raise ValueError("`after` needs `clear_old`")
    mended = MOVABLE if stable_prefix else frozenset()
    policy = Policy(cache=cache, mended=mended, clear_old=clear_old, tools_on_demand=tools_on_demand, **given)
    return None if policy == AS_RECORDED else policy
