"""A later release of a library may move what we patch. One warning names it, and the app runs on."""

from tests.export.apps import Apps

QUIET = {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}


def after_moving(owner, method, tmp_path, server):
    """The method moves down to the public client, so the SDK works as before."""
    source = f"""
        import openai, otel_tokens
        from openai._base_client import {owner}

        openai.OpenAI.{method} = {owner}.{method}
        del {owner}.{method}
        otel_tokens.instrument()
        with otel_tokens.budget(tokens=10_000) as budget:
            print([ask().choices[0].finish_reason for _ in range(2)], budget.used.calls)
    """
    return Apps(tmp_path, server).run(source, env=QUIET)


def test_a_moved_method_is_named_and_the_http_hook_counts_its_calls(tmp_path, server):
    done = after_moving("SyncAPIClient", "request", tmp_path, server)
    assert done.stdout == "['stop', 'stop'] 2\n"
    [warning] = done.stderr.splitlines()
    assert "openai._base_client.SyncAPIClient.request is missing" in warning


def test_a_moved_module(tmp_path, server):
    (tmp_path / "anthropic").mkdir()
    (tmp_path / "anthropic/__init__.py").write_text("from anthropic._core import answer")
    (tmp_path / "anthropic/_core.py").write_text("answer = 42")
    source = "import otel_tokens; otel_tokens.instrument(); import anthropic; print(anthropic.answer)"
    done = Apps(tmp_path, server).run(source, env=QUIET)
    assert done.stdout == "42\n"
    [warning] = done.stderr.splitlines()
    assert "anthropic._base_client is missing" in warning
