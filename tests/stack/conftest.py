from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from tests.stack.servers import Alertmanager, Balancer, Collector, Jaeger, Prometheus, Webhook


@contextmanager
def _stack(folder, jaeger, overlays=(), rule_edits=None, behind=0, **variables):
    with ExitStack() as running:
        webhook = running.enter_context(Webhook())
        collectors = [
            running.enter_context(Collector(folder, jaeger, *overlays, **variables)) for _ in range(behind or 1)
        ]
        collector = running.enter_context(Balancer(folder, collectors)) if behind else collectors.pop()
        alertmanager = running.enter_context(Alertmanager(folder, webhook))
        prometheus = running.enter_context(Prometheus(folder, collector, alertmanager, rule_edits or {}, collectors))
        yield SimpleNamespace(collector=collector, behind=collectors, prometheus=prometheus, webhook=webhook)


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory):
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as running:
        yield running


@pytest.fixture(scope="session")
def stack(tmp_path_factory, jaeger):
    with _stack(tmp_path_factory.mktemp("stack"), jaeger) as running:
        yield running


@pytest.fixture
def own_stack(tmp_path, jaeger):
    """Starts a stack that the test may stop or configure."""
    with ExitStack() as running:
        yield lambda **options: running.enter_context(_stack(tmp_path, jaeger, **options))


@pytest.fixture
def service(request):
    """A service name that no other test uses."""
    return request.node.name.replace("/", "-")
