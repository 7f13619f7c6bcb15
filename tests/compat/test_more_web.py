"""A streamed body stays in its request's run and budget in Falcon, Bottle, WebOb (and so Pyramid) and Sanic."""

import asyncio
import functools
from wsgiref.util import setup_testing_defaults

import pytest

from tests.services.test_web import assert_bound, request_scope, words
from tests.test_scope import sent


@pytest.fixture
def body(server, captured):
    return lambda: (word.encode() for word in words(functools.partial(sent, server.url)))


async def slowly(chunks):
    for chunk in chunks:
        yield chunk


def served(app):
    setup_testing_defaults(environ := {})
    return b"".join(app(environ, lambda *_: None)).decode()


def test_falcon(body, captured):
    import falcon

    class Resource:
        def on_get(self, request, response):
            with request_scope():
                response.stream = body()

    (app := falcon.App()).add_route("/", Resource())
    assert_bound(served(app), captured)


@pytest.mark.parametrize("attribute", ["stream", "sse"])
def test_falcon_with_asgi(body, captured, attribute):
    import falcon.asgi
    import falcon.testing

    class Resource:
        async def on_get(self, request, response):
            with request_scope():
                items = body() if attribute == "stream" else map(falcon.asgi.SSEvent, body())
                setattr(response, attribute, slowly(items))

    (app := falcon.asgi.App()).add_route("/", Resource())
    assert_bound(falcon.testing.simulate_get(app, "/").text, captured)


def test_bottle(body, captured):
    import bottle

    @(app := bottle.Bottle()).route("/")
    def view():
        with request_scope():
            return body()

    assert_bound(served(app), captured, whole_span=False)


@pytest.mark.parametrize("is_assigned", [False, True])
def test_webob(body, captured, is_assigned):
    import webob

    with request_scope():
        response = webob.Response() if is_assigned else webob.Response(app_iter=body())
        if is_assigned:
            response.app_iter = body()
    assert_bound(served(response), captured)


def test_sanic(body, captured):
    import sanic

    async def write(response):
        for chunk in body():
            await response.write(chunk)

    @(app := sanic.Sanic("app", configure_logging=False)).get("/")
    async def handler(request):
        with request_scope():
            return sanic.response.ResponseStream(write)

    async def get():
        async def send(message):
            chunks.append(message.get("body", b""))

        app.asgi = True
        await app._startup()
        scope = {"type": "http", "http_version": "1.1", "method": "GET", "scheme": "http", "headers": []}
        await app(scope | {"path": "/", "raw_path": b"/", "query_string": b""}, asyncio.Queue().get, send)

    chunks = []
    asyncio.run(get())
    assert_bound(b"".join(chunks).decode(), captured)
