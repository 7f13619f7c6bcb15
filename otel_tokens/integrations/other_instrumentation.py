"""Other instrumentation of the libraries that we patch. With one of them on, a backend sees each call's usage twice."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_tokens import engine
from otel_tokens.runtime.guard import fault, warn_once
from otel_tokens.telemetry.export.authors import active_instrumentors


class OtherInstrumentation(NamedTuple):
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


def _family(project: str, namespace: str, libraries: dict[str, tuple[str, str]]) -> Iterator[OtherInstrumentation]:
    for library, (module, entry_point) in libraries.items():
        package = f"{namespace}.instrumentation.{module}"
        yield OtherInstrumentation(project, library, package.replace(".", "-").replace("_", "-"), package, entry_point)


LOGFIRE = "Logfire"
_MAX_KINDS = 1000
_COMMON = ("openai", "anthropic", "langchain")
KNOWN = (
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
    OtherInstrumentation(LOGFIRE, "openai", "logfire"),
    OtherInstrumentation(LOGFIRE, "anthropic", "logfire"),
)


def installed() -> list[OtherInstrumentation]:
    """Those that could be switched on. It reads package metadata, which is too slow for a model call."""
    from importlib.metadata import distributions

    return [each for each in KNOWN if any(distributions(name=each.distribution))]


def active() -> list[OtherInstrumentation]:
    """Return the instrumentors that are on in this process. It imports nothing."""
    modules = [f"{kind.__module__}." for kind in active_instrumentors()]
    return [each for each in KNOWN if each.package and any(name.startswith(f"{each.package}.") for name in modules)]


class _Checked(set[object]):
    """The kinds of client whose first call has been seen."""


def warn_of_overlap(kind: object) -> None:
    """Warn at the first call through a kind of client, by when the app has set up all of its instrumentation."""
    if engine.active is None or kind in (checked := engine.active.state(_Checked)) or len(checked) > _MAX_KINDS:
        return
    checked.add(kind)
    try:
        if found := [each for each in KNOWN if each.project == LOGFIRE] if kind == LOGFIRE else active():
            projects = " and ".join(dict.fromkeys(each.project for each in found))
            warn_once(
                f"model calls are also traced by {projects}, so your backend may see their usage twice. Our budgets "
                "and reports count each call once. In the backend, sum only spans that have otel_tokens.usage.source, "
                f"or switch the other off: {'; '.join(each.remedy for each in found)}."
            )
    except Exception:
        fault("looking for other instrumentation")
