"""Reads the request and the provider of a LangChain model's call from the model and its method's arguments."""

from typing import Any

from otel_tokens.formats import langchain_messages, openai_completions
from otel_tokens.formats.values import mapping, sequence, text
from otel_tokens.model import Endpoint, Json, Request

_PROVIDERS = {  # LangChain's names, where the conventions have another.
    "amazon_bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "azure": "azure.ai.inference",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


def read_call(model: Any, stream: bool, args: Any, kwargs: Json) -> tuple[Request, Endpoint]:
    given = args[0] if args else kwargs.get("messages") or kwargs.get("prompts") or kwargs.get("prompt")
    options = {
        key: value for key, value in kwargs.items() if key not in ("messages", "prompts", "prompt", "run_manager")
    }
    try:
        described = mapping(model._get_ls_params(**options))
    except Exception:  # The model's own code, which LangChain calls with other options.
        described = {}
    body = {
        **options,
        "model": text(described.get("ls_model_name")) or text(vars(model).get("model_id")) or type(model).__name__,
        "temperature": described.get("ls_temperature"),
        "max_tokens": described.get("ls_max_tokens"),
        "stream": stream,
    }
    if hasattr(model, "_generate_with_cache"):  # A chat model.
        body["messages"] = [langchain_messages.plain(message) for message in given or ()]
        body["tools"] = [_definition(tool) for tool in sequence(options.get("tools"))]
        request = langchain_messages.read_request(body)
    else:
        request = openai_completions.read_request(body | {"prompt": given})
    provider = text(described.get("ls_provider")) or type(model).__name__.lower()
    return request, Endpoint(_PROVIDERS.get(provider, provider))


def _definition(tool: Any) -> Any:
    """A model may be bound to tool objects, and convert them itself."""
    if isinstance(tool, dict):
        return tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    try:
        return convert_to_openai_tool(tool)
    except Exception:  # A provider's own kind of tool.
        return {"name": type(tool).__name__, "description": str(tool)}
