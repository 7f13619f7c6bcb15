"""Turns plain values into spans, metrics and events. No other package knows an attribute's name."""
