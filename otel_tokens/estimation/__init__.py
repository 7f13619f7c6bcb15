"""Sizes in tokens, without a tokenizer."""
