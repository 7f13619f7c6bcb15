"""Keys in the trace context that the light hooks read, and that therefore need a module without imports."""

OWN_SPAN = "otel_tokens.own_span"  # Tells our agent and tool spans from those that we adopt.
