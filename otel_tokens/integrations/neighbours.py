"""Other instrumentation of the libraries that we patch. With one of them on, a backend sees each call's usage twice."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from otel_tokens.guard import fault, warn_once
from otel_tokens.telemetry.export.authors import active_instrumentors


class Neighbour(NamedTuple):
    project: str
    library: str
    distribution: str
    package: str = ""  # Where its instrumentor class lives. Logfire has none.
    entry_point: str = ""  # Its name under `opentelemetry-instrument`.

    @property
    def remedy(self) -> str:
        if not self.entry_point:
            return f"do not call logfire.instrument_{self.library}()"
        return f"uninstall {self.distribution}, or set OTEL_PYTHON_DISABLED_INSTRUMENTATIONS={self.entry_point}"


def _family(project: str, namespace: str, libraries: dict[str, tuple[str, str]]) -> Iterator[Neighbour]:
    for library, (module, entry_point) in libraries.items():
        package = f"{namespace}.instrumentation.{module}"
        yield Neighbour(project, library, package.replace(".", "-").replace("_", "-"), package, entry_point)


_COMMON = ("openai", "anthropic", "langchain")
NEIGHBOURS = (
    *_family(
        "OpenTelemetry GenAI",
        "opentelemetry",
        {name: (f"genai.{name}", name) for name in _COMMON}
        | {"google-genai": ("google_genai", "google-genai"), "openai-agents": ("genai.openai_agents", "openai_agents")},
    ),
    *_family("OpenTelemetry GenAI", "opentelemetry", {"openai": ("openai_v2", "openai")}),
    *_family(
        "OpenLLMetry",
        "opentelemetry",
        {name: (name, name) for name in _COMMON}
        | {"google-genai": ("google_generativeai", "google_generativeai"), "openai-agents": ("openai_agents",) * 2},
    ),
    *_family(
        "OpenInference",
        "openinference",
        {name: (name, name) for name in _COMMON}
        | {"google-genai": ("google_genai",) * 2, "openai-agents": ("openai_agents",) * 2},
    ),
    Neighbour("Logfire", "openai", "logfire"),
    Neighbour("Logfire", "anthropic", "logfire"),
)


def installed() -> list[Neighbour]:
    """Those that could be switched on. It reads package metadata, which is too slow for a model call."""
    from importlib.metadata import distributions

    return [neighbour for neighbour in NEIGHBOURS if any(distributions(name=neighbour.distribution))]


def active(client: Any = None) -> list[Neighbour]:
    """Those that are on in this process; it imports nothing. Logfire can be on for one `client` alone."""
    modules = [f"{kind.__module__}." for kind in active_instrumentors()]
    return [
        neighbour
        for neighbour in NEIGHBOURS
        if (
            any(module.startswith(f"{neighbour.package}.") for module in modules)
            if neighbour.package
            else _has_logfire(neighbour.library, client)
        )
    ]


def warn_of_overlap(client: Any = None) -> None:
    """For the first call through a library, by when the app has set up all of its instrumentation."""
    try:
        if found := active(client):
            projects = " and ".join(dict.fromkeys(neighbour.project for neighbour in found))
            warn_once(
                f"model calls are also traced by {projects}, so your backend will see their usage twice. Our budgets "
                "and reports count each call once. In the backend, sum only spans that have otel_tokens.usage.source, "
                f"or switch the other off: {'; '.join(neighbour.remedy for neighbour in found)}."
            )
    except Exception:
        fault("looking for other instrumentation")


def _has_logfire(library: str, client: Any) -> bool:
    module = sys.modules.get(library)
    clients = [getattr(module, name, None) for name in ("Client", "AsyncClient")]
    if type(client).__module__.partition(".")[0] == library:
        clients.append(client)
    return any(getattr(each, "_is_instrumented_by_logfire", False) for each in clients)
