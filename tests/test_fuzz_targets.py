"""The fuzzer runs seldom, so this keeps its targets in step with the code that they call."""

import json

import pytest

import otel_tokens
from benchmarks import fuzz, fuzz_seeds, fuzz_targets


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_a_target_passes_its_well_formed_cases(name, tmp_path):
    seeds = list(dict.fromkeys(map(json.dumps, getattr(fuzz_seeds, fuzz.TARGETS[name][0])())))
    assert seeds
    otel_tokens.instrument(save=tmp_path / "spans.jsonl")
    for seed in seeds[:: 1 + len(seeds) // 10]:
        getattr(fuzz_targets, name)(json.loads(seed), tmp_path)  # Each target has its own assertions.
