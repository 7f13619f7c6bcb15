"""`python -m otel_tokens`, the same as `otel-tokens`."""

from otel_tokens.cli import main

if __name__ == "__main__":
    main(prog_name="otel-tokens")
