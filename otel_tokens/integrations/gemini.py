"""The google-genai SDK, on the Gemini API and on Vertex AI.

`_request` sees each billed request once, with its final body and outside the retry loop, so every round of automatic
function calling is a call of its own.
"""

import re
from functools import lru_cache
from types import ModuleType
from typing import Any

from otel_tokens import engine as engines
from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats import batch_results, gemini, gemini_embeddings
from otel_tokens.formats.body import parse_object
from otel_tokens.formats.values import count, mapping, mappings, text
from otel_tokens.guard import LOCK, fault
from otel_tokens.integrations import neighbours, uncounted
from otel_tokens.integrations.batches import Results
from otel_tokens.integrations.endpoints import endpoint_at
from otel_tokens.integrations.gemini_replies import raise_if_cut_short, received
from otel_tokens.integrations.patching import wrap
from otel_tokens.model import SERVER, Endpoint, Fixed, Format, Json, Part

ROUTES: dict[str, Format] = {
    "generateContent": gemini,
    "streamGenerateContent": gemini,
    "embedContent": gemini_embeddings,
    "batchEmbedContents": gemini_embeddings,
}
_uncounted_route = uncounted.by_path(
    {
        "Google Imagen and other predict calls": ".*:predict",
        "Google video generation": ".*:predictLongRunning",
        "Gemini batches, until their results are read into memory": ".*:batchGenerateContent",
        "Gemini embedding batches and Vertex AI batch jobs": ".*:asyncBatchEmbedContent|batchPredictionJobs",
        "creating and storing Gemini caches": "cachedContents",
        "Gemini tuning": "tuningJobs|tunedModels",
        "indexing for Gemini file search": ".*:importFile|.*:uploadToFileSearchStore",
    }
)
_CAP_RANGE = re.compile(r"maxOutputTokens value of (\d+).*? to (\d+) \(exclusive\)")
_MAX_CACHES = 1000

_cache_sizes: dict[str, int] = {}  # Tokens by the id of a cache that this process created or looked up.


def patch(module: ModuleType) -> None:
    wrap(module, "BaseApiClient._build_request", _note_path)
    wrap(module, "BaseApiClient._request", _request)
    wrap(module, "BaseApiClient._async_request", _request_async)
    wrap(module, "BaseApiClient._request", uncounted.gate(_describe), optional=True)
    wrap(module, "BaseApiClient._async_request", uncounted.gate_async(_describe), optional=True)
    wrap(module, "BaseApiClient.download_file", _download)
    wrap(module, "BaseApiClient.async_download_file", _download_async)


def _note_path(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    """The URL does not always show the route: a gateway's base URL is used as it stands."""
    http_request = wrapped(*args, **kwargs)
    http_request.otel_tokens_path = (args[1] if len(args) > 1 else kwargs.get("path", "")).partition("?")[0]
    return http_request


def _path(http_request: Any) -> str:
    return getattr(http_request, "otel_tokens_path", "")


def _format_of(http_request: Any) -> Format | None:
    action = _path(http_request).rpartition(":")[2]
    if action == "predict" and any("content" in item for item in mappings(http_request.data.get("instances"))):
        return gemini_embeddings
    return ROUTES.get(action)


def _describe(http_request: Any, *_: Any, **__: Any) -> str | None:
    if http_request.method != "post" or _format_of(http_request):
        return None
    return _uncounted_route(_path(http_request))


def _endpoint(client: Any, url: str) -> Endpoint:
    return _endpoint_at(url, client.vertexai)


@lru_cache
def _endpoint_at(url: str, is_vertex: bool) -> Endpoint:
    neighbours.warn_of_overlap()
    return endpoint_at(url, "gcp.vertex_ai" if is_vertex else "gcp.gemini")


def _begin(engine: Engine | None, client: Any, http_request: Any) -> Call | None:
    try:
        wire_format = _format_of(http_request)
        if not (engine and wire_format):
            return None
        resource, _, action = _path(http_request).rpartition(":")
        request = wire_format.read_request(http_request.data)
        request.model, request.stream = resource.rpartition("/")[2], action == "streamGenerateContent"
        if request.hidden_input:
            cache_id = text(gemini.field(request.body, "cachedContent")).rpartition("/")[2]
            if tokens := _cache_sizes.get(cache_id):
                request.preamble = [Part(SERVER, call_id=cache_id, detail=Fixed(tokens)), *request.preamble]
        return Call(engine, request, _endpoint(client, http_request.url))
    except Exception:
        fault("reading a request")
        return None


def _request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    http_request = args[0] if args else kwargs.get("http_request")
    call = _begin(engines.active, client, http_request)
    if call is None:
        return _note_resource(client, http_request, wrapped(*args, **kwargs))
    call.admit()
    with call:
        http_request.data = _body_to_send(call)
        try:
            response = wrapped(*args, **kwargs)
        except Exception as error:
            if not _drops_cap(call, http_request, error):
                raise
            response = wrapped(*args, **kwargs)
    raise_if_cut_short(call, received(call, response))
    return response


async def _request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    http_request = args[0] if args else kwargs.get("http_request")
    call = _begin(engines.active, client, http_request)
    if call is None:
        return _note_resource(client, http_request, await wrapped(*args, **kwargs))
    await call.admit_async()
    with call:
        http_request.data = _body_to_send(call)
        try:
            response = await wrapped(*args, **kwargs)
        except Exception as error:
            if not _drops_cap(call, http_request, error):
                raise
            response = await wrapped(*args, **kwargs)
    body = received(call, response)
    await call.settled()
    raise_if_cut_short(call, body)
    return response


def _body_to_send(call: Call) -> Json:
    return call.request.body | call.capped_fields if call.capped_fields else call.request.body


def _drops_cap(call: Call, http_request: Any, error: Exception) -> bool:
    """Vertex AI rejects a cap above the most that the model can write, and such a model needs none."""
    if not (call.capped_fields and (found := _CAP_RANGE.search(str(error)))):
        return False
    cap, complaint = {"max_output_tokens": int(found[1])}, f"max_output_tokens is at most {int(found[2]) - 1}"
    if call.engine.quoter.recap(call.request, call.endpoint, cap, complaint) is None:
        return False
    call.capped_fields.clear()
    http_request.data = call.request.body
    return True


def _note_resource(client: Any, http_request: Any, response: Any) -> Any:
    """A cache tells its size, which calls that name it do not. A finished batch may hold its results."""
    try:
        path = _path(http_request)
        if "cachedContents" in path:
            cache = _body_of(response)
            if tokens := count(mapping(cache.get("usageMetadata")).get("totalTokenCount")):
                with LOCK:
                    _cache_sizes[text(cache.get("name")).rpartition("/")[2]] = tokens
                    if len(_cache_sizes) > _MAX_CACHES:
                        del _cache_sizes[next(iter(_cache_sizes))]
        elif path.startswith("batches/") and engines.active:
            results = Results(engines.active, _endpoint(client, http_request.url), path)
            results.count(batch_results.inlined(_body_of(response)))
    except Exception:
        fault("reading a reply")
    return response


def _body_of(response: Any) -> Json:
    return parse_object(response.response_stream[0])


def _download(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return _note_file(client, args[0] if args else kwargs.get("path"), wrapped(*args, **kwargs))


async def _download_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    return _note_file(client, args[0] if args else kwargs.get("path"), await wrapped(*args, **kwargs))


def _note_file(client: Any, path: Any, data: Any) -> Any:
    try:
        if engines.active and isinstance(data, bytes):
            Results(engines.active, _endpoint(client, client._http_options.base_url), path).finish(data)
    except Exception:
        fault("reading batch results")
    return data
