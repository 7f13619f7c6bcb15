import os
import tempfile

import pytest

from tests.compat import offline
from tests.support.model_server import ModelServer, _Handler

offline.go_offline()
_storage = tempfile.TemporaryDirectory()
os.environ["CREWAI_STORAGE_DIR"] = os.environ["DSPY_CACHEDIR"] = _storage.name  # Each keeps a database.


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    assert offline.refused == []


class _CountingHandler(_Handler):
    def do_POST(self):
        if "/count_tokens" not in self.path:
            return super().do_POST()
        self.rfile.read(int(self.headers["content-length"]))
        return self._send(200, b'{"input_tokens": 100}')


@pytest.fixture
def server():
    """Frameworks ask Anthropic to count tokens, which is not billed."""
    with ModelServer() as running:
        running.RequestHandlerClass = _CountingHandler
        yield running
