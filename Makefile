PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := speed verdicts false_alarms calibration explanations gate logs \
	watch_programs watch_overhead process_overhead peak_overhead peaks soak_throughput torch_speed bisect_speed
# The other keras.* scenarios show the same leak as this one, and take far longer to fingerprint.
GATED := 'basic.*' 'func.*' keras.Conv2DLayer

# The other environments that tests/environments measures in.
OTHERS := .venv/environments
TESTED := $(addprefix $(OTHERS)/,tensorflow-2.15 tensorflow-2.16 torch-jax)

.PHONY: run test test-all test-environments test-versions environments lint gate baseline benchmarks

run: .venv/.run
	$(BIN)/memwatch run --all --report reports/latest

# Many tests wait for a job that sleeps, so three of them keep two cores busy.
test: .venv/.dev
	$(BIN)/pytest -q -n 3 --dist loadfile -m "not slow"

test-all: .venv/.dev environments
	$(BIN)/pytest -q -n 3 --dist loadfile

test-environments: .venv/.dev environments
	$(BIN)/pytest -q -n 3 --dist loadfile -m slow tests/environments

# The oldest pair is among the tests. On the newest pair, the whole built-in suite must pass.
test-versions: test-environments $(OTHERS)/newest/.made
	$(BIN)/memwatch run --all --python $(OTHERS)/newest

environments: $(TESTED:%=%/.made)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: .venv/.run
	$(BIN)/memwatch run $(GATED) --baseline reports/baseline.json

baseline: .venv/.run
	$(BIN)/memwatch run $(GATED) --save-baseline reports/baseline.json

benchmarks: .venv/.benchmarks environments
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

$(OTHERS)/tensorflow-2.15/.made: PAIR := 3.11 tensorflow-cpu==2.15.1
$(OTHERS)/tensorflow-2.16/.made: PAIR := 3.12 tensorflow-cpu==2.16.2
$(OTHERS)/newest/.made: PAIR := 3.13 tensorflow==2.22.0
$(OTHERS)/torch-jax/.made: PAIR := 3.11 jax keras

# tf_keras asks for `tensorflow`, which would be laid over tensorflow-cpu.
$(OTHERS)/tensorflow-2.16/.made: THEN := --no-deps tf_keras==2.16.0
# With pip, whose settings can point to a CPU build. The old pytest is for the plugin's test.
$(OTHERS)/torch-jax/.made: THEN := torch==2.13.0 pytest==7.2.2 pluggy==1.0.0

$(OTHERS)/%/.made: | .venv/.dev
	$(BIN)/uv venv -q --clear --no-project --python $(firstword $(PAIR)) $(@D)
	$(BIN)/uv pip install -q --python $(@D) $(wordlist 2,9,$(PAIR))
	$(if $(THEN),$(BIN)/pip --python $(@D) install -q --no-compile $(THEN))
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(PIP_FLAGS) -e .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(PIP_FLAGS) -e '.[$*]'
	touch $@ .venv/.run
