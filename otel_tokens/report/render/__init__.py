"""Draws a report as text, as a page or as JSON."""
