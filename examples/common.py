"""What the examples that print their own figures share."""

import os

import otel_tokens


def instrument():
    """Like otel_tokens.instrument(), except that nothing is exported unless an endpoint is set."""
    for signal in ("TRACES", "METRICS", "LOGS"):
        if not (os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")):
            os.environ.setdefault(f"OTEL_{signal}_EXPORTER", "none")
    otel_tokens.instrument()


def money(dollars, places=4):
    return "no price" if dollars is None else f"${dollars:,.{places}f}"


def table(*rows):
    """The first row is the heading."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        print(name.ljust(first), *map(str.rjust, figures, rest), sep="  ")
    print()
