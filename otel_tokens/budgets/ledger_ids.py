"""The ids under which stores keep shared budgets: NAME:KEY, or NAME:KEY:PER:START."""

from urllib.parse import quote, unquote

from otel_tokens.budgets import periods


def series(name: str, key: str, per: str) -> str:
    """Return the id of a budget in all of its periods."""
    quoted = ":".join(quote(part, "", errors="surrogatepass") for part in (name, key))
    return f"{quoted}:{per}" if per else quoted


def in_period(series_id: str, starts: int) -> str:
    return f"{series_id}:{periods.label(starts)}"


def parts(ledger_id: str) -> tuple[str, str, str, str]:
    """Return the name, the key, the kind of period and its start. Those that the id lacks are empty."""
    name, key, per, period = [*ledger_id.split(":", 3), "", "", ""][:4]
    return unquote(name, errors="surrogatepass"), unquote(key, errors="surrogatepass"), per, period
