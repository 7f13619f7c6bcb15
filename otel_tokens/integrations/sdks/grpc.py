"""Model APIs over gRPC. Their messages are not read, so each call is reported as uncounted."""

from typing import Any

from otel_tokens.calls import routes
from otel_tokens.integrations.uncounted import gate


def send(wrapped: Any, stub: Any, args: Any, kwargs: Any) -> Any:
    return gate(routes.over_grpc(stub._method))(wrapped, stub, args, kwargs)
