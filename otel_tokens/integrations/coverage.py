"""What we can see of the installed libraries that may carry a model call, for `otel-tokens doctor`."""

from collections.abc import Iterator
from importlib.metadata import distributions

_LIBRARIES = {
    "is counted": "httpx httpx2 requests aiohttp urllib3 botocore aiobotocore dspy groq cerebras-cloud-sdk together "
    "mistralai cohere ollama httplib2 niquests tornado curl-cffi aiosonic",
    "hides its responses: its calls are reported as uncounted, and a spent budget refuses them": "pycurl",
    "calls over gRPC: its calls are reported as uncounted, and a spent budget refuses them": "xai-sdk "
    "google-generativeai google-ai-generativelanguage google-cloud-aiplatform",
    "has a format of its own: its calls are reported as uncounted, and a spent budget refuses them": "replicate "
    "dashscope ibm-watsonx-ai",
    "is not seen: model calls through it are neither counted nor refused": "aws-sdk-bedrock-runtime baml-py tensorzero "
    "lmstudio oci openai-codex github-copilot-sdk pyreqwest",
}


def installed() -> Iterator[tuple[bool, str]]:
    """Yield whether each is counted, and a sentence that says so."""
    for number, (verdict, names) in enumerate(_LIBRARIES.items()):
        for name in names.split():
            if found := next(iter(distributions(name=name)), None):
                yield number == 0, f"{name} {found.version} {verdict}"
