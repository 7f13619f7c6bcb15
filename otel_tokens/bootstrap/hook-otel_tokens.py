"""Tells PyInstaller of what we load by name: integrations, data files and OpenTelemetry's exporters."""

from PyInstaller.utils.hooks import collect_data_files, collect_entry_point, collect_submodules, copy_metadata

_NOT_FOR_APPS = (".bootstrap", ".__main__", ".pytest_plugin")
hiddenimports = collect_submodules("otel_tokens", lambda name: not any(part in name for part in _NOT_FOR_APPS))
datas = collect_data_files("otel_tokens") + collect_data_files("genai_prices") + copy_metadata("genai-prices")
for kind in ("traces_exporter", "metrics_exporter", "logs_exporter", "context", "propagator", "resource_detector"):
    metadata, modules = collect_entry_point(f"opentelemetry_{kind}")
    datas += metadata
    hiddenimports += modules
