"""aws-sdk-bedrock-runtime. The HTTP hooks see its calls; this keeps a refusal a refusal on the way out."""

from types import ModuleType
from typing import Any

from otel_tokens.budgets.errors import BudgetExceeded
from otel_tokens.runtime.patching import wrap


def patch(module: ModuleType) -> None:
    wrap(module, "RequestPipeline._execute_request", _keep_refusal)


async def _keep_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        if isinstance(error.__cause__, BudgetExceeded):
            raise error.__cause__ from None
        raise
