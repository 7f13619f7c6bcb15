import pytest

from tests.support.providers import ProviderServer


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running
