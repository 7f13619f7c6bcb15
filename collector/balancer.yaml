# The tier in front of several Collectors. It keeps no state, so there can be any number of these.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 32
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}
        max_request_body_size: 33554432

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_MIB:-1024}

exporters:
  # The sampler decides on a whole trace, so its spans must reach one Collector.
  load_balancing/traces:
    routing_key: traceID
    resolver: &collectors
      static:
        hostnames: ${env:COLLECTORS:-[collector-1:4317, collector-2:4317]}
    protocol:
      otlp:
        tls:
          insecure: true
  # A Collector remembers the last value of each process's counters, so a process must stay with one Collector.
  load_balancing/metrics:
    routing_key: resource
    resolver: *collectors
    # Both queues keep a process's exports in order. One that overtakes another would be counted twice.
    sending_queue:
      num_consumers: 1
    protocol:
      otlp:
        tls:
          insecure: true
        sending_queue:
          num_consumers: 1
  nop:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing/metrics]
    logs:
      receivers: [otlp]
      exporters: [nop]
  telemetry:
    metrics: # Prometheus scrapes these, so that CollectorDown covers this tier too.
      level: basic
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:METRICS_HOST:-127.0.0.1}
                port: ${env:METRICS_PORT:-8889}
