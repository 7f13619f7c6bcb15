"""What is in the context window: sizing it, following it from call to call, and finding the waste."""
