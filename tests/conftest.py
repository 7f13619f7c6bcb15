import gc
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import otel_tokens
from otel_tokens.runtime import guard
from otel_tokens.testing import capture
from tests.support.model_server import ModelServer

# A developer's own keys, endpoints and proxies must not reach a test or the processes that it starts.
_INHERITED = ("OTEL_", "OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "GOOGLE_", "GEMINI_", "AZURE_", "AWS_")
for _name in list(os.environ):
    if _name.startswith(_INHERITED) or _name.upper().endswith("_PROXY"):
        del os.environ[_name]

# Container images often forbid bytecode files. Each of the many processes that tests start would compile our source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A background job starts with some signals ignored, and would hand that on to the processes that tests interrupt.
for _name in ("SIGINT", "SIGHUP", "SIGQUIT"):
    if (_number := getattr(signal, _name, None)) and signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)  # Unlike ignoring, a handler is not inherited.

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # Many tests force a collection, which need not go through every library that was imported.


@pytest.fixture(scope="session", autouse=True)
def no_certificates(tmp_path_factory):
    """Each HTTP client would load the system's, which takes longer than most tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SSL_CERT_FILE", raising=False)
        patch.setenv("SSL_CERT_DIR", str(tmp_path_factory.mktemp("certificates")))
        yield


@pytest.fixture(autouse=True)
def faults():
    """Fails any test in which the guard caught a fault of ours. A test that causes one clears this list."""
    caught = []

    def listen(stage, error):
        caught.append((stage, error))

    guard.fault_listeners.append(listen)
    yield caught
    otel_tokens.uninstrument()  # A run or a budget patches by itself.
    guard.fault_listeners.remove(listen)
    if caught:
        raise AssertionError(f"the guard caught a fault while {caught[0][0]}") from caught[0][1]


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def captured():
    with capture() as recording:
        yield recording
