"""Light hooks on clients that also carry other traffic, such as httpx and boto3.

A hook only asks whether a request may be for a model. The first that may be loads the engine and the client's adapter,
so an app that never calls a model pays for neither. That is also why these are plain functions: importing wrapt takes
30 ms.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from otel_tokens.calls import routes
from otel_tokens.calls.hosts import api_of_client, host_and_path, provider_at
from otel_tokens.calls.in_flight import in_flight
from otel_tokens.integrations import curl_options
from otel_tokens.integrations.c_types import set_method
from otel_tokens.runtime.marks import OWN_SPAN

_COROUTINE_FLAG = 0x80  # inspect.CO_COROUTINE, without the import.
_AGENT_SPANS = ("invoke_agent", "invoke_workflow", "execute_tool", "invoke_swarm", "invoke_graph", "workflow.run")
_MAX_SIGNERS = 32
# What is in flight while a hook sends a request that it has judged, so that one beneath, which sees less, keeps out.
JUDGED = SimpleNamespace(sender=0)

# The app's latest botocore signers for Bedrock, by access key and region. They are kept here since the first comes
# before the engine does.
bedrock_signers: dict[tuple[str, str], Any] = {}


def _is_of_interest(method: str, host: str, path: str, headers: Any = None) -> bool:
    """The test that every request of the app pays for."""
    if found := routes.candidates(method, path):
        if path.endswith(found.endings) or provider_at(host) or (headers and api_of_client(headers)):
            return True
    elif method == "POST" and provider_at(host):
        return True
    return in_flight.get() is not None


def _url_is_of_interest(method: str, url: str) -> bool:
    return _is_of_interest(method, *host_and_path(url))


def _request_object(client: Any, request: Any, *_: Any, **__: Any) -> bool:
    return _url_is_of_interest(request.method, request.url)


def _httpx(client: Any, request: Any, *_: Any, **__: Any) -> bool:
    if in_flight.get() is not None:  # Beneath an SDK, which saves taking the URL apart.
        return True
    url = request.url
    return _is_of_interest(request.method, url.host, url.path, request.headers)


def _is_unread_reply(response: Any, **_: Any) -> bool:
    return getattr(in_flight.get(), "unread", None) is response


def _aiohttp(session: Any, method: str, url: Any, headers: Any = None, **_: Any) -> bool:
    url = str(url)
    host, path = host_and_path(url if "://" in url else f"{session._base_url}/{url}")
    return _is_of_interest(method.upper(), host, path, isinstance(headers, dict) and headers)


def _urllib(opener: Any, fullurl: Any, data: Any = None, *_: Any, **__: Any) -> bool:
    if isinstance(fullurl, str):
        return _url_is_of_interest("GET" if data is None else "POST", fullurl)
    return _url_is_of_interest(fullurl.get_method() if data is None else "POST", fullurl.full_url)


def _urllib3(pool: Any, method: str, url: str, *_: Any, **__: Any) -> bool:
    return _is_of_interest(method, pool.host, url.partition("?")[0])


def _is_outermost() -> bool:
    """Beneath a request that is in flight, it is another hooked client that calls."""
    above = in_flight.get()
    return above is None or not (above is JUDGED or above.sender)


def _http_client(connection: Any, method: str, url: str, *_: Any, **__: Any) -> bool:
    host = connection._tunnel_host or connection.host
    return _is_outermost() and _is_of_interest(method, host, url.partition("?")[0])


def _curl_session(session: Any, method: str, url: str, *_: Any, **__: Any) -> bool:
    return _url_is_of_interest(method.upper(), url if "://" in url else f"{session.base_url}/{url}")


def _aiosonic(client: Any, url: str, method: str = "GET", *_: Any, **__: Any) -> bool:
    return _url_is_of_interest(method.upper(), url)


def _curl(curl: Any, *_: Any, **__: Any) -> bool:
    return _is_outermost() and _url_is_of_interest(*curl_options.request_of(curl)[:2])


def _curl_multi(multi: Any, curl: Any) -> bool:
    return _curl(curl)


def _pyreqwest(request: Any) -> bool:
    return _is_outermost() and _url_is_of_interest(request.method, str(request.url))


def _one_off(adapter: str, builder: Any) -> bool:
    """Such a builder of pyreqwest's shows its request only to a middleware."""

    def send(request: Any, onward: Any) -> Any:
        if _pyreqwest(request) and (ours := _load(adapter)):
            return ours(onward.run, request, (request,), {})
        return onward.run(request)

    async def send_async(request: Any, onward: Any) -> Any:
        return await send(request, onward)

    if _applied:
        builder.with_middleware(send_async if adapter.endswith("async") else send)
    return False


def _smithy(client: Any, request: Any, **_: Any) -> bool:
    return _url_is_of_interest(request.method, request.destination.build())


def _tornado(client: Any, request: Any, *_: Any, method: str = "GET", **__: Any) -> bool:
    return _url_is_of_interest(method, request) if isinstance(request, str) else _request_object(client, request)


