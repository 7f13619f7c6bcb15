"""Names the provider that a host belongs to. Every request of an app asks, so it stays light."""

from collections.abc import Mapping
from functools import lru_cache

from otel_tokens.calls import routes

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
    **dict.fromkeys(("router.huggingface.co", "api-inference.huggingface.co"), "huggingface"),  # Not the Hub.
    "voyageai.com": "voyageai",
    "z.ai": "zai",
    "ollama.com": "ollama",
    "api.replicate.com": "replicate",
    "ml.cloud.ibm.com": "ibm.watsonx.ai",
    **dict.fromkeys(("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"), "dashscope"),
}
PROVIDERS = frozenset(_DOMAINS.values())
_CLIENTS = {"google-genai-sdk/": routes.GOOGLE, "cohere/": routes.COHERE}  # By what their user agent holds.


def host_and_path(url: str) -> tuple[str, str]:
    """Split a URL in a fifth of the time that urlsplit takes. The host keeps its port."""
    host, _, path = url.partition("?")[0].partition("://")[2].partition("/")
    return host, f"/{path}"


def api_of_client(headers: Mapping[str, str]) -> str:
    """Return the API of the provider whose SDK made the request, or ""."""
    agent = str(headers.get("user-agent", ""))
    for name, api in _CLIENTS.items():
        if name in agent:
            return api
    return ""


@lru_cache(maxsize=256)
def provider_at(host: str) -> str:
    """Return "" for a host that we do not know. It may have a port."""
    host = host.rpartition("@")[2].partition(":")[0].lower()
    if host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock" if host.startswith("bedrock") or ".bedrock-runtime." in host else ""
    if "aiplatform" in host and host.endswith(".googleapis.com"):
        return "gcp.vertex_ai"
    while host and host not in _DOMAINS:
        host = host.partition(".")[2]
    return _DOMAINS.get(host, "")
