"""What a request has the provider do besides write a reply: run hosted tools, add input, keep state, fill a cache."""

from collections.abc import Iterable

from otel_tokens.formats.values import mapping
from otel_tokens.model import Hosted, Request

HIDDEN_INPUT = "hidden input"
# The provider only defines these. The app runs them, and sends their results like any other.
_RUN_BY_THE_APP = ("bash", "text_editor", "computer", "memory", "local_shell", "apply_patch")
_READ_ONLY = ("web_", "file_search", "google_search", "google_maps", "url_context", "retrieval", "tool_search")
_TOOL_FIELDS = {
    **dict.fromkeys(("web_search_options", "search_parameters", "enable_search", "plugins"), "web_search"),
    "data_sources": "retrieval",
    "mcp_servers": "mcp",
    "container": "container",
    "agent": "agent",
}
_SEARCHING_MODELS = ("search", "sonar", ":online", "compound")
_CACHE_LIFETIMES = ("1h", "12h")  # Those with a price of their own.


def hosted_tools(request: Request) -> tuple[str, ...]:
    """Return the kinds of work whose size the request does not show."""
    kinds = []
    for tool in request.tools:
        if not (type(tool) is dict and ("input_schema" in tool or tool.get("type") == "function")):
            kinds += [part.detail.kind for part in request.format.tool_parts(tool) if type(part.detail) is Hosted]
    if not _TOOL_FIELDS.keys().isdisjoint(request.body):
        kinds += [kind for field, kind in _TOOL_FIELDS.items() if request.body.get(field) not in (None, False, [])]
    if request.hidden_input and not request.cache_id:
        kinds.append(HIDDEN_INPUT)
    return tuple(sorted({kind for kind in kinds if not kind.startswith(_RUN_BY_THE_APP)})) if kinds else ()


def searches_by_itself(model: str) -> bool:
    return any(word in model for word in _SEARCHING_MODELS)


def can_be_repeated(request: Request, tools: Iterable[str]) -> bool:
    """Return whether sending the request twice changes nothing but the bill."""
    body = request.body
    if request.conversation_id or body.get("background") or mapping(body.get("thread")):
        return False
    return all(kind.startswith(_READ_ONLY) for kind in tools)


def cache_lifetimes_in(values: Iterable[object]) -> list[str]:
    """Any block of a request can name one. No text is read, so a long prompt or an image costs nothing."""
    found = []
    for value in values:
        if isinstance(value, str):
            if value in _CACHE_LIFETIMES:
                found.append(value)
        elif isinstance(value, dict):
            found += cache_lifetimes_in(value.values())
        elif isinstance(value, (list, tuple)):
            found += cache_lifetimes_in(value)
        elif hasattr(type(value), "model_fields_set"):  # A pydantic object, such as a LangChain message.
            found += cache_lifetimes_in(vars(value).values())
    return found
