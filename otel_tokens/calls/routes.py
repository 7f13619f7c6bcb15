"""The one table that says what a request is: a call in some format, a billed route that we cannot count, or neither."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from otel_tokens.formats import (
    anthropic_messages,
    gemini,
    gemini_embeddings,
    gemini_interactions,
    openai_chat,
    openai_completions,
    openai_decisions,
    openai_embeddings,
    openai_images,
    openai_responses,
    openai_transcriptions,
)
from otel_tokens.model import Format

OPENAI, ANTHROPIC, GOOGLE, AWS = "openai", "anthropic", "google", "aws"  # Whose API a route belongs to.
POLL, BATCH_RESULTS, BATCH_STATUS, CACHE = "poll", "batch results", "batch status", "cache"


class Route(NamedTuple):
    api: str
    # How the path ends, with alternatives between spaces. `{model}` and `{id}` stand for one segment.
    paths: str
    format: Format | None = None
    uncounted: str = ""  # What to call it if it is billed and has no format, or a body that the format cannot count.
    follow_up: str = ""  # What its response tells about other calls.
    method: str = "POST"
    streams: bool = False  # The path asks for a stream, and the body does not.
    # The path is telling enough on any host. One with a format always is, if the format recognises the body.
    on_any_host: bool = False


class Match(NamedTuple):
    route: Route
    path: str
    model: str
    id: str


def _uncounted(api: str, routes: dict[str, str]) -> Iterator[Route]:
    return (Route(api, paths, uncounted=name) for name, paths in routes.items())


# The first that fits is taken.
ROUTES = (
    Route(OPENAI, "/deployments/{model}/chat/completions /chat/completions", openai_chat.FORMAT),
    Route(OPENAI, "/deployments/{model}/completions /completions", openai_completions.FORMAT),
    Route(OPENAI, "/responses", openai_responses.FORMAT),
    Route(OPENAI, "/responses/compact", openai_responses.COMPACTION),
    Route(OPENAI, "/deployments/{model}/embeddings /embeddings", openai_embeddings.FORMAT),
    Route(OPENAI, "/decisions", openai_decisions.FORMAT),
    Route(
        OPENAI,
        "/images/generations /images/edits",
        openai_images.FORMAT,
        "OpenAI images from a model that reports no usage",
    ),
    Route(
        OPENAI,
        "/audio/transcriptions",
        openai_transcriptions.FORMAT,
        "OpenAI transcriptions in a format that has no usage (text, srt, vtt)",
    ),
    Route(OPENAI, "/responses/{id}", follow_up=POLL, method="GET", on_any_host=True),
    Route(OPENAI, "/responses/{id}/cancel", follow_up=POLL, on_any_host=True),
    Route(OPENAI, "/files/{id}/content", follow_up=BATCH_RESULTS, method="GET"),
    *_uncounted(
        OPENAI,
        {
            "OpenAI speech": "/audio/speech",
            "OpenAI audio translation": "/audio/translations",
            "OpenAI image variations": "/images/variations",
            "OpenAI video generation": "/videos /videos/edits /videos/extensions /videos/{id}/remix",
            "OpenAI batches, until their output files are read": "/batches",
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
    Route(ANTHROPIC, "/v1/messages /publishers/anthropic/models/{model}:rawPredict", anthropic_messages.FORMAT),
    Route(ANTHROPIC, "/publishers/anthropic/models/{model}:streamRawPredict", anthropic_messages.FORMAT, streams=True),
    Route(ANTHROPIC, "/messages/batches/{id}/results", follow_up=BATCH_RESULTS, method="GET", on_any_host=True),
    *_uncounted(
        ANTHROPIC,
        {
            "Anthropic batches, until their results are read": "/v1/messages/batches",
            "Anthropic hosted agents": "/v1/sessions /v1/sessions/{id}/events /v1/deployments /v1/deployments/{id}/run "
            "/v1/deployments/{id}/unpause /v1/dreams",
            "Anthropic text completions": "/v1/complete",
        },
    ),
    Route(GOOGLE, "/{model}:generateContent", gemini.FORMAT),
    Route(GOOGLE, "/{model}:streamGenerateContent", gemini.FORMAT, streams=True),
    Route(GOOGLE, "/{model}:embedContent /{model}:batchEmbedContents", gemini_embeddings.FORMAT),
    Route(GOOGLE, "/{model}:predict", gemini_embeddings.FORMAT, "Google Imagen and other predict calls"),
    Route(GOOGLE, "/interactions /decisions", gemini_interactions.FORMAT),
    Route(GOOGLE, "/interactions/{id}", follow_up=POLL, method="GET", on_any_host=True),
    Route(GOOGLE, "/interactions/{id}/cancel", follow_up=POLL, on_any_host=True),
    Route(GOOGLE, "/files/{id}:download", follow_up=BATCH_RESULTS, method="GET"),
    Route(GOOGLE, "/batches/{id}", follow_up=BATCH_STATUS, method="GET"),
    Route(GOOGLE, "/cachedContents", uncounted="creating and storing Gemini caches", follow_up=CACHE),
    Route(GOOGLE, "/cachedContents/{id}", follow_up=CACHE, method="GET"),
    Route(GOOGLE, "/cachedContents/{id}", follow_up=CACHE, method="PATCH"),
    *_uncounted(
        GOOGLE,
        {
            "Google video generation": ":predictLongRunning",
            "other publishers' models on Vertex AI": ":rawPredict :streamRawPredict",
            "Gemini batches, until their results are read": ":batchGenerateContent",
            "Gemini embedding batches and Vertex AI batch jobs": ":asyncBatchEmbedContent /batchPredictionJobs",
            "Gemini tuning": "/tuningJobs /tunedModels",
            "indexing for Gemini file search": ":importFile :uploadToFileSearchStore",
            "Gemini agent triggers": "/triggers /triggers/{id}/executions",
            "Gemini custom voices": "/voices",
        },
    ),
    Route(
        AWS,
        "/converse /converse-stream /invoke-with-response-stream",
        uncounted="Amazon Bedrock calls in a format of Bedrock's own",
    ),
    Route(AWS, "/model/{id}/invoke", uncounted="Amazon Bedrock calls in a format of Bedrock's own"),
)


def _last_word(path: str) -> str:
    return path[max(path.rfind("/"), path.rfind(":")) + 1 :]


def _index() -> dict[tuple[str, str], list[tuple[str, Route]]]:
    """Index the paths by their method and last fixed word, so that most requests cost two look-ups."""
    index: dict[tuple[str, str], list[tuple[str, Route]]] = {}
    for route in ROUTES:
        for path in route.paths.split():
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path) + "$"
            word = _last_word(path.removesuffix("/{id}")) + "/" * path.endswith("/{id}")
            index.setdefault((route.method, word), []).append((pattern, route))
    return index


_INDEX = _index()


def candidates(method: str, path: str) -> list[tuple[str, Route]] | None:
    """Return the routes that a request may be on. None settles that it has nothing to do with a model."""
    folder, _, name = path.rpartition("/")
    return _INDEX.get((method, name.rpartition(":")[2])) or _INDEX.get((method, f"{folder.rpartition('/')[2]}/"))


@lru_cache(maxsize=256)
def find(method: str, path: str, api: str = "") -> Match | None:
    """Return the request's route. `api` is the one that its client or its host is known to speak, if any."""
    for pattern, route in sorted(candidates(method, path) or (), key=lambda each: each[1].api != api):
        if (route.api == api or route.format or route.on_any_host) and (found := re.search(pattern, path)):
            groups = found.groupdict()
            return Match(route, path, groups.get("model", ""), groups.get("id", ""))
    return None
