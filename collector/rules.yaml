groups:
  # increase() misses a series' first value, which for a script is all that it spent. The Collector's series start
  # from zero and never reset, so a window's total is the last value, less the last value before the window if any.
  - name: otel-tokens-totals
    interval: 15s
    rules:
      - record: otel_tokens:cost_usd:1h
        expr: |
          sum without (instance, since) (
            last_over_time(otel_tokens_cost_total[1h]) - last_over_time(otel_tokens_cost_total[1d] offset 1h)
            or last_over_time(otel_tokens_cost_total[1h])
          )
      - record: otel_tokens:tokens:15m
        expr: |
          sum without (instance, since) (
            last_over_time(otel_tokens_tokens_total[15m]) - last_over_time(otel_tokens_tokens_total[2h] offset 15m)
            or last_over_time(otel_tokens_tokens_total[15m])
          )
      - record: otel_tokens:calls:15m
        expr: |
          sum without (instance, since) (
            last_over_time(otel_tokens_calls_total[15m]) - last_over_time(otel_tokens_calls_total[2h] offset 15m)
            or last_over_time(otel_tokens_calls_total[15m])
          )

      - alert: SpendRateHigh
        expr: sum by (service_name, gen_ai_agent_name) (otel_tokens:cost_usd:1h) > 10 # Dollars an hour.
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            spent ${{ printf "%.2f" $value }} in the last hour

      # Under half of its usual rate, where the cache usually helps and there is enough traffic to tell.
      - alert: CacheHitRateCollapsed
        expr: |
          sum by (service_name, gen_ai_agent_name, gen_ai_request_model)
            (otel_tokens:tokens:15m{otel_tokens_token_type="cache_read"})
          / (
            sum by (service_name, gen_ai_agent_name, gen_ai_request_model)
              (otel_tokens:tokens:15m{otel_tokens_token_type="input"}) >= 100000
          )
          < 0.5 * (
            sum by (service_name, gen_ai_agent_name, gen_ai_request_model)
              (sum_over_time(otel_tokens:tokens:15m{otel_tokens_token_type="cache_read"}[6h] offset 15m))
            / sum by (service_name, gen_ai_agent_name, gen_ai_request_model)
              (sum_over_time(otel_tokens:tokens:15m{otel_tokens_token_type="input"}[6h] offset 15m))
            >= 0.3
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            only {{ humanizePercentage $value }} of the input to {{ $labels.gen_ai_request_model }} is read from the cache
          description: Look for a cache_break finding on a recent agent span.

      - alert: UsageUnreported
        expr: |
          (
            sum by (service_name, gen_ai_agent_name, gen_ai_request_model)
              (otel_tokens:calls:15m{otel_tokens_usage_source="estimated"}) >= 5
          )
          / sum by (service_name, gen_ai_agent_name, gen_ai_request_model) (otel_tokens:calls:15m)
          > 0.2
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            {{ humanizePercentage $value }} of the calls to {{ $labels.gen_ai_request_model }} report no final usage
          description: Totals and budgets rest on estimates. Look for streams that end early, or a host that sends no usage.

  - name: otel-tokens-limits
    rules:
      - alert: BudgetExceeded
        expr: |
          time() - max by (service_name, gen_ai_agent_name, otel_tokens_budget_name, otel_tokens_budget_unit)
            (max_over_time(otel_tokens_budget_last_exceeded_seconds[5m])) < 300
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            budget {{ $labels.otel_tokens_budget_name }} is out of {{ $labels.otel_tokens_budget_unit }}
          traces: "http://localhost:16686/search?service={{ urlquery $labels.service_name }}&operation=budget.exceeded"

      - alert: BudgetNearlySpent
        expr: |
          time() - max by (service_name, gen_ai_agent_name, otel_tokens_budget_name, otel_tokens_budget_unit)
            (max_over_time(otel_tokens_budget_last_warning_seconds[5m])) < 300
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            budget {{ $labels.otel_tokens_budget_name }} is nearly out of {{ $labels.otel_tokens_budget_unit }}
          traces: "http://localhost:16686/search?service={{ urlquery $labels.service_name }}&operation=budget.warning"

      - alert: ContextWindowNearlyFull
        expr: |
          max by (service_name, gen_ai_agent_name, gen_ai_request_model)
            (max_over_time(otel_tokens_context_utilization_ratio[1m])) > 0.9
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.service_name }}, agent {{ or $labels.gen_ai_agent_name "(none)" }}:
            the context window of {{ $labels.gen_ai_request_model }} is {{ humanizePercentage $value }} full

      - alert: CollectorDown
        expr: up{job="collector"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The Collector at {{ $labels.instance }} is down. Budgets still hold, but no other alert can fire.