def _botocore(client: Any, *_: Any, **__: Any) -> bool:
    return bool(client._service_model.service_name.startswith("bedrock"))


def _note_signer(signer: Any, *_: Any, **__: Any) -> bool:
    if signer._service_name == "bedrock":
        if len(bedrock_signers) >= _MAX_SIGNERS:
            bedrock_signers.clear()
        bedrock_signers[signer.credentials.access_key, signer._region_name] = signer
    return False


def _stainless(client: Any, cast_to: Any, options: Any, *_: Any, **__: Any) -> bool:
    base = client.base_url
    return _is_of_interest(options.method.upper(), base.host, base.path + options.url.partition("?")[0].lstrip("/"))


def _grpc(stub: Any, *_: Any, **__: Any) -> bool:
    return bool(routes.over_grpc(stub._method))


def _span(
    tracer: Any, name: str, context: Any = None, kind: Any = None, attributes: Any = None, *_: Any, **__: Any
) -> bool:
    """A framework starts its agent's span before the first model call, so tracers have a light hook too."""
    if context and OWN_SPAN in context:
        return False
    if name.startswith(_AGENT_SPANS):
        return True
    # An MCP request's span says execute_tool too, though the agent's own span for the tool is around it.
    return (
        bool(attributes)
        and attributes.get("gen_ai.operation.name") in _AGENT_SPANS
        and "mcp.method.name" not in attributes
    )


class _Hook(NamedTuple):
    methods: str  # With spaces between them. A release may lack all but the first.
    is_of_interest: Callable[..., bool]  # Takes the method's own arguments.
    adapter: str  # Our wrapper for the requests that are, as module.function.
    follows_subclasses: bool = False  # Also hook those that override the method, as Strands has a tracer do.


_HTTPX = (
    _Hook("Client._send_handling_auth", _httpx, "http.httpx.send"),
    _Hook("AsyncClient._send_handling_auth", _httpx, "http.httpx.send_async"),
    _Hook("Response.json", _is_unread_reply, "http.httpx.parse"),
)
_CURL = (
    _Hook("Curl.setopt Curl.setopt_string Curl.unsetopt", curl_options.note, ""),
    _Hook("Curl.reset", curl_options.forget, ""),
    _Hook("Curl.perform Curl.perform_rb Curl.perform_rs", _curl, "http.unread.perform"),
)
_NATIVE, _NATIVE_ASYNC = "http.unread.send_by_pyreqwest", "http.unread.send_by_pyreqwest_async"
# By how the module's name ends, since DSPy holds a copy of lm15 and every Stainless SDK has a `_base_client`.
_HOOKS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests.sessions": (_Hook("Session.send", _request_object, "http.requests.send"),),
    "aiohttp": (_Hook("ClientSession._request", _aiohttp, "http.aiohttp.send"),),
    "urllib.request": (_Hook("OpenerDirector.open", _urllib, "http.urllib.send"),),
    "http.client": (
        _Hook("HTTPConnection.request", _http_client, "http.http_client.send"),
        _Hook("HTTPConnection.putrequest", _http_client, "http.unread.put_request"),
    ),
    "pycurl": (*_CURL, _Hook("CurlMulti.add_handle AsyncCurlMulti.add_handle", _curl_multi, "http.unread.add_handle")),
    "curl_cffi.curl": _CURL,
    "curl_cffi.aio": (_Hook("AsyncCurl.add_handle", _curl_multi, "http.unread.add_handle"),),
    "curl_cffi.requests.session": (
        _Hook("Session.request", _curl_session, "http.by_arguments.send_by_curl"),
        _Hook("AsyncSession.request", _curl_session, "http.by_arguments.send_by_curl_async"),
    ),
    "pyreqwest.request": (
        _Hook("SyncConsumedRequest.send SyncStreamRequest.__enter__", _pyreqwest, _NATIVE),
        _Hook("ConsumedRequest.send StreamRequest.__aenter__", _pyreqwest, _NATIVE_ASYNC),
        _Hook("SyncOneOffRequestBuilder.send", partial(_one_off, _NATIVE), ""),
        _Hook("OneOffRequestBuilder.send", partial(_one_off, _NATIVE_ASYNC), ""),
    ),
    "smithy_http.aio.crt": (_Hook("AWSCRTHTTPClient.send", _smithy, "http.unread.send_by_crt"),),
    "aiosonic.client": (_Hook("HTTPClient.request", _aiosonic, "http.by_arguments.send_by_aiosonic"),),
    "urllib3.connectionpool": (_Hook("HTTPConnectionPool.urlopen", _urllib3, "http.urllib3.send"),),
    "tornado.httpclient": (_Hook("AsyncHTTPClient.fetch", _tornado, "http.tornado.send"),),
    "niquests.async_session": (_Hook("AsyncSession.send", _request_object, "http.niquests.send_async"),),
    "aiobotocore.client": (_Hook("AioBaseClient._make_api_call", _botocore, "sdks.botocore.send_async"),),
    "botocore.client": (_Hook("BaseClient._make_api_call", _botocore, "sdks.botocore.send"),),
    "botocore.auth": (_Hook("SigV4Auth.add_auth", _note_signer, ""),),
    "lm15.transports._sync": (_Hook("StdlibTransport.stream", _request_object, "http.lm15.send"),),
    "lm15.transports._async": (_Hook("StdlibAsyncTransport._do_stream", _request_object, "http.lm15.send_async"),),
    "._base_client": (
        _Hook("SyncAPIClient.request", _stainless, "sdks.stainless.send"),
        _Hook("AsyncAPIClient.request", _stainless, "sdks.stainless.send_async"),
    ),
    "opentelemetry.trace": (
        _Hook("NoOpTracer.start_span", _span, "frameworks.adoption.start_span", follows_subclasses=True),
        _Hook("NoOpTracer.start_as_current_span", _span, "frameworks.adoption.start_as_current_span"),
    ),
    "opentelemetry.sdk.trace": (_Hook("Tracer.start_span", _span, "frameworks.adoption.start_span"),),
    "grpc._channel": (
        _Hook(
            "_UnaryUnaryMultiCallable.__call__ _UnaryUnaryMultiCallable.with_call _UnaryUnaryMultiCallable.future "
            "_UnaryStreamMultiCallable.__call__ _SingleThreadedUnaryStreamMultiCallable.__call__ "
            "_StreamStreamMultiCallable.__call__",
            _grpc,
            "sdks.grpc.send",
        ),
    ),
    "grpc.aio._channel": (
        _Hook(
            "UnaryUnaryMultiCallable.__call__ UnaryStreamMultiCallable.__call__ StreamStreamMultiCallable.__call__",
            _grpc,
            "sdks.grpc.send",
        ),
    ),
}

