"""Names the provider behind a client's base URL."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from otel_tokens.calls import routes
from otel_tokens.model import Endpoint

_DOMAINS = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "inference.ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "deepseek.com": "deepseek",
    "x.ai": "x_ai",
    "perplexity.ai": "perplexity",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "moonshot.ai": "moonshot_ai",
    "moonshot.cn": "moonshot_ai",
    "openrouter.ai": "openrouter",
    "together.ai": "together",
    "together.xyz": "together",
    "fireworks.ai": "fireworks",
    "cerebras.ai": "cerebras",
    "huggingface.co": "huggingface",
    "voyageai.com": "voyageai",
    "z.ai": "zai",
    "ollama.com": "ollama",
}
_APIS = {
    "openai": routes.OPENAI,
    "azure.ai.openai": routes.OPENAI,
    "anthropic": routes.ANTHROPIC,
    "gcp.gemini": routes.GOOGLE,
    "gcp.vertex_ai": routes.GOOGLE,
    "aws.bedrock": routes.AWS,
}
_MAX_CACHED = 256

# Hashing a URL costs more than the rest of a lookup. Holding the URL keeps its id from being used again.
_cache: dict[int, tuple[Any, Endpoint]] = {}


def endpoint_of(url: Any, client_provider: str) -> Endpoint:
    """`url` is an httpx URL. A cloud client knows its provider; for a plain one the host decides."""
    cached = _cache.get(id(url))
    if cached is None:
        if len(_cache) >= _MAX_CACHED:
            _cache.clear()
        cached = _cache[id(url)] = url, endpoint_at(str(url), client_provider)
    return cached[1]


@lru_cache(_MAX_CACHED)
def endpoint_at(url: str, client_provider: str) -> Endpoint:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    provider = client_provider if "." in client_provider else _by_host(host) or client_provider
    return Endpoint(provider, host, port, f"{parts.scheme}://{host}{parts.path}")


def api_of(url: str, headers: Mapping[str, str]) -> str:
    """Return the provider's API that a request's host or client is known to speak, or ""."""
    if str(headers.get("x-goog-api-client", "")).startswith("google-genai"):
        return routes.GOOGLE
    return _APIS.get(endpoint_at(url.partition("?")[0], "").provider, "")


def provider_on(api: str, url: str) -> str:
    """Return the provider to assume for a route of this API where the host tells nothing."""
    if "/projects/" in url or "/publishers/" in url or "aiplatform" in url:
        return "gcp.vertex_ai" if api in (routes.GOOGLE, routes.ANTHROPIC) else api
    return {routes.GOOGLE: "gcp.gemini", routes.AWS: "aws.bedrock"}.get(api, api)


def _by_host(host: str) -> str | None:
    if host.startswith("bedrock") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    if "aiplatform" in host and host.endswith(".googleapis.com"):
        return "gcp.vertex_ai"
    labels = host.split(".")
    return next(filter(None, (_DOMAINS.get(".".join(labels[start:])) for start in range(len(labels)))), None)
