"""What can be said of a model. The bundled table and the user's price file have the same keys."""

from typing import Any

Entry = dict[str, Any]

LONG_WRITES = ("cache_write_1h", "cache_write_12h")
MEDIA = ("audio", "image", "video")
# Dollars per million tokens.
TOKEN_PRICES = (
    "input",
    "output",
    "reasoning",
    "cache_read",
    "cache_write",
    *LONG_WRITES,
    *(f"input_{kind}" for kind in MEDIA),
    *(f"output_{kind}" for kind in MEDIA),
    *(f"cache_{kind}_read" for kind in MEDIA),
)
WRITE_FACTORS = tuple(f"{key}_factor" for key in ("cache_write", *LONG_WRITES))  # Multiples of the input price.
NUMBERS = (*TOKEN_PRICES, *WRITE_FACTORS, "audio_hour", "web_search", "factor")
WHOLE_NUMBERS = (
    "context_window",
    "max_output",
    "cache_minimum",
    "cache_page",
    "cache_lookback",
    "cache_lag",
    "cache_warm_up",
    "cache_lingers",
)
FLAGS = ("caches_unasked", "caches_replies", "cache_best_effort")
TABLES = ("fees", "tiers", "regions")  # A number for each name.
NAME_LISTS = ("sellers", "cache_lifetimes", "free_refusals")
KEYS = (*NUMBERS, *WHOLE_NUMBERS, *FLAGS, *TABLES, *NAME_LISTS, "cache_hits", "long_context", "same_as")


def merged(under: Entry, over: Entry) -> Entry:
    """Put one entry over another. Tables inside them, such as `tiers`, are merged too."""
    return under | {key: under.get(key, {}) | value if key in TABLES else value for key, value in over.items()}
