# docker compose -f collector/compose.yaml up -d
# Nothing here asks for a password, so every port is published on loopback only.
name: otel-tokens

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/config/collector.yaml]
    environment:
      OTLP_GRPC: 0.0.0.0:4317
      OTLP_HTTP: 0.0.0.0:4318
      METRICS: 0.0.0.0:8889
      JAEGER: jaeger:4317
    volumes: [".:/config:ro"]
    ports:
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP
    depends_on: [jaeger]
    restart: unless-stopped

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/config/jaeger.yaml]
    environment:
      OTLP_GRPC: 0.0.0.0:4317
      OTLP_HTTP: 0.0.0.0:4318
      QUERY_HTTP: 0.0.0.0:16686
    volumes: [".:/config:ro"]
    ports: [127.0.0.1:16686:16686]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.42.0
    command:
      - --config.file=/config/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
    volumes: [".:/config:ro", "prometheus:/prometheus"]
    ports: [127.0.0.1:9090:9090]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.25.0
    command:
      - --config.file=/config/alertmanager.yaml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    volumes: [".:/config:ro", "alertmanager:/alertmanager"]
    ports: [127.0.0.1:9093:9093]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_PATHS_PROVISIONING: /config/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /config/grafana/dashboards/otel-tokens.json
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # It calls nothing outside.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes: [".:/config:ro"]
    ports: [127.0.0.1:3000:3000]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
  alertmanager:
