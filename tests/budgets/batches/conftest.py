import pytest

from otel_tokens.testing import capture
from tests.support.batches import BatchServer


@pytest.fixture
def captured():
    """Unlike other tests of budgets, these use the real prices and estimates."""
    with capture() as recording:
        yield recording


@pytest.fixture
def server(captured):
    with BatchServer() as running:
        yield running
