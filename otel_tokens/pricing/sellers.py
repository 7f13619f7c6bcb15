"""Who bills a call, and in which region. Sellers go by their ids in genai-prices."""

import re

from otel_tokens.model import Endpoint
from otel_tokens.pricing.names import BEDROCK_PROFILES, makers_name

# Behind an unknown host, such as a gateway, closed models can only come from these. Open weights can run anywhere.
MAKERS = ("openai", "anthropic", "google", "x-ai")
_BY_PROVIDER = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "aws.bedrock": "aws",
    "gcp.vertex_ai": "google",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "mistral_ai": "mistral",
    "moonshot_ai": "moonshotai",
    "x_ai": "x-ai",
    "openai": "",  # These two are also what any compatible server is called.
    "anthropic": "",
}
# How gateways name a seller: before the model, as in groq/llama-3.3-70b-versatile, or in Cloudflare's URL.
_BY_PREFIX = {
    **{name: name for name in ("azure", "cerebras", "cohere", "deepseek", "groq", "mistral", "openrouter")},
    "azure_ai": "azure",
    "azure-openai": "azure",
    "bedrock": "aws",
    "aws-bedrock": "aws",
    "fireworks_ai": "fireworks",
    "ollama": "ollama",
    "ollama_chat": "ollama",
    "perplexity": "perplexity",
    "perplexity-ai": "perplexity",
    "together_ai": "together",
    "vertex_ai": "google",
}
_LOCAL = ("ollama", "llamacpp")
_AWS_REGION = re.compile(r"\b[a-z]{2}(?:-gov)?-[a-z]+-\d\b")


def seller_of(endpoint: Endpoint, name: str) -> tuple[str, str]:
    """Return the seller, or "" if nothing says, and the model's name there."""
    if seller := _BY_PROVIDER.get(endpoint.provider, endpoint.provider):
        return seller, name
    if endpoint.host == "gateway.ai.cloudflare.com":
        route = endpoint.url.split("/")[6:7]  # After /v1/ACCOUNT/GATEWAY/.
        if route and route[0] in _BY_PREFIX:
            return _BY_PREFIX[route[0]], name
    prefix, _, rest = name.partition("/")
    if rest and prefix in _BY_PREFIX:
        return _BY_PREFIX[prefix], rest
    is_bedrock_id = "anthropic.claude" in name or name.startswith("arn:aws") or profile_of(name)
    return "aws" if is_bedrock_id else "", name


def runs_locally(endpoint: Endpoint, name: str) -> bool:
    """Return whether nobody bills the model. A loopback address does not say so: a gateway can listen there."""
    if name.endswith(".gguf"):
        return True
    is_hosted = endpoint.host.endswith("ollama.com") or name.endswith(("-cloud", ":cloud"))
    return seller_of(endpoint, name)[0] in _LOCAL and not is_hosted


def is_open_weights(name: str) -> bool:
    return "gpt-oss" in name or "gemma" in name


def profile_of(name: str) -> str:
    """Return the prefix of a Bedrock inference profile, such as "eu", or ""."""
    prefix, _, rest = name.rpartition("/")[2].partition(".")
    return prefix if prefix in BEDROCK_PROFILES and "." in rest else ""


def bedrock_spellings(name: str, region: str) -> list[str]:
    """Return the ids under which to look for a model on Bedrock. Where its profile is not listed, another serves."""
    name = name.rpartition("/")[2] if "foundation-model/" in name or profile_of(name) else name
    base = name.removeprefix(f"{profile_of(name)}.")
    if "us-gov" in (profile_of(name), region[:6]):  # Its surcharge is on the global price.
        return [f"global.{base}", base]
    return [name] if profile_of(name) == "global" else [name, f"us.{base}", base]


def region_of(endpoint: Endpoint, seller: str, name: str) -> str:
    """Return the region that the address or the model's id ties a call to."""
    host = endpoint.host
    if seller == "aws":
        found = _AWS_REGION.search(f"{endpoint.url or host} {name}")
        return found[0] if found else profile_of(name)
    if host.endswith(".api.openai.com"):
        return host.partition(".")[0]
    if host.endswith("-aiplatform.googleapis.com"):
        return host.removesuffix("-aiplatform.googleapis.com")
    if host.startswith("aiplatform.") and host.endswith(".rep.googleapis.com"):
        return host.split(".")[1]
    return ""


def names_no_model(name: str) -> bool:
    """Return whether a name is one that a customer chose, so that it says nothing about the model."""
    return name.startswith(("azure/", "azure_ai/")) or "application-inference-profile" in name or not makers_name(name)
