PYTHON ?= python3
VENV := .venv/bin/python

.PHONY: setup example test lint test-stack test-compat test-compat-all bench bench-peers

setup example test lint:
	$(PYTHON) dev.py $@

# The real Collector, Jaeger, Prometheus and Alertmanager. The first run builds two of them with Go.
test-stack: setup
	tests/stack/setup.sh
	$(VENV) -m pytest --quiet --numprocesses 4 tests/stack

# Oldest and newest libraries, other frameworks and instrumentation, and installs, each in an environment of its own.
test-compat: setup
	$(VENV) tests/compat/run.py

# The same, with the tests and environments that are too slow for every change.
test-compat-all: setup
	$(VENV) tests/compat/run.py --all

bench: setup
	$(VENV) -m benchmarks.overhead
	$(VENV) -m benchmarks.other_requests
	$(VENV) -m benchmarks.scale
	$(VENV) -m benchmarks.pauses

# Against the official OpenTelemetry GenAI packages, in an environment of its own.
bench-peers: setup
	.venv/bin/uv venv --quiet --allow-existing --python $(VENV) .cache/peers
	.venv/bin/uv pip install --quiet --python .cache/peers --editable . --requirement benchmarks/peers.txt
	.cache/peers/bin/python -m benchmarks.peers
