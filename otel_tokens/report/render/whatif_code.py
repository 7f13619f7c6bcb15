"""The lines that apply a policy in an app's own SDK or framework. The tests run them.

They use the names that such an app usually has: `client`, `model`, `system`, `tools` and `messages`.
"""

from collections.abc import Callable
from math import ceil

from otel_tokens.advice.bets import LEAST_COMPACTION
from otel_tokens.advice.policy import Policy
from otel_tokens.advice.whatif import App

_CHARACTERS = 4  # In a token, for code that has no tokenizer.


def code_for(policy: Policy, app: App | None) -> str:
    """Return Python, or a product's setting. It is empty where no part of the policy is a setting there."""
    if app is None:
        return ""
    if app.client == "claude-code":
        return f"# Run /compact when /context shows over {policy.compact_at:,} tokens." if policy.compact_at else ""
    if app.client == "codex":
        setting = f"# In ~/.codex/config.toml\nmodel_auto_compact_token_limit = {policy.compact_at}"
        return setting if policy.compact_at else ""
    write = _writer(app)
    if app.is_claude and not policy.cache and write(policy, app) != _truncation(policy):
        policy = policy._replace(cache=app.cache)  # Whoever copies the call must not lose the caching that it has now.
    return "\n".join(write(policy, app))


def _writer(app: App) -> Callable[[Policy, App], list[str]]:
    if app.client:
        return _langchain if app.client == "langchain" else _agents_sdk
    if app.provider == "aws.bedrock":
        return _converse
    if app.is_claude and app.provider != "openrouter":
        return _anthropic
    return (lambda policy, app: _truncation(policy)) if app.provider.startswith("gcp.") else _openai


def _call(opening: str, arguments: list[str], closing: str = ")") -> list[str]:
    return [opening, *(f"    {line}" for argument in arguments for line in f"{argument},".split("\n")), closing]


def _keep(policy: Policy) -> str:
    """Return the number of results to keep now. It rises between clearings, so the older messages stay as they are."""
    return (
        f"{policy.keep_results} + (len(results) + 1) % {policy.every}" if policy.every > 1 else f"{policy.keep_results}"
    )


def _truncation(policy: Policy) -> list[str]:
    if policy.truncate_results is None:
        return []
    return [f"output = output[:{policy.truncate_results * _CHARACTERS}]  # Where a tool returns."]


def _marker(policy: Policy) -> str:
    return '{"type": "ephemeral", "ttl": "1h"}' if policy.cache == "1h" else '{"type": "ephemeral"}'


def _anthropic(policy: Policy, app: App) -> list[str]:
    lines, given, edits, betas = _truncation(policy), ["model=model, max_tokens=4096, messages=messages"], [], []
    marker = _marker(policy)
    is_cached = policy.cache not in (None, "off")
    given.append(
        f'system=[{{"type": "text", "text": system,\n         "cache_control": {marker}}}]'
        if is_cached
        else "system=system"
    )
    if policy.cache in ("on", "1h"):
        given.append(f"cache_control={marker}")
    if policy.tools_on_demand:
        search = '{"type": "tool_search_tool_bm25_20251119",\n        "name": "tool_search_tool_bm25"}'
        given.append(f'tools=[{search},\n       *(tool | {{"defer_loading": True}} for tool in tools)]')
    else:
        given.append("tools=tools")
    if policy.keep_results is not None:
        betas.append("context-management-2025-06-27")
        trigger = _amount("tool_uses", policy.keep_results + policy.every - 1)
        edit = f'"type": "clear_tool_uses_20250919",\n     "trigger": {trigger},'
        edit += f'\n     "keep": {_amount("tool_uses", policy.keep_results)}'
        if policy.every > 1:
            edit += f',\n     "clear_at_least": {_amount("input_tokens", policy.every * app.result_tokens)}'
        edits.append(edit)
    if policy.compact_at and policy.compact_at >= LEAST_COMPACTION:
        betas.append("compact-2026-01-12")
        edits.append(f'"type": "compact_20260112",\n     "trigger": {_amount("input_tokens", policy.compact_at)}')
    if edits:
        listed = "".join(f"    {{{edit}}},\n" for edit in edits)
        given += [f"betas={betas!r}".replace("'", '"'), f'context_management={{"edits": [\n{listed}]}}']
    if not (is_cached or edits or policy.tools_on_demand):
        return lines
    return lines + _call(f"reply = client.{'beta.' if edits else ''}messages.create(", given)


def _converse(policy: Policy, app: App) -> list[str]:
    if policy.cache in (None, "off"):
        return _truncation(policy)
    ttl = ', "ttl": "1h"' if policy.cache == "1h" else ""
    lines, given = [f'point = {{"cachePoint": {{"type": "default"{ttl}}}}}'], "messages=messages"
    if policy.cache != "prefix":
        lines.append('last = messages[-1] | {"content": [*messages[-1]["content"], point]}')
        given = "messages=[*messages[:-1], last]"
    arguments = ['modelId=model, toolConfig={"tools": tools}', 'system=[{"text": system}, point]', given]
    return [*_truncation(policy), *lines, *_call("reply = client.converse(", arguments)]


