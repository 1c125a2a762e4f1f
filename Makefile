PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := speed verdicts false_alarms calibration explanations gate logs

.PHONY: run test lint gate baseline benchmarks

run: .venv/.run
	$(BIN)/memwatch run --all --report reports/latest

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: .venv/.run
	$(BIN)/memwatch run --all --baseline reports/baseline.json

baseline: .venv/.run
	$(BIN)/memwatch run --all --save-baseline reports/baseline.json

benchmarks: .venv/.benchmarks
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(PIP_FLAGS) -e .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(PIP_FLAGS) -e '.[$*]'
	touch $@ .venv/.run
