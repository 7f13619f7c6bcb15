"""How long each block stayed in the context, and what was waste."""
