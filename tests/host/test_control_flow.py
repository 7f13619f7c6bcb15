import click
import pytest
from langgraph.errors import GraphInterrupt
from starlette.exceptions import HTTPException

import otel_tokens


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (GraphInterrupt(), None),
        (SystemExit(0), None),
        (click.exceptions.Exit(0), None),
        (HTTPException(302), None),
        (ExceptionGroup("", [GraphInterrupt()]), None),
        (SystemExit(1), "SystemExit"),
        (HTTPException(500), "HTTPException"),
        (ExceptionGroup("", [GraphInterrupt(), KeyError()]), "ExceptionGroup"),
    ],
    ids=repr,
)
def test_only_a_failure_marks_a_span(captured, error, failure):
    @otel_tokens.tool
    def step():
        raise error

    with pytest.raises(type(error)), otel_tokens.run("job"):
        step()
    assert [span.attributes.get("error.type") for span in captured.spans] == [failure] * 2
    assert [span.status.is_ok for span in captured.spans] == [not failure] * 2
