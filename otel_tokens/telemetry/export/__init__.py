"""Where telemetry goes when the app has no providers, and the save file and live lines, which need none."""
