# Each target sets up what it needs in .venv, with nothing but Python 3.11 or later on the machine.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group test --group lint
	touch $@

test: .venv/ready
	$(BIN)/python -m pytest --numprocesses auto

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
