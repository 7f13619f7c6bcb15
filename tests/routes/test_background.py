import pytest

import otel_tokens


def response(status, billed=False):
    usage = {"input_tokens": 700, "output_tokens": 300, "total_tokens": 1000} if billed else None
    return {"id": "resp_later", "model": "gpt-5", "background": True, "status": status, "output": [], "usage": usage}


def event(kind, body):
    return {"type": f"response.{kind}", "sequence_number": 0, "response": body}


@pytest.mark.parametrize("started", ["plain", "stream"])
@pytest.mark.parametrize("ended", ["poll", "resume", "cancel"])
def test_a_background_response_is_counted_once_where_it_was_made(server, captured, started, ended):
    responses = server.openai().responses
    with otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6) as budget:
        if started == "stream":
            server.script(body=[event("created", response("queued"))], stall_after=1)
            with responses.create(model="gpt-5", input="Think hard", background=True, stream=True) as stream:
                next(stream)
        else:
            server.script(body=response("queued"))
            responses.create(model="gpt-5", input="Think hard", background=True)
        assert (run.calls, run.estimated) == (1, True)
    server.script(body=response("in_progress"))
    responses.retrieve("resp_later")
    assert run.estimated

    for _ in range(3):
        if ended == "resume":
            server.script(body=[event("completed", response("completed", True))])
            assert len(list(responses.retrieve("resp_later", stream=True, starting_after=0))) == 1
        else:
            server.script(body=response("completed" if ended == "poll" else "cancelled", True))
            (responses.retrieve if ended == "poll" else responses.cancel)("resp_later")
    assert (run.calls, run.usage.total_tokens, run.estimated) == (1, 1000, False)
    assert (budget.used.calls, budget.used.tokens) == (1, 1000)
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in captured.spans) == 700
    assert sum(run.categories.values()) == 700
    assert captured.cost == run.cost == sum(span.attributes.get("otel_tokens.cost.usd", 0) for span in captured.spans)


def test_retrieving_a_response_that_is_already_counted_adds_nothing(server, captured):
    responses = server.openai().responses
    created = responses.create(model="gpt-5", input="Hello")
    server.script(body=created.to_dict())
    responses.retrieve(created.id)
    assert len(captured.spans) == 1
