"""Every way in which each plain client posts a body and reads the response."""

import asyncio
import http.client
import io
import shutil
import urllib.parse
import urllib.request
from contextlib import closing

import aiohttp
import httpx
import requests
import urllib3

from tests.contract.client_drivers import NO_CERTIFICATES

OPENER = urllib.request.build_opener(urllib.request.HTTPSHandler(context=NO_CERTIFICATES))


def until_empty(read):
    return b"".join(iter(read, b""))


def into_buffer(file):
    def read():
        while not (size := file.readinto(buffer)) and not file.isclosed():
            pass  # urllib3 1.x may give nothing in the middle of gzip.
        return bytes(buffer[:size])

    buffer = bytearray(50)
    return until_empty(read)


def copied(file):
    shutil.copyfileobj(file, target := io.BytesIO())
    return target.getvalue()


def by_urllib(read):
    def call(url, data, headers):
        with OPENER.open(urllib.request.Request(url, data, headers)) as response:
            return read(response)

    return call


def by_http_client(read):
    def call(url, data, headers):
        address = urllib.parse.urlsplit(url)
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request("POST", address.path, data, headers)
            return read(connection.getresponse())

    return call


def by_requests(read, stream=True):
    def call(url, data, headers):
        with requests.post(url, data, headers=headers, stream=stream) as response:
            return read(response)

    return call


def by_urllib3(read, preload=False):
    def call(url, data, headers):
        with urllib3.PoolManager() as pool:
            return read(pool.request("POST", url, body=data, headers=headers, preload_content=preload))

    return call


def by_httpx(read):
    def call(url, data, headers):
        with (
            httpx.Client(verify=NO_CERTIFICATES, follow_redirects=True) as client,
            client.stream("POST", url, content=data, headers=headers) as response,
        ):
            return read(response)

    return call


def by_aiohttp(read):
    async def call(url, data, headers):
        async with aiohttp.ClientSession() as session, session.post(url, data=data, headers=headers) as response:
            return await read(response)

    return lambda *request: asyncio.run(call(*request))


async def joined(pieces):
    return b"".join([piece[0] if isinstance(piece, tuple) else piece async for piece in pieces])


READERS = {
    "urllib-read": by_urllib(lambda response: response.read()),
    "urllib-sized": by_urllib(lambda response: list(iter(lambda: response.read(100), b""))),
    "urllib-read1": by_urllib(lambda response: until_empty(response.read1)),
    "urllib-lines": by_urllib(lambda response: response.readlines()),
    "urllib-peek": by_urllib(lambda response: (response.peek()[:1], response.readline(9), response.read())),
    "urllib-readinto": by_urllib(into_buffer),
    "urllib-text": by_urllib(lambda response: list(io.TextIOWrapper(response, "latin-1"))),
    "http.client-read": by_http_client(lambda response: response.read()),
    "http.client-lines": by_http_client(list),
    "requests-eager": by_requests(lambda response: response.text, stream=False),
    "requests-content": by_requests(lambda response: response.content),
    "requests-bytes": by_requests(lambda response: b"".join(response.iter_content())),
    "requests-lines": by_requests(lambda response: [line for line in response.iter_lines() if line]),
    "requests-raw": by_requests(lambda response: response.raw.read()),
    "requests-raw-decoded": by_requests(lambda response: until_empty(lambda: response.raw.read(64, True))),
    "requests-raw-copy": by_requests(lambda response: copied(response.raw)),
    "urllib3-eager": by_urllib3(lambda response: response.data, preload=True),
    "urllib3-data": by_urllib3(lambda response: (response.data, response.data)),
    "urllib3-stream": by_urllib3(lambda response: b"".join(response.stream(30))),
    "urllib3-readinto": by_urllib3(into_buffer),
    "httpx-read": by_httpx(lambda response: response.read()),
    "httpx-text": by_httpx(lambda response: "".join(response.iter_text(7))),
    "httpx-raw": by_httpx(lambda response: b"".join(response.iter_raw())),
    "aiohttp-read": by_aiohttp(lambda response: response.read()),
    "aiohttp-any": by_aiohttp(lambda response: joined(response.content.iter_any())),
    "aiohttp-chunks": by_aiohttp(lambda response: joined(response.content.iter_chunks())),
    "aiohttp-sized": by_aiohttp(lambda response: joined(response.content.iter_chunked(11))),
}
CLIENTS = {name.partition("-")[0]: call for name, call in reversed(READERS.items())}
