"""The one path that every model call takes, whichever library makes it."""
