route:
  receiver: team
  group_by: [alertname, service_name]
  group_wait: 2s
  group_interval: 30s
  repeat_interval: 4h

# Alerts show at http://localhost:9093. To be told of them, fill in this webhook or add any other kind of receiver.
receivers:
  - name: team
    # webhook_configs: [{url: "https://example.com/alerts", send_resolved: true}]

inhibit_rules:
  - source_matchers: [alertname = BudgetExceeded]
    target_matchers: [alertname = BudgetNearlySpent]
    equal: [service_name, gen_ai_agent_name, otel_tokens_budget_name]
