"""Model SDKs."""
