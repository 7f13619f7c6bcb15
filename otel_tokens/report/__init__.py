"""Loads saved spans or transcripts, and summarises, compares and renders them."""
