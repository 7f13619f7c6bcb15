import gc
import tracemalloc
import weakref

import otel_tokens
from otel_tokens.calls import background
from otel_tokens.conversations import store
from otel_tokens.scope import run_state

MEGABYTE = "A" * 1_000_000
USAGE = {"input_tokens": 10, "output_tokens": 5}


def bytes_kept_by(work, times):
    work(0)
    tracemalloc.start()
    for number in range(1, times):
        work(number)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept


def test_replies_count_towards_the_cap_on_conversations(server, captured, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 3_000_000)
    client = server.openai()

    def draw(number):
        output = [{"type": "image_generation_call", "id": "image", "result": MEGABYTE}]
        server.script(body={"id": f"r{number}", "status": "completed", "output": output, "usage": USAGE})
        client.responses.create(model="gpt-5", input=f"Draw kite {number}.")

    assert bytes_kept_by(draw, 16) < 7_000_000


def test_background_calls_keep_a_bounded_amount_of_their_prompts(server, captured, monkeypatch):
    monkeypatch.setattr(background, "MAX_PROMPT_BYTES", 2_000_000)
    client = server.openai()

    def submit(number):
        server.script(body={"id": f"r{number}", "status": "queued"})
        client.responses.create(model="gpt-5", input=f"{number} {MEGABYTE}", background=True)
        server.received.clear()

    assert bytes_kept_by(submit, 16) < 7_000_000
    server.script(body={"id": "r15", "status": "completed", "usage": USAGE})
    client.responses.retrieve("r15")
    assert [call.usage.input_tokens for call in captured.calls if not call.pending] == [10]


def test_a_long_run_keeps_totals_and_lets_go_of_its_jobs(server, captured, monkeypatch):
    monkeypatch.setattr(run_state, "MAX_SUB_RUNS", 3)
    client, jobs = server.openai(), weakref.WeakSet()
    with otel_tokens.run("worker") as worker:
        for _ in range(6):
            with otel_tokens.run("job") as job:
                client.responses.create(model="gpt-5", input="Hello")
            jobs.add(job)
        gc.collect()
        assert (worker.calls, len(worker.turns), worker.partial, len(jobs)) == (6, 3, True, 1)
    assert "in 6 calls" in worker.report()
