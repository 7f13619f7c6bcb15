# As prometheus.yaml, with the balancer and every Collector behind it as targets.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: collector
    honor_labels: true
    static_configs:
      - targets: [collector:8889, collector-1:8889, collector-2:8889]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]