_applied: dict[Callable[..., Any], tuple[type, str, Any]] = {}  # Each hook's class, name and what it replaced.


def patch(module: ModuleType) -> None:
    ending = next(ending for ending in _HOOKS if module.__name__.endswith(ending))
    for hook in _HOOKS[ending]:
        for number, path in enumerate(hook.methods.split()):
            class_name, _, name = path.partition(".")
            if hasattr(holder := getattr(module, class_name, None), name):
                _apply(holder, name, hook)
                if hook.follows_subclasses:
                    _follow_subclasses(holder, name, hook)
            elif not (number or ending == "._base_client"):  # Other libraries have a module of that name too.
                from otel_tokens.runtime.patching import warn_of_missing

                warn_of_missing(f"{module.__name__}.{path}")


def restore() -> None:
    """Take the hooks back. One that another library has wrapped since stays, and passes calls through."""
    bedrock_signers.clear()
    while _applied:
        hooked, (holder, name, original) = _applied.popitem()
        if vars(holder).get(name) is hooked and original is None:
            delattr(holder, name)
        elif vars(holder).get(name) is hooked:
            set_method(holder, name, original)


def _follow_subclasses(holder: Any, name: str, hook: _Hook) -> None:
    def follow(kind: type, /, **options: Any) -> None:
        super(holder, kind).__init_subclass__(**options)
        if isinstance(vars(kind).get(name), FunctionType) and getattr(holder, name) in _applied:
            _apply(kind, name, hook)

    for kind in holder.__subclasses__():
        follow(kind)
    hooked: Any = classmethod(follow)
    holder.__init_subclass__, _applied[hooked] = hooked, (holder, "__init_subclass__", None)


def _apply(holder: Any, name: str, hook: _Hook) -> None:
    original, is_of_interest = getattr(holder, name), hook.is_of_interest

    def send(*args: Any, **kwargs: Any) -> Any:
        try:
            is_ours = is_of_interest(*args, **kwargs) and hooked in _applied
        except Exception:
            is_ours = False  # The library is about to say what is wrong with the arguments.
        if is_ours and (adapter := _load(hook.adapter)):
            client = args[0]
            return adapter(original.__get__(client, type(client)), client, args[1:], kwargs)
        return original(*args, **kwargs)

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        return await send(*args, **kwargs)

    # Mocks and other instrumentation look at whether the method is a coroutine function.
    is_async = getattr(getattr(original, "__code__", None), "co_flags", 0) & _COROUTINE_FLAG
    hooked = wraps(original, updated=())(send_async if is_async else send)
    _applied[hooked] = holder, name, vars(holder).get(name, original)
    set_method(holder, name, hooked)


def load_adapters(module_name: str) -> None:
    for hook in _HOOKS[module_name]:
        _load(hook.adapter)


@cache
def _load(adapter: str) -> Any:
    from otel_tokens.runtime.guard import fault

    module, _, function = adapter.rpartition(".")
    try:
        import_module("otel_tokens.engine")  # Start-up code waits for this import, and starts the engine inside it.
        import_module("otel_tokens.pricing").load_list()
        return getattr(import_module(f"{__package__}.{module}"), function)
    except Exception:
        fault(f"loading {module}")
        return None
