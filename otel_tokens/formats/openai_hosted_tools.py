"""What the tools that OpenAI runs for a response add to its bill. None of it is in the response's `usage`."""

from otel_tokens.formats.fees import add_fee, add_unknown
from otel_tokens.formats.openai_images import image_usage
from otel_tokens.formats.openai_usage import read_usage
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.model import Json, Reply, Usage

_IMAGE_TOOL = "image_generation"  # The price table knows its default model by this name.
_OLD_SEARCH = "web_search_preview"  # On some models it has a fee on top of that for a search.
_COUNTED = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
# The app runs these, or they are billed in the response's own tokens.
_NO_FEE = frozenset(
    f"{name}_call"
    for name in (
        *("function", "custom_tool", "computer", "local_shell", "apply_patch", "mcp", "tool_search"),
        *("clock", "video_metadata", "video_read", "multi_agent"),
    )
)
_TOOL_USAGE = frozenset(("image_gen", "web_search"))


def read_hosted_tools(reply: Reply, usage: Usage, body: Json, calls: list[Json]) -> None:
    """`calls` are the output items that call a tool."""
    passes: list[tuple[str, Usage]] = []
    counted: dict[str, int] = {}
    containers, images = set(), 0
    for call in calls:
        kind = call["type"]
        if kind in _NO_FEE or call.get("status") == "failed":
            continue
        if kind in _COUNTED:
            # Opening a page or finding text in it is not a billed search.
            if mapping(call.get("action")).get("type", "search") == "search":
                counted[_COUNTED[kind]] = counted.get(_COUNTED[kind], 0) + 1
        elif kind == "image_generation_call":
            images += 1
            if vectors := read_usage(call.get("svg_usage")):  # Another model draws these, at its own price.
                passes.append((text(call["svg_usage"].get("model")), vectors))
        elif kind in ("code_interpreter_call", "shell_call"):
            container = text(call.get("container_id") or mapping(call.get("environment")).get("container_id"))
            if container or kind != "shell_call":  # Without a container, the app runs the shell.
                containers.add(container)
        elif "call_id" not in call or call.get("execution") == "server":
            add_fee(reply, kind.removesuffix("_call"))
    add_fee(reply, "container", len(containers))
    usage.details |= counted
    stated = mapping(body.get("tool_usage"))
    if "num_requests" in (searches := mapping(stated.get("web_search"))):  # This is the count that is billed.
        usage.details.pop("web_searches", None)
        if billed := count(searches["num_requests"]):
            usage.details["web_searches"] = billed
    tools = mappings(body.get("tools"))
    if "web_searches" in usage.details and any(text(tool.get("type")).startswith(_OLD_SEARCH) for tool in tools):
        add_fee(reply, _OLD_SEARCH, usage.details["web_searches"])
    if mapping(stated.get("image_gen")).get("output_tokens") and (drawn := image_usage(stated["image_gen"], reply)):
        tool = next((tool for tool in tools if tool.get("type") == _IMAGE_TOOL), {})
        passes.append((text(tool.get("model")) or _IMAGE_TOOL, drawn))
    elif not passes:
        add_fee(reply, _IMAGE_TOOL, images)
    add_unknown(reply, stated, _TOOL_USAGE)
    if passes:
        reply.passes = [("", usage), *passes]
