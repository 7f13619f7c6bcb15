# Add to collector.yaml with a second --config. Jaeger then gets the traces that have a budget span, and a share of
# the others. Totals and alerts have pipelines of their own, which still see everything.
processors:
  tail_sampling:
    # An agent runs for minutes and trips its budget last. So hold a trace for long, and let it go on the moment
    # that a policy wants it.
    sampling_strategy: span-ingest
    decision_wait: ${env:SAMPLE_WAIT:-30m}
    num_traces: ${env:SAMPLE_TRACES:-20000}
    decision_cache:
      sampled_cache_size: 200000
    policies:
      - name: budget
        type: ottl_condition
        ottl_condition:
          span: ['span.name == "budget.exceeded" or span.name == "budget.warning"']
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLE_PERCENT:-5}
  filter/no_budget_spans:
    trace_conditions:
      - span.name == "budget.exceeded" or span.name == "budget.warning"

service:
  pipelines:
    # Budget spans go round the sampler, so that even a trace that outlasts the wait keeps them.
    traces:
      processors: [memory_limiter, tail_sampling, filter/no_budget_spans]
    traces/budgets:
      exporters: [signal_to_metrics, otlp_grpc/jaeger]
