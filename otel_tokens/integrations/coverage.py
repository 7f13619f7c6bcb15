"""What we can see of the installed libraries that may carry a model call, for `otel-tokens doctor`."""

from collections.abc import Iterator
from importlib.metadata import distributions

_UNCOUNTED = "its calls are reported as uncounted, and a spent budget refuses them"
_LIBRARIES = {
    "is counted": "httpx httpx2 requests aiohttp urllib3 botocore aiobotocore dspy groq cerebras-cloud-sdk together "
    "mistralai cohere ollama httplib2 niquests tornado curl-cffi aiosonic aws-sdk-bedrock-runtime",
    f"hides its responses: {_UNCOUNTED}": "pycurl pyreqwest",
    f"calls over gRPC: {_UNCOUNTED}": "xai-sdk google-generativeai google-ai-generativelanguage "
    "google-cloud-aiplatform",
    f"has a format of its own: {_UNCOUNTED}": "replicate dashscope ibm-watsonx-ai lmstudio oci",
    f"calls from native code or another program: {_UNCOUNTED}": "baml-py tensorzero openai-codex github-copilot-sdk",
}


def installed() -> Iterator[tuple[bool, str]]:
    """Yield whether each is counted, and a sentence that says so."""
    for number, (verdict, names) in enumerate(_LIBRARIES.items()):
        for name in names.split():
            if found := next(iter(distributions(name=name)), None):
                yield number == 0, f"{name} {found.version} {verdict}"
