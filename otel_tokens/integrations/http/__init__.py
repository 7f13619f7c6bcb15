"""HTTP clients, which carry the calls of any SDK or of none."""
