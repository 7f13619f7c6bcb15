"""What keeps otel-tokens out of the app's way: the fault guard, import hooks, patching and clean-up."""
