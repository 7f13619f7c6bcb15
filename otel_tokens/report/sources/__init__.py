"""Reads saved spans and transcripts into a recording."""
