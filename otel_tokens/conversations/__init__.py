"""Matches a prompt to an earlier one, and divides its bill among its blocks."""
