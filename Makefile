PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := speed verdicts false_alarms calibration explanations gate logs \
	watch_programs watch_overhead peaks soak_throughput bisect_speed
# The other keras.* scenarios show the same leak as this one, and take far longer to fingerprint.
GATED := 'basic.*' 'func.*' keras.Conv2DLayer

.PHONY: run test test-all lint gate baseline benchmarks

run: .venv/.run
	$(BIN)/memwatch run --all --report reports/latest

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-all: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: .venv/.run
	$(BIN)/memwatch run $(GATED) --baseline reports/baseline.json

baseline: .venv/.run
	$(BIN)/memwatch run $(GATED) --save-baseline reports/baseline.json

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
