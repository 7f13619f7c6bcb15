# Jaeger v2. It keeps the latest traces in memory, so a restart empties it.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}

exporters:
  jaeger_storage_exporter:
    trace_storage: recent

extensions:
  jaeger_storage:
    backends:
      recent:
        memory:
          max_traces: 20000
  jaeger_query:
    storage:
      traces: recent
    enable_tracing: false
    http:
      endpoint: ${env:QUERY_HTTP:-127.0.0.1:16686}
    grpc:
      endpoint: ${env:QUERY_GRPC:-127.0.0.1:16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
