"""Limits on spend, checked before a call is sent."""
