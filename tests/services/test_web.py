"""A request's run and budget cover what its framework runs later or elsewhere, and no other request."""

import asyncio
import gc
import io
import threading
from contextlib import contextmanager

import pytest

import otel_tokens


@contextmanager
def request_scope():
    with otel_tokens.run("request", labels={"tenant": "north"}), otel_tokens.budget(calls=1):
        yield


def words(ask):
    yield "."
    yield str(ask())
    yield str(ask())


async def async_words(ask):
    for word in words(ask):
        yield word


def assert_bound(body, captured, whole_span=True):
    assert "True" in body and "False" in body
    ((call,), (run,)) = captured.named("chat"), captured.named("invoke_agent")
    assert call.attributes["otel_tokens.run.label.tenant"] == "north" and call.parent.span_id == run.context.span_id
    assert run.attributes["otel_tokens.run.calls"] == 1 or not whole_span


@pytest.fixture
def fastapi_client(ask):
    fastapi = pytest.importorskip("fastapi")
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    app = fastapi.FastAPI()

    def dependency():
        with request_scope():
            yield

    async def async_dependency():
        with request_scope():
            yield

    @app.get("/dependency", dependencies=[fastapi.Depends(dependency)])
    def plain():
        return list(words(ask))

    @app.get("/dependency-stream", dependencies=[fastapi.Depends(dependency)])
    @app.get("/async-dependency-stream", dependencies=[fastapi.Depends(async_dependency)])
    async def stream():
        return StreamingResponse(async_words(ask))

    @app.get("/block")
    def block():
        with request_scope():
            return StreamingResponse(content=words(ask))

    @app.get("/decorated")
    @otel_tokens.run("request", labels={"tenant": "north"})
    @otel_tokens.budget(calls=1)
    async def decorated():
        return StreamingResponse(async_words(ask))

    @app.get("/inside-the-body")
    def inside():
        def body():
            with request_scope():
                yield from words(ask)

        return StreamingResponse(body())

    @app.get("/events")
    async def events():
        with request_scope():
            return pytest.importorskip("sse_starlette").EventSourceResponse(async_words(ask))

    @app.get("/background")
    def background(tasks: fastapi.BackgroundTasks):
        with request_scope():
            tasks.add_task(lambda: app.state.later.extend(words(ask)))

    @app.get("/thread", dependencies=[fastapi.Depends(dependency)])
    def thread():
        app.state.thread = threading.Thread(target=lambda: app.state.go.wait() and app.state.later.extend(words(ask)))
        app.state.thread.start()

    app.get("/free")(lambda: ask())
    app.state.later, app.state.go = [], threading.Event()
    with TestClient(app) as client:
        yield client


@pytest.mark.parametrize(
    "path",
    ["dependency", "dependency-stream", "async-dependency-stream", "block", "decorated", "inside-the-body", "events"],
)
def test_fastapi(fastapi_client, captured, path):
    if path == "events":
        pytest.importorskip("sse_starlette")
    assert_bound(fastapi_client.get(path).text, captured)
    assert fastapi_client.get("free").json() is True


def test_a_fastapi_handler_that_yields_events(fastapi_client, ask, captured):
    @fastapi_client.app.get("/yields", response_class=pytest.importorskip("fastapi.sse").EventSourceResponse)
    def yields():
        with request_scope():
            yield from words(ask)

    assert_bound(fastapi_client.get("yields").text, captured)


def test_work_that_outlives_a_fastapi_request_stays_bound(fastapi_client):
    state = fastapi_client.app.state
    fastapi_client.get("background")
    fastapi_client.get("thread")
    state.go.set()
    state.thread.join()
    assert state.later == [".", "True", "False"] * 2


@pytest.fixture
def flask_client(ask):
    flask = pytest.importorskip("flask")
    app = flask.Flask("app")

    @app.get("/response")
    def response():
        with request_scope():
            return flask.Response(flask.stream_with_context(words(ask)))

    @app.get("/generator")
    def generator():
        with otel_tokens.run("request", labels={"tenant": "north"}):  # noqa: SIM117
            with otel_tokens.budget(calls=1):
                return words(ask), {"content-type": "text/plain"}

    @app.get("/decorated")
    @otel_tokens.run("request", labels={"tenant": "north"})
    @otel_tokens.budget(calls=1)
    def decorated():
        return words(ask), 200

    @app.get("/after-the-block")
    def after():
        with otel_tokens.budget(calls=0):
            pass
        return words(ask)

    return app.test_client()


