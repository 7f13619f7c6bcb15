from pathlib import Path
from typing import NamedTuple

import pytest

from otel_tokens import Run
from otel_tokens.testing import capture
from tests.report.service import record
from tests.report.support import coding_agent, save
from tests.support.model_server import ModelServer


class Recorded(NamedTuple):
    run: Run
    spans: list
    bills: list
    path: Path


@pytest.fixture(scope="session")
def coder(tmp_path_factory):
    """One recording of the coding agent, for the tests that only read it."""
    with ModelServer() as server, capture() as captured:
        run = coding_agent(server, design="naïve")
    path = tmp_path_factory.mktemp("coder") / "coder.jsonl"
    save(path, captured.spans)
    return Recorded(run, captured.spans, server.bills, path)


@pytest.fixture(scope="session")
def service():
    return record()


@pytest.fixture
def spans(service, tmp_path):
    return service.write(tmp_path / "spans.jsonl")
