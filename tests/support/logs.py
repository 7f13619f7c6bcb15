"""Log records in memory, under the names that this release of the OpenTelemetry SDK uses."""

try:
    from opentelemetry.sdk import logs
    from opentelemetry.sdk.logs import export
except ImportError:
    from opentelemetry.sdk import _logs as logs
    from opentelemetry.sdk._logs import export


def in_memory():
    """A logger provider, and the exporter that holds its records."""
    exporter = (getattr(export, "InMemoryLogRecordExporter", None) or export.InMemoryLogExporter)()
    provider = logs.LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(exporter))
    return provider, exporter
