"""The current run and budgets, and the blocks and decorators that set them."""