@pytest.mark.parametrize("path", ["response", "generator", "decorated"])
def test_flask(flask_client, captured, path):
    assert_bound(flask_client.get(path).text, captured, whole_span=path != "generator")
    assert flask_client.get("after-the-block").text == ".TrueTrue"


@pytest.fixture
def django_response(captured):
    settings = pytest.importorskip("django.conf").settings
    if not settings.configured:
        settings.configure()
    from django.http import StreamingHttpResponse

    def view(body):
        with request_scope():
            return StreamingHttpResponse(body)

    return view


def test_django_under_wsgi(django_response, ask, captured):
    assert_bound(b"".join(django_response(words(ask))).decode(), captured)


def test_django_under_asgi(django_response, ask, captured):
    async def serve():
        return b"".join([part async for part in django_response(async_words(ask))])

    assert_bound(asyncio.run(serve()).decode(), captured)


def test_a_client_that_leaves_closes_the_body_inside_its_scope(django_response, ask, captured):
    def body():
        try:
            yield "."
        finally:
            ask()

    response = django_response(body())
    next(iter(response))
    response.close()
    assert captured.named("invoke_agent")[0].attributes["otel_tokens.run.calls"] == 1


def test_a_response_that_is_never_sent_still_ends_its_run(django_response, ask, captured):
    django_response(words(ask))
    gc.collect()
    assert len(captured.named("invoke_agent")) == 1


def test_quart(ask, captured):
    quart = pytest.importorskip("quart")
    app = quart.Quart("app")

    @app.get("/")
    async def stream():
        with request_scope():
            return quart.Response(async_words(ask))

    async def get():
        return await (await app.test_client().get("/")).get_data(as_text=True)

    assert_bound(asyncio.run(get()), captured)


@pytest.mark.parametrize("path", ["async", "plain", "with-status"])
def test_a_generator_that_a_quart_view_returns(ask, captured, path):
    app = pytest.importorskip("quart").Quart("app")

    @app.get("/async")
    async def from_an_async_view():
        with request_scope():
            return async_words(ask)

    @app.get("/plain")
    def from_a_plain_view():
        with request_scope():
            return words(ask)

    @app.get("/with-status")
    async def with_status():
        with request_scope():
            return async_words(ask), 200

    @app.get("/after-the-block")
    async def after_the_block():
        with otel_tokens.budget(calls=0):
            body = async_words(ask)
        return body  # noqa: RET504 - The place of the return is what is tested.

    async def get(path):
        return await (await app.test_client().get(f"/{path}")).get_data(as_text=True)

    assert_bound(asyncio.run(get(path)), captured, whole_span=False)
    assert asyncio.run(get("after-the-block")) == ".TrueTrue"


def test_aiohttp(ask, captured):
    web, testing = pytest.importorskip("aiohttp.web"), pytest.importorskip("aiohttp.test_utils")

    async def chunks():
        for word in words(ask):
            yield word.encode()

    async def handle(request):
        with request_scope() if request.path == "/stream" else otel_tokens.budget(calls=1):
            return web.Response(body={"/stream": chunks(), "/file": io.BytesIO(b"a"), "/text": "b"}[request.path])

    async def get(*paths):
        app = web.Application()
        app.router.add_get("/{kind}", handle)
        async with testing.TestClient(testing.TestServer(app)) as client:
            return [await (await client.get(path)).text() for path in paths]

    streamed, *others = asyncio.run(get("/stream", "/file", "/text"))
    assert_bound(streamed, captured)
    assert others == ["a", "b"]


@pytest.mark.parametrize("kind", ["Stream", "ServerSentEvent"])
def test_litestar(ask, captured, kind):
    litestar = pytest.importorskip("litestar")
    from litestar.testing import TestClient

    async def body():
        for word in words(ask):
            yield word

    @litestar.get("/")
    async def stream() -> litestar.response.Stream:
        with request_scope():
            return getattr(litestar.response, kind)(body)

    with TestClient(litestar.Litestar([stream], logging_config=None)) as client:
        assert_bound(client.get("/").text, captured)
