# For `promtool test rules`. Time starts at zero, and a series has one value a minute; _ is none.
rule_files: [../../collector/rules.yaml]
evaluation_interval: 1m

tests:
  - name: the first trip ever fires and resolves, and so does the next
    interval: 1m
    input_series:
      - series: otel_tokens_budget_last_exceeded_seconds{service_name="my shop", gen_ai_agent_name="fixer", otel_tokens_budget_name="task", otel_tokens_budget_unit="usd"}
        values: _x10 600x4 stale _x4 1200 stale
    alert_rule_test:
      - {alertname: BudgetExceeded, eval_time: 9m, exp_alerts: []}
      - alertname: BudgetExceeded
        eval_time: 10m
        exp_alerts: &exceeded
          - exp_labels: {severity: critical, service_name: my shop, gen_ai_agent_name: fixer, otel_tokens_budget_name: task, otel_tokens_budget_unit: usd}
            exp_annotations:
              summary: "my shop, agent fixer: budget task is out of usd"
              traces: http://localhost:16686/search?service=my+shop&operation=budget.exceeded
      - {alertname: BudgetNearlySpent, eval_time: 10m, exp_alerts: []}
      - {alertname: BudgetExceeded, eval_time: 15m, exp_alerts: []}
      # The Collector restarted just after the second trip, and forgot it.
      - {alertname: BudgetExceeded, eval_time: 23m, exp_alerts: *exceeded}
      - {alertname: BudgetExceeded, eval_time: 25m, exp_alerts: []}

  - name: a warning outside any agent, heard by two Collectors, is one alert
    interval: 1m
    input_series:
      - series: otel_tokens_budget_last_warning_seconds{instance="a", service_name="shop", otel_tokens_budget_name="day", otel_tokens_budget_unit="tokens"}
        values: _ 60x20
      - series: otel_tokens_budget_last_warning_seconds{instance="b", service_name="shop", otel_tokens_budget_name="day", otel_tokens_budget_unit="tokens"}
        values: _ _ 120x20
    alert_rule_test:
      - {alertname: BudgetNearlySpent, eval_time: 0m, exp_alerts: []}
      - alertname: BudgetNearlySpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, otel_tokens_budget_name: day, otel_tokens_budget_unit: tokens}
            exp_annotations:
              summary: "shop, agent (none): budget day is nearly out of tokens"
              traces: http://localhost:16686/search?service=shop&operation=budget.warning
      - {alertname: BudgetExceeded, eval_time: 2m, exp_alerts: []}
      - {alertname: BudgetNearlySpent, eval_time: 7m, exp_alerts: []}

  - name: the fullest context of any process counts
    interval: 1m
    input_series:
      - series: otel_tokens_context_utilization_ratio{instance="a", service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m"}
        values: 0.5 0.89 0.95 0.95 0.2x5
      - series: otel_tokens_context_utilization_ratio{instance="b", service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m"}
        values: 0.1x9
    alert_rule_test:
      - {alertname: ContextWindowNearlyFull, eval_time: 1m, exp_alerts: []}
      - alertname: ContextWindowNearlyFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: fixer, gen_ai_request_model: m}
            exp_annotations: {summary: "shop, agent fixer: the context window of m is 95% full"}
      - {alertname: ContextWindowNearlyFull, eval_time: 6m, exp_alerts: []}

  - name: spend adds up first values, across a restart of the Collector
    interval: 1m
    input_series:
      - series: otel_tokens_cost_total{since="1", service_name="shop", gen_ai_agent_name="fixer"}
        values: _ 6x4 stale
      - series: otel_tokens_cost_total{since="2", service_name="shop", gen_ai_agent_name="fixer"}
        values: _x20 6x4 stale
    alert_rule_test:
      - {alertname: SpendRateHigh, eval_time: 19m, exp_alerts: []}
      - alertname: SpendRateHigh
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: fixer}
            exp_annotations: {summary: "shop, agent fixer: spent $12.00 in the last hour"}
      - {alertname: SpendRateHigh, eval_time: 63m, exp_alerts: []}

  - name: old spend is not counted again after a gap of three hours
    interval: 1m
    input_series:
      - series: otel_tokens_cost_total{since="1", service_name="shop"}
        values: 500x10 stale _x180 502x10
    alert_rule_test:
      - {alertname: SpendRateHigh, eval_time: 195m, exp_alerts: []}
    promql_expr_test:
      - expr: sum(otel_tokens:cost_usd:1h)
        eval_time: 195m
        exp_samples: [{labels: "{}", value: 2}]

  - name: a cache that stops working fires; one that never worked, or has little traffic, does not
    interval: 1m
    input_series:
      - series: otel_tokens_tokens_total{service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m", otel_tokens_token_type="input"}
        values: 0+10000x130
      - series: otel_tokens_tokens_total{service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m", otel_tokens_token_type="cache_read"}
        values: 0+8000x60 481000+1000x29 518000+8000x39
      - series: otel_tokens_tokens_total{service_name="never", otel_tokens_token_type="input"}
        values: 0+10000x130
      - series: otel_tokens_tokens_total{service_name="never", otel_tokens_token_type="cache_read"}
        values: 0x130
      - series: otel_tokens_tokens_total{service_name="quiet", otel_tokens_token_type="input"}
        values: 0+100x130
      - series: otel_tokens_tokens_total{service_name="quiet", otel_tokens_token_type="cache_read"}
        values: 0+80x60 4800x69
    alert_rule_test:
      - {alertname: CacheHitRateCollapsed, eval_time: 60m, exp_alerts: []}
      - alertname: CacheHitRateCollapsed
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: fixer, gen_ai_request_model: m}
            exp_annotations:
              summary: "shop, agent fixer: only 10% of the input to m is read from the cache"
              description: Look for a cache_break finding on a recent agent span.
      - {alertname: CacheHitRateCollapsed, eval_time: 110m, exp_alerts: []}

  - name: unreported usage fires; a few calls, or a small share, do not
    interval: 1m
    input_series:
      - series: otel_tokens_calls_total{service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m", otel_tokens_usage_source="estimated"}
        values: 4 4 6x30
      - series: otel_tokens_calls_total{service_name="shop", gen_ai_agent_name="fixer", gen_ai_request_model="m", otel_tokens_usage_source="reported"}
        values: 2x32
      - series: otel_tokens_calls_total{service_name="busy", otel_tokens_usage_source="estimated"}
        values: 10+10x32
      - series: otel_tokens_calls_total{service_name="busy", otel_tokens_usage_source="reported"}
        values: 90+90x32
    alert_rule_test:
      - {alertname: UsageUnreported, eval_time: 1m, exp_alerts: []}
      - alertname: UsageUnreported
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, service_name: shop, gen_ai_agent_name: fixer, gen_ai_request_model: m}
            exp_annotations:
              summary: "shop, agent fixer: 75% of the calls to m report no final usage"
              description: Totals and budgets rest on estimates. Look for streams that end early, or a host that sends no usage.
      - {alertname: UsageUnreported, eval_time: 18m, exp_alerts: []}

  - name: a Collector that stays down fires; a restart does not
    interval: 1m
    input_series:
      - series: up{job="collector", instance="collector:8889"}
        values: 1 0 1 0 0 0 0 1
    alert_rule_test:
      - {alertname: CollectorDown, eval_time: 1m, exp_alerts: []}
      - alertname: CollectorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: collector, instance: "collector:8889"}
            exp_annotations: {summary: "The Collector at collector:8889 is down. Budgets still hold, but no other alert can fire."}
      - {alertname: CollectorDown, eval_time: 7m, exp_alerts: []}
