"""Attribute names that are written in one place and read in another."""

from otel_tokens.model import CATEGORIES

SCOPE = "otel_tokens"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
CONVERSATION_ID = "gen_ai.conversation.id"
AGENT_NAME = "gen_ai.agent.name"
WORKFLOW_NAME = "gen_ai.workflow.name"
TOOL_NAME = "gen_ai.tool.name"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
ERROR_TYPE = "error.type"

INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens"  # Its older name, which Jaeger and Phoenix read.
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
_MODALITIES = ("text", "image", "audio")
_BY_MODALITY = {
    **{f"input_{kind}_tokens": f"usage.{kind}.input_tokens" for kind in _MODALITIES},
    **{f"output_{kind}_tokens": f"usage.{kind}.output_tokens" for kind in _MODALITIES},
    **{f"cache_{kind}_read_tokens": f"usage.{kind}.cache_read.input_tokens" for kind in _MODALITIES},
}
USAGE_DETAILS = {  # By their names in Usage.details.
    # The conventions put these under gen_ai.usage, where Langfuse adds them to the totals that they are part of.
    **{detail: f"otel_tokens.{name}" for detail, name in _BY_MODALITY.items()},
    **{
        name: f"otel_tokens.usage.{name}"
        for name in (
            "input_video_tokens",
            "audio_seconds",
            "cache_write_1h_tokens",
            "cache_write_12h_tokens",
            "web_searches",
            "storage_searches",
        )
    },
}
SAVED_DETAILS = [*((detail, f"gen_ai.{name}") for detail, name in _BY_MODALITY.items()), *USAGE_DETAILS.items()]

SOURCE = "otel_tokens.usage.source"
BILLED = "otel_tokens.usage.billed"
PENDING = "otel_tokens.usage.pending"
ESTIMATE_INPUT = "otel_tokens.estimate.input_tokens"
ESTIMATE_OUTPUT = "otel_tokens.estimate.output_tokens"
ESTIMATE_COST = "otel_tokens.estimate.cost_usd"  # Of a background response, whose bill gets a span of its own.
COST = "otel_tokens.cost.usd"
COST_PARTIAL = "otel_tokens.cost.partial"
UNCOUNTED = "otel_tokens.uncounted"
CATEGORY = {category: f"otel_tokens.context.tokens.{category}" for category in CATEGORIES}
SECTION = "otel_tokens.context.section."
WINDOW = "otel_tokens.context.window"
UTILIZATION = "otel_tokens.context.utilization"
CONTEXT_SIZE = "otel_tokens.context.size"
CACHE_DIAGNOSIS = "otel_tokens.cache.diagnosis"
RECORD = "otel_tokens.record"

RUN = "otel_tokens.run."
RUN_ID = "otel_tokens.run.id"
RUN_PARENT_ID = "otel_tokens.run.parent_id"
RUN_LABEL = "otel_tokens.run.label."
BUDGET = "otel_tokens.budget."
BUDGET_WAITED = "otel_tokens.budget.waited"
MCP_SERVER = "otel_tokens.mcp.server"
HANDOFF_TO = "otel_tokens.handoff.to"
