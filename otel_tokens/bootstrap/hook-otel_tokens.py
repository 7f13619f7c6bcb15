"""Tells PyInstaller of what we load by name: integrations, data files and OpenTelemetry's exporters."""

from PyInstaller.utils.hooks import collect_data_files, collect_entry_point, collect_submodules, copy_metadata

hiddenimports = collect_submodules("otel_tokens", lambda name: ".bootstrap" not in name and "__main__" not in name)
datas = collect_data_files("otel_tokens") + collect_data_files("genai_prices") + copy_metadata("genai-prices")
for kind in ("traces_exporter", "metrics_exporter", "logs_exporter", "context", "propagator", "resource_detector"):
    metadata, modules = collect_entry_point(f"opentelemetry_{kind}")
    datas += metadata
    hiddenimports += modules
