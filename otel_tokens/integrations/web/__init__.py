"""Keeps the work that a web framework runs later, or elsewhere, in the scope of its request."""
