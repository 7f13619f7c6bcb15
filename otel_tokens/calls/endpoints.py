"""Names the provider behind a client's base URL."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from otel_tokens.calls import routes
from otel_tokens.calls.hosts import api_of_client, provider_at
from otel_tokens.model import Endpoint

_APIS = {
    "openai": routes.OPENAI,
    "azure.ai.openai": routes.OPENAI,
    "anthropic": routes.ANTHROPIC,
    "gcp.gemini": routes.GOOGLE,
    "gcp.vertex_ai": routes.GOOGLE,
    "aws.bedrock": routes.AWS,
    "cohere": routes.COHERE,
}
_OLLAMA_PORT = 11434
_MAX_CACHED = 256


@lru_cache(_MAX_CACHED)
def endpoint_at(url: str, client_provider: str) -> Endpoint:
    """A cloud client knows its provider; for a plain one the host decides."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    by_address = provider_at(host) or ("ollama" if port == _OLLAMA_PORT else "")
    provider = client_provider if "." in client_provider else by_address or client_provider
    return Endpoint(provider, host, port, f"{parts.scheme}://{host}{parts.path}")


def api_of(host: str, headers: Mapping[str, str]) -> str:
    """Return the provider's API that a request's host or client is known to speak, or ""."""
    if "/bedrock/aws4_request" in str(headers.get("authorization", "")):
        return routes.AWS
    return api_of_client(headers) or _APIS.get(provider_at(host), "")


def provider_on(api: str, url: str) -> str:
    """Return the provider to assume for a route of this API where the host tells nothing."""
    if "/projects/" in url or "/publishers/" in url or "aiplatform" in url:
        return "gcp.vertex_ai" if api in (routes.GOOGLE, routes.ANTHROPIC) else api
    return {routes.GOOGLE: "gcp.gemini", routes.AWS: "aws.bedrock"}.get(api, api)