def _amount(unit: str, value: int) -> str:
    return f'{{"type": "{unit}", "value": {value}}}'


def _openai(policy: Policy, app: App) -> list[str]:
    lines, given = _truncation(policy), []
    if policy.keep_results is not None:
        lines += [
            "# Before each call. In the Responses API, results have an output.",
            "results = [m for m in messages if isinstance(m, dict)",
            '           and (m.get("role") == "tool" or "output" in m)]',
            f"for old in results[: max(0, len(results) - ({_keep(policy)}))]:",
            '    old["output" if "output" in old else "content"] = "[cleared]"',
        ]
    if app.is_claude and policy.cache in ("on", "1h"):
        marker = f'extra_body={{"cache_control": {_marker(policy)}}}'
        lines += _call(
            "reply = client.chat.completions.create(", ["model=model, messages=messages, tools=tools", marker]
        )
    if app.has_responses_api:
        given = _response_settings(policy)
        if policy.tools_on_demand:
            given.append('tools=[{"type": "tool_search"},\n       *(tool | {"defer_loading": True} for tool in tools)]')
    if given:
        tools = "" if policy.tools_on_demand else ", tools=tools"
        lines += _call("reply = client.responses.create(", [f"model=model, input=messages{tools}", *given])
    return lines


def _response_settings(policy: Policy) -> list[str]:
    """Return the settings as `extra_body`, since older releases of the SDKs refuse or ignore them as arguments."""
    fields = ['"prompt_cache_options": {"ttl": "12h"}'] if policy.cache == "1h" else []
    if policy.compact_at:
        compaction = f'{{"type": "compaction", "compact_threshold": {policy.compact_at}}}'
        fields.append(f'"context_management": [\n    {compaction}]')
    return ["\n".join(_call("extra_body={", fields, "}"))] if fields else []


def _langchain(policy: Policy, app: App) -> list[str]:
    lines, middleware = ["from langchain.agents import create_agent, middleware"], []
    if app.is_claude and policy.cache in ("on", "1h"):
        lines.append("from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware")
    if policy.keep_results is not None:
        lines += [
            "@middleware.wrap_model_call",
            "def clear_old_results(request, handler):",
            "    messages = list(request.messages)",
            '    results = [m for m in messages if m.type == "tool"]',
            f"    keep = {_keep(policy)}",
            "    edit = middleware.ClearToolUsesEdit(trigger=0, keep=keep)",
            "    edit.apply(messages, count_tokens=len)",
            "    return handler(request.override(messages=messages))",
        ]
        middleware.append("clear_old_results")
    if policy.compact_at:
        middleware.append(
            f'middleware.SummarizationMiddleware(\n    model, trigger=("tokens", {policy.compact_at}),'
            ' keep=("messages", 2))'
        )
    if policy.tools_on_demand:
        lines.append('names = [getattr(tool, "name", None) or tool.__name__ for tool in tools]')
        middleware.append("middleware.ProviderToolSearchMiddleware(searchable_tools=names)")
    if app.is_claude and policy.cache in ("on", "1h"):
        middleware.append(f'AnthropicPromptCachingMiddleware(ttl="{"1h" if policy.cache == "1h" else "5m"}")')
    if not middleware:
        return _truncation(policy)
    return [*lines, *_truncation(policy), *_call("agent = create_agent(model, tools, middleware=[", middleware, "])")]


def _agents_sdk(policy: Policy, app: App) -> list[str]:
    lines, given = [], []
    if policy.keep_results is not None and policy.every == 1 and app.results_per_message:
        lines.append("from agents.extensions import ToolOutputTrimmer")  # It counts the user's turns, and not results.
        turns = max(1, ceil(policy.keep_results / app.results_per_message))
        given.append(f"call_model_input_filter=ToolOutputTrimmer(recent_turns={turns})")
    elif policy.keep_results is not None:
        lines += [
            "def clear_old_results(call):",
            "    items = call.model_data.input",
            '    results = [n for n, item in enumerate(items) if "output" in item]',
            f"    for n in results[: max(0, len(results) - ({_keep(policy)}))]:",
            '        items[n] = items[n] | {"output": "[cleared]"}',
            "    return call.model_data",
        ]
        given.append("call_model_input_filter=clear_old_results")
    if policy.tools_on_demand and app.has_responses_api:
        lines += [
            "for tool in agent.tools:",
            "    tool.defer_loading = True",
            "agent.tools.append(agents.ToolSearchTool())",
        ]
    if app.has_responses_api and (settings := _response_settings(policy)):
        given.append("\n".join(_call("model_settings=agents.ModelSettings(", settings)))
    if given:
        lines += _call("run_config = agents.RunConfig(", given)
    return ["import agents", *lines, *_truncation(policy)] if lines else _truncation(policy)
