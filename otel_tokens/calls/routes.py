"""The one table that says what a request is: a call in some format, a billed route that we cannot count, or neither.

Every request of an app is checked against it, so it names its formats and imports none until a request needs one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

if TYPE_CHECKING:
    from otel_tokens.model import Format

# Whose API a route belongs to.
OPENAI, ANTHROPIC, GOOGLE, AWS, COHERE, OLLAMA = "openai", "anthropic", "google", "aws", "cohere", "ollama"
POLL, BATCH_RESULTS, BATCH_STATUS, CACHE = "poll", "batch results", "batch status", "cache"
BATCH, BATCH_FILE, METERED = "batch", "batch file", "metered"


class Route(NamedTuple):
    api: str
    # How the path ends, with alternatives between spaces. `{model}` and `{id}` stand for one segment, and `{arn}` for
    # a model's name that may have several.
    paths: str
    # A module of `formats`, and the name in it unless that is FORMAT. Of several, the body's shape picks one.
    format: str = ""
    uncounted: str = ""  # What to call it if it is billed and has no format, or a body that the format cannot count.
    follow_up: str = ""  # What it tells about other calls, or about its own cost.
    method: str = "POST"
    streams: bool = False  # The path asks for a stream, and the body does not.
    # The path is telling enough on any host. One with a format always is, if the format recognises the body.
    on_any_host: bool = False
    models: str = ""  # A pattern that the model's name must have.


class Match(NamedTuple):
    route: Route
    name: str  # The path's last fixed word, which holds nothing of the user's.
    model: str = ""
    id: str = ""
    formats: "tuple[Format, ...]" = ()
    otherwise: "Match | None" = None  # The next route that fits, for a body that is in none of the formats.


def _uncounted(api: str, routes: dict[str, str]) -> Iterator[Route]:
    return (Route(api, paths, uncounted=name) for name, paths in routes.items())


def _invoke_model(families: str, models: str = "") -> Iterator[Route]:
    formats = " ".join(f"bedrock_invoke.{family}" for family in families.split())
    for path, streams in (("invoke", False), ("invoke-with-response-stream", True)):
        yield Route(AWS, f"/model/{{arn}}/{path}", formats, _UNKNOWN_ON_BEDROCK, streams=streams, models=models)


_UNKNOWN_ON_BEDROCK = "Amazon Bedrock calls with a body of an unknown kind"
# The first that fits is taken.
ROUTES = (
    Route(OPENAI, "/deployments/{model}/chat/completions /chat/completions", "openai_chat"),
    Route(OPENAI, "/deployments/{model}/completions /completions", "openai_completions"),
    Route(OPENAI, "/responses", "openai_responses"),
    Route(OPENAI, "/responses/compact", "openai_responses.COMPACTION"),
    Route(OPENAI, "/deployments/{model}/embeddings /embeddings", "openai_embeddings"),
    Route(OPENAI, "/decisions", "openai_decisions"),
    Route(
        OPENAI,
        "/images/generations /images/edits",
        "openai_images",
        "OpenAI images from a model that reports no usage",
    ),
    Route(
        OPENAI,
        "/audio/transcriptions",
        "openai_transcriptions",
        "OpenAI transcriptions in a format that has no usage (text, srt, vtt)",
        follow_up=METERED,
    ),
    Route(OPENAI, "/responses/{id}", follow_up=POLL, method="GET", on_any_host=True),
    Route(OPENAI, "/responses/{id}/cancel", follow_up=POLL, on_any_host=True),
    Route(OPENAI, "/files/{id}/content", follow_up=BATCH_RESULTS, method="GET"),
    Route(OPENAI, "/files", follow_up=BATCH_FILE),
    Route(OPENAI, "/batches", uncounted="OpenAI batches, until their output files are read", follow_up=BATCH),
    Route(OPENAI, "/batches /batches/{id}", follow_up=BATCH_STATUS, method="GET"),
    Route(OPENAI, "/audio/speech", uncounted="OpenAI speech", follow_up=METERED),
    Route(OPENAI, "/audio/translations", uncounted="OpenAI audio translation", follow_up=METERED),
    *_uncounted(
        OPENAI,
        {
            "OpenAI image variations": "/images/variations",
            "OpenAI video generation": "/videos /videos/edits /videos/extensions /videos/{id}/remix",
            "OpenAI assistants runs": "/threads/runs /threads/{id}/runs /runs/{id}/submit_tool_outputs",
            "OpenAI hosted agents": "/agents/sessions /agents/sessions/{id}/events /agents/automations "
            "/agents/automations/{id}/invocations /agents/automations/{id}/resume",
            "OpenAI ChatKit sessions": "/chatkit/sessions",
            "OpenAI realtime and live sessions": "/realtime/calls /realtime/calls/{id}/accept /realtime/client_secrets "
            "/realtime/translations/client_secrets /realtime/sessions /realtime/transcription_sessions "
            "/live/sessions /live/sessions/{id}/accept /live/sessions/{id}/fork",
            "OpenAI fine-tuning": "/fine_tuning/jobs /fine_tuning/jobs/{id}/resume /fine_tuning/alpha/graders/run",
            "OpenAI eval runs": "/evals/{id}/runs",
            "OpenAI containers": "/containers",
        },
    ),
    Route(ANTHROPIC, "/v1/messages /publishers/anthropic/models/{model}:rawPredict", "anthropic_messages"),
    Route(ANTHROPIC, "/publishers/anthropic/models/{model}:streamRawPredict", "anthropic_messages", streams=True),
    Route(ANTHROPIC, "/messages/batches/{id}/results", follow_up=BATCH_RESULTS, method="GET", on_any_host=True),
    Route(ANTHROPIC, "/v1/messages/batches", "", "Anthropic batches, until their results are read", BATCH),
    *_uncounted(
        ANTHROPIC,
        {
            "Anthropic hosted agents": "/v1/sessions /v1/sessions/{id}/events /v1/deployments /v1/deployments/{id}/run "
            "/v1/deployments/{id}/unpause /v1/dreams",
            "Anthropic text completions": "/v1/complete",
        },
    ),
    Route(GOOGLE, "/{model}:generateContent", "gemini"),
    Route(GOOGLE, "/{model}:streamGenerateContent", "gemini", streams=True),
    Route(GOOGLE, "/{model}:embedContent /{model}:batchEmbedContents", "gemini_embeddings"),
    Route(GOOGLE, "/{model}:predict", "gemini_embeddings", "Google Imagen and other predict calls"),
    Route(GOOGLE, "/interactions /decisions", "gemini_interactions"),
    Route(GOOGLE, "/interactions/{id}", follow_up=POLL, method="GET", on_any_host=True),
    Route(GOOGLE, "/interactions/{id}/cancel", follow_up=POLL, on_any_host=True),
    Route(GOOGLE, "/files/{id}:download", follow_up=BATCH_RESULTS, method="GET"),
    Route(GOOGLE, "/batches /batches/{id}", follow_up=BATCH_STATUS, method="GET"),
    Route(GOOGLE, "/{model}:batchGenerateContent", "", "Gemini batches, until their results are read", BATCH),
    Route(
        GOOGLE,
        "/{model}:asyncBatchEmbedContent /batchPredictionJobs",
        uncounted="Gemini embedding batches and Vertex AI batch jobs",
        follow_up=BATCH,
    ),
    Route(GOOGLE, "/cachedContents", uncounted="creating and storing Gemini caches", follow_up=CACHE),
    Route(GOOGLE, "/cachedContents/{id}", follow_up=CACHE, method="GET"),
    Route(GOOGLE, "/cachedContents/{id}", follow_up=CACHE, method="PATCH"),
    *_uncounted(
        GOOGLE,
        {
            "Google video generation": ":predictLongRunning",
            "other publishers' models on Vertex AI": ":rawPredict :streamRawPredict",
            "Gemini tuning": "/tuningJobs /tunedModels",
            "indexing for Gemini file search": ":importFile :uploadToFileSearchStore",
            "Gemini agent triggers": "/triggers /triggers/{id}/executions",
            "Gemini custom voices": "/voices",
        },
    ),
    Route(AWS, "/model/{arn}/converse", "bedrock_converse"),
    Route(AWS, "/model/{arn}/converse-stream", "bedrock_converse", streams=True),
    Route(
        AWS,
        "/model/{arn}/invoke",
        uncounted="Amazon Bedrock image, video and rerank models",
        on_any_host=True,
        models=r"stability\.|twelvelabs\.|\.(nova-canvas|titan-image|rerank)",
    ),
    *_invoke_model("TEXT", models=r"titan-t(ext|g1)"),  # Its shortest body is also that of an embedding.
    *_invoke_model("LLAMA CHAT", models="llama"),
    *_invoke_model("CLAUDE NOVA CHAT COMMAND_R EMBEDDINGS TEXT"),
    Route(AWS, "/model-invocation-job", uncounted="Amazon Bedrock batch jobs", follow_up=BATCH),
    *_uncounted(
        AWS,
        {
            "Amazon Bedrock agents and flows": "/sessions/{id}/text /agents/{id} /aliases/{id} "
            "/aliases/{id}/executions /harnesses/invoke /optimize-prompt",
            "Amazon Bedrock knowledge base answers": "/retrieveAndGenerate /retrieveAndGenerateStream /generateQuery "
            "/agenticRetrieveStream",
            "Amazon Bedrock reranking": "/rerank",
            "Amazon Bedrock guardrail checks": "/version/{id}/apply /guardrail-checks/invoke",
            "Amazon Bedrock video jobs": "/async-invoke",
            "Amazon Bedrock speech sessions": "/invoke-with-bidirectional-stream",
        },
    ),
    Route(COHERE, "/v2/chat", "cohere.CHAT"),
    Route(COHERE, "/v1/chat", "cohere_v1.CHAT"),
    Route(COHERE, "/v1/generate", "cohere_v1.GENERATION"),
    Route(COHERE, "/v1/embed /v2/embed", "cohere.EMBEDDINGS"),
    *_uncounted(
        COHERE,
        {
            "Cohere reranking": "/v1/rerank /v2/rerank",
            "Cohere classification, summaries and embedding jobs": "/v1/classify /v1/summarize /v1/embed-jobs",
        },
    ),
    Route(OLLAMA, "/api/chat", "ollama.CHAT"),
    Route(OLLAMA, "/api/generate", "ollama.GENERATION"),
    Route(OLLAMA, "/api/embed /api/embeddings", "ollama.EMBEDDINGS"),
)
UNKNOWN = Route("", "")  # Any other POST to a provider's host. Its body says whether it looks billed.
_FREE = re.compile(r"token|moderation", re.IGNORECASE)  # These take a model and a prompt too.
# An app's own API may well have /responses or /v1/messages, but hardly one of these.
_ONLY_FOR_MODELS = re.compile(
    r"(/chat/completions|/v1/(completions|embeddings)|:\w*(Content|Contents|Predict)|/model/.+/(converse|invoke)[\w-]*)$"
)
_GRPC_METHODS = {
    "Gemini over gRPC": rb"/google\.ai\.generativelanguage\.\w+\.\w+/\w*(Generate|Embed|Predict)",
    "Vertex AI over gRPC": rb"/google\.cloud\.aiplatform\.\w+\.PredictionService/\w*(Generate|Embed|Predict|Chat)",
    "xAI over gRPC": rb"/xai_api\.\w+/(GetCompletion|StartDeferred|Sample|Embed$|Generate)",
}
_PLACEHOLDERS = {"{model}": "(?P<model>[^/]+)", "{arn}": "(?P<model>.+)", "{id}": "(?P<id>[^/]+)"}


class Candidates(NamedTuple):
    """The routes whose paths end in one word."""

    word: str
    routes: list[tuple[str, Route]]  # Each with its path.
    endings: tuple[str, ...] = ()  # A path on an unknown host, from an unknown client, must have one of these.


def _last_word(path: str) -> str:
    return path[max(path.rfind("/"), path.rfind(":")) + 1 :]


def _index() -> dict[tuple[str, str], Candidates]:
    """Index the paths by their method and last fixed word, so that most requests cost two look-ups."""
    index: dict[tuple[str, str], Candidates] = {}
    for route in ROUTES:
        for path in route.paths.split():
            word = _last_word(path.removesuffix("/{id}"))
            key = route.method, word + "/" * path.endswith("/{id}")
            _, found, endings = index.get(key) or Candidates(word, [])
            if route.format or route.on_any_host:
                endings += (path.rpartition("}")[2],)
            index[key] = Candidates(word, [*found, (path, route)], endings)
    return index


_INDEX = _index()


def candidates(method: str, path: str) -> Candidates | None:
    """Return the routes that a request may be on."""
    folder, _, name = path.rpartition("/")
    return _INDEX.get((method, name.rpartition(":")[2])) or _INDEX.get((method, f"{folder.rpartition('/')[2]}/"))


@lru_cache(maxsize=256)
def is_listed(method: str, path: str) -> bool:
    """For the requests of an SDK, whose few paths are worth remembering."""
    return candidates(method, path) is not None


@lru_cache(maxsize=256)
def find(method: str, path: str, api: str = "") -> Match | None:
    """Return the request's route. `api` is the one that its client or its host is known to speak, if any."""
    word, routes, _ = candidates(method, path) or Candidates("", [])
    match = None
    for template, route in reversed(sorted(routes, key=lambda each: each[1].api != api)):  # noqa: C413
        if not (route.api == api or route.format or route.on_any_host):
            continue
        if found := re.search(re.sub(r"\{\w+\}", lambda name: _PLACEHOLDERS[name[0]], template) + "$", path):
            groups = found.groupdict()
            if re.search(route.models, model := unquote(groups.get("model", ""))):
                formats = tuple(map(_load, route.format.split()))
                match = Match(route, word, model, groups.get("id", ""), formats, match if formats else None)
    return match


def is_only_for_models(path: str) -> bool:
    """Return whether a route with a format shows a model call by its path alone, on any host."""
    return bool(_ONLY_FOR_MODELS.search(path))


def unknown(method: str, path: str) -> Match | None:
    """Return the route of a request to a provider's host that is on no route of the table."""
    word = _last_word(path)
    if method != "POST" or _FREE.search(word):
        return None
    return Match(UNKNOWN, word if re.fullmatch(r"[A-Za-z_-]{1,30}", word) else "")


@lru_cache(maxsize=256)
def over_grpc(method: bytes) -> str:
    """Return the name of a gRPC method that a model is billed for, or ""."""
    return next((name for name, pattern in _GRPC_METHODS.items() if re.match(pattern, method)), "")


def _load(name: str) -> "Format":
    module, _, attribute = name.partition(".")
    loaded: Format = getattr(import_module(f"otel_tokens.formats.{module}"), attribute or "FORMAT")
    return loaded
