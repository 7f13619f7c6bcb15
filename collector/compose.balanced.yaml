# docker compose -f collector/compose.yaml -f collector/compose.balanced.yaml up -d
# The service that apps send to becomes a balancer, in front of two Collectors that sample.
services:
  collector:
    command: [--config=/config/balancer.yaml]
    environment:
      METRICS_HOST: 0.0.0.0
    depends_on: [collector-1, collector-2]

  collector-1: &behind
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/config/collector.yaml, --config=/config/sampling.yaml]
    environment:
      OTLP_GRPC: 0.0.0.0:4317
      METRICS: 0.0.0.0:8889
      JAEGER: jaeger:4317
      SAMPLE_PERCENT: ${SAMPLE_PERCENT:-5}
    volumes: [".:/config:ro"]
    depends_on: [jaeger]
    restart: unless-stopped

  collector-2: *behind

  prometheus:
    command:
      - --config.file=/config/prometheus.balanced.yaml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
