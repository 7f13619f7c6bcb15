"""The current run and budgets, and the blocks and decorators that set them."""

# Importing the engine can start it, and the patches import this package's modules: none may be half loaded by then.
from otel_tokens import engine as engine
