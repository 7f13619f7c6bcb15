# The OpenTelemetry Collector, contrib distribution. Traces go to Jaeger; metrics wait for Prometheus.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 32 # With content capture on, one batch outgrows the default of 4.
      http:
        endpoint: ${env:OTLP_HTTP:-127.0.0.1:4318}
        max_request_body_size: 33554432

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_MIB:-2048}
  batch:

  # A filter drops whatever matches.
  filter/only_budget_spans:
    trace_conditions:
      - span.name != "budget.exceeded" and span.name != "budget.warning"
  filter/only_runs_with_waste: # A top-level run's figure covers its sub-agents.
    trace_conditions:
      - span.attributes["otel_tokens.run.waste_usd"] == nil or span.attributes["otel_tokens.run.parent_id"] != nil
      - span.attributes["otel_tokens.run.waste_usd"] <= 0
  filter/only_trips:
    metric_conditions:
      - metric.name != "otel_tokens.budget.trips"
  filter/only_totals:
    metric_conditions:
      - scope.name != "otel_tokens" and metric.name != "otel_tokens.sure_savings"
      - metric.type == METRIC_DATA_TYPE_GAUGE
  filter/no_totals:
    metric_conditions:
      - scope.name == "otel_tokens" and metric.type != METRIC_DATA_TYPE_GAUGE

  # Each process counts from zero, and a script reports only once, which increase() and rate() cannot see.
  # So take what each process has added since its last report, and add that to one total per service.
  cumulative_to_delta:
    max_staleness: 25h # A process that is silent for longer is counted again from its start.
  transform/one_series_per_service:
    metric_statements:
      - keep_keys(resource.attributes, ["service.name", "service.namespace", "deployment.environment.name"])
      # delta_to_cumulative drops points that are out of order, as those of several processes are.
      - set(datapoint.start_time, Now())
      - set(datapoint.time, Now())
  delta_to_cumulative:
    max_stale: 1h # Keep this under the 2h that rules.yaml looks back.
    max_streams: 100000
  # A total that starts again, as after a restart, becomes a new series. So every series rises from zero and
  # never resets, which is what lets rules.yaml count its first value.
  transform/mark_start:
    metric_statements:
      - set(datapoint.attributes["since"], UnixMilli(datapoint.start_time)) where metric.type == METRIC_DATA_TYPE_SUM

connectors:
  # The time of the latest trip, not a count: a count of 1 looks the same before and after a restart.
  signal_to_metrics:
    spans:
      - &last_exceeded
        name: otel_tokens.budget.last_exceeded
        description: When the Collector last heard that the budget was exceeded.
        unit: s
        conditions: ['span.name == "budget.exceeded"']
        gauge:
          value: UnixSeconds(Now())
        include_resource_attributes:
          - key: service.name
          - key: service.namespace
          - key: deployment.environment.name
        attributes:
          - key: otel_tokens.budget.name
            optional: true
          - key: otel_tokens.budget.unit
          - key: gen_ai.agent.name
            optional: true
      - &last_warning
        <<: *last_exceeded
        name: otel_tokens.budget.last_warning
        description: When the Collector last heard that the budget was nearly spent.
        conditions: ['span.name == "budget.warning"']
    # An app that samples its own traces may drop the span, but it still counts the trip.
    datapoints:
      - <<: *last_exceeded
        conditions: ['datapoint.attributes["otel_tokens.budget.event"] == "exceeded" and datapoint.value_int > 0']
      - <<: *last_warning
        conditions: ['datapoint.attributes["otel_tokens.budget.event"] == "warning" and datapoint.value_int > 0']
  signal_to_metrics/savings:
    spans:
      - name: otel_tokens.sure_savings
        description: What the runs could have saved without the model seeing less.
        unit: "{USD}"
        sum:
          value: Double(span.attributes["otel_tokens.run.waste_usd"])
          monotonic: true
        include_resource_attributes:
          - key: service.name
          - key: service.namespace
          - key: deployment.environment.name
        attributes:
          - key: gen_ai.agent.name
            optional: true

exporters:
  otlp_grpc/jaeger:
    endpoint: ${env:JAEGER:-jaeger:4317}
    tls:
      insecure: true
    sending_queue:
      batch:
        sizer: bytes
        min_size: 0
        max_size: 4000000 # Jaeger refuses a message over 4 MiB.
  prometheus:
    endpoint: ${env:METRICS:-127.0.0.1:8889}
    without_scope_info: true
    resource_constant_labels:
      included: [service.name, deployment.environment.name]
  nop:

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/jaeger]
    traces/budgets:
      receivers: [otlp]
      processors: [memory_limiter, filter/only_budget_spans]
      exporters: [signal_to_metrics]
    traces/savings:
      receivers: [otlp]
      processors: [memory_limiter, filter/only_runs_with_waste]
      exporters: [signal_to_metrics/savings]
    metrics/trips:
      receivers: [otlp]
      processors: [memory_limiter, filter/only_trips, cumulative_to_delta]
      exporters: [signal_to_metrics]
    metrics/totals:
      receivers: [otlp, signal_to_metrics/savings]
      processors:
        - memory_limiter
        - filter/only_totals
        - batch # Hands on one batch at a time, which keeps the new timestamps in order.
        - cumulative_to_delta
        - transform/one_series_per_service
        - delta_to_cumulative
        - transform/mark_start
      exporters: [prometheus]
    metrics:
      receivers: [otlp, signal_to_metrics]
      processors: [memory_limiter, filter/no_totals]
      exporters: [prometheus]
    logs: # Nothing here stores logs, but an app prints errors when they are refused.
      receivers: [otlp]
      exporters: [nop]
  telemetry:
    metrics:
      level: none
