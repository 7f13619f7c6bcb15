"""Checks the options, and turns otel-tokens on and off."""
