"""Reply bodies and stream events in each wire format."""

import json
import re


def build(path, request, script, bill):
    """A body, or a list of events."""
    if path.endswith("/embeddings"):
        usage = {"prompt_tokens": bill.input, "total_tokens": bill.input}
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        return {"object": "list", "model": request["model"], "data": data} | ({"usage": usage} if script.usage else {})
    if path.endswith("/completions"):
        return _chat(request, script, bill, legacy="/chat/" not in path)
    return (_responses if "/responses" in path else _messages)(request, script, bill)


def frames(events):
    if events and "type" in events[0]:
        return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    return [*(f"data: {json.dumps(event)}\n\n".encode() for event in events), b"data: [DONE]\n\n"]


def _pieces(script):
    return re.findall(r"\s*\S+", script.text)


def _chat(request, script, bill, legacy):
    head = {"id": f"chatcmpl-{bill.id}", "created": 1, "model": request["model"]}
    usage = {
        "prompt_tokens": bill.input,
        "completion_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "prompt_tokens_details": {"cached_tokens": script.cache_read, "cache_write_tokens": script.cache_write},
        "completion_tokens_details": {"reasoning_tokens": script.reasoning},
    }
    calls = [
        {"id": f"call_{bill.id}_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for n, (name, given) in enumerate(script.tool_calls)
    ]
    reason = "length" if bill.truncated else "tool_calls" if calls else "stop"
    if not request.get("stream"):
        message = {"role": "assistant"} | (
            {"content": None, "tool_calls": calls} if calls else {"content": script.text}
        )
        choice = {"index": 0, "finish_reason": reason} | ({"text": script.text} if legacy else {"message": message})
        return head | {"object": "chat.completion", "choices": [choice]} | ({"usage": usage} if script.usage else {})
    deltas = [{"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls)]
    deltas = [{"role": "assistant", "content": ""}, *(deltas or ({"content": p} for p in _pieces(script))), {}]
    head["object"] = "chat.completion.chunk"
    events = []
    for delta in deltas:
        carried = {"text": delta.get("content", "")} if legacy else {"delta": delta}
        events.append(head | {"choices": [{"index": 0, "finish_reason": None if delta else reason} | carried]})
    if script.usage and (request.get("stream_options") or {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return events


def _responses(request, script, bill):
    part = {"type": "output_text", "text": script.text, "annotations": []}
    items = [
        {
            "type": "function_call",
            "id": f"fc_{bill.id}_{n}",
            "call_id": f"call_{bill.id}_{n}",
            "name": name,
            "arguments": json.dumps(given),
        }
        for n, (name, given) in enumerate(script.tool_calls)
    ] or [{"type": "message", "id": f"msg_{bill.id}", "role": "assistant", "status": "completed", "content": [part]}]
    usage = {
        "input_tokens": bill.input,
        "output_tokens": bill.output,
        "total_tokens": bill.input + bill.output,
        "input_tokens_details": {"cached_tokens": script.cache_read, "cache_write_tokens": script.cache_write},
        "output_tokens_details": {"reasoning_tokens": script.reasoning},
    }
    body = {
        "id": f"resp_{bill.id}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "incomplete" if bill.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if bill.truncated else None,
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if script.usage else None,
    }
    if not request.get("stream"):
        return body
    events = [("created", {"response": body | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(items):
        events.append(("output_item.added", {"output_index": index, "item": item | {"content": []}}))
        if item["type"] == "message":
            at = {"item_id": item["id"], "output_index": index, "content_index": 0}
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": piece, "logprobs": []}) for piece in _pieces(script)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((body["status"], {"response": body}))
    return [{"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(events)]


def _messages(request, script, bill):
    usage = {
        "input_tokens": bill.input - script.cache_read - script.cache_write,
        "cache_read_input_tokens": script.cache_read,
        "cache_creation_input_tokens": script.cache_write,
        "output_tokens": bill.output,
        "output_tokens_details": {"thinking_tokens": script.reasoning},
    }
    content = [
        {"type": "tool_use", "id": f"toolu_{bill.id}_{n}", "name": name, "input": given}
        for n, (name, given) in enumerate(script.tool_calls)
    ] or [{"type": "text", "text": script.text}]
    reason = "max_tokens" if bill.truncated else "tool_use" if script.tool_calls else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    body = {"id": f"msg_{bill.id}", "type": "message", "role": "assistant", "model": request.get("model", "claude")}
    if not request.get("stream"):
        return body | stop | {"content": content} | ({"usage": usage} if script.usage else {})
    opening = usage | {"output_tokens": 1, "output_tokens_details": None}
    events = [{"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": opening}}]
    for index, block in enumerate(content):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(script)]
        else:
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
