import functools

import pytest

from tests.test_scope import sent


@pytest.fixture
def ask(server, captured):
    """Make one call, and return whether it was sent."""
    return functools.partial(sent, server.url)
