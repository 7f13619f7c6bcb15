apiVersion: 1
providers:
  - name: otel-tokens
    type: file
    options:
      path: /config/grafana/dashboards
