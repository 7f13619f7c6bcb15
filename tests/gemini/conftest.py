import pytest

from tests.support.gemini import GeminiServer


@pytest.fixture
def server():
    with GeminiServer() as running:
        yield running


@pytest.fixture
def client(server):
    with server.gemini() as opened:
        yield opened
