# docker compose -f collector/compose.yaml -f collector/compose.sampling.yaml up -d
services:
  collector:
    command: [--config=/config/collector.yaml, --config=/config/sampling.yaml]
    environment:
      SAMPLE_PERCENT: ${SAMPLE_PERCENT:-5}
