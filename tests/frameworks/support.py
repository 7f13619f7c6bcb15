"""Ways to read what a framework's run left behind."""

import asyncio

# A connection that is kept would outlive the event loop that opened it.
NO_KEEP_ALIVE = {"default_headers": {"connection": "close"}}
_CALLS = "otel_tokens.run.calls"


def tree(captured):
    """Each span as the path of names that leads to it, in the order in which they started."""
    spans = {span.context.span_id: span for span in captured.spans}

    def path(span):
        parent = span.parent and spans.get(span.parent.span_id)
        return f"{path(parent)} > {span.name}" if parent else span.name

    return [path(span) for span in sorted(spans.values(), key=lambda span: span.start_time)]


def errors(captured):
    return {span.name: span.attributes["error.type"] for span in captured.spans if "error.type" in span.attributes}


def counts(captured):
    """Also checks that the categories add up."""
    for call in captured.calls:
        assert (
            call.operation not in ("chat", "generate_content")
            or sum(call.categories.values()) == call.usage.input_tokens
        )
    return [(call.usage.input_tokens, call.usage.output_tokens) for call in captured.calls]


def billed(server):
    return [(bill.input, bill.output) for bill in server.bills]


def drain(stream):
    """Everything in a sync or async stream."""

    async def read():
        return [item async for item in stream]

    return asyncio.run(read()) if hasattr(stream, "__aiter__") else list(stream)


def structure(captured):
    """The tree of agents and tools alone, without a framework's other spans between them."""
    paths = (path.split(" > ") for path in tree(captured))
    return [" > ".join(filter(_is_agent_or_tool, names)) for names in paths if _is_agent_or_tool(names[-1])]


def _is_agent_or_tool(name):
    return name.startswith(("invoke_agent", "execute_tool"))


def runs(captured):
    """The name and the number of calls of each span that has a run's totals, in the order in which they started."""
    spans = sorted(captured.spans, key=lambda span: span.start_time)
    return [(span.name, span.attributes[_CALLS]) for span in spans if _CALLS in span.attributes]
