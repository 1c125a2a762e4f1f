PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install -q $(PIP_FLAGS)
# The tests start hundreds of processes, each of which would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE
BENCHMARKS := speed scaling verdicts false_alarms calibration generated explanations gate logs \
	watch_programs watch_overhead process_overhead peak_overhead peaks soak_throughput torch_speed bisect_speed \
	scrape_overhead long_watch clusters training fixes
# The other keras.* scenarios show the same leak as this one, and take far longer to fingerprint.
GATED := 'basic.*' 'func.*' keras.Conv2DLayer

# The other environments that tests/environments measures in.
OTHERS := .venv/environments
TESTED := $(addprefix $(OTHERS)/,tensorflow-2.15 tensorflow-2.16 torch-jax)

.PHONY: run test test-all test-environments test-versions environments lint gate baseline benchmarks

run: .venv/.run
	$(BIN)/memwatch run --all --report reports/latest

# Many tests wait for a job that sleeps, so three of them keep two cores busy.
# tests/conftest.py puts the longest files first.
PYTEST := $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

test: .venv/.dev
	$(PYTEST) -m "not slow"

test-all: .venv/.dev environments
	$(PYTEST) --durations 25

test-environments: .venv/.dev environments
	$(PYTEST) -m slow tests/environments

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
$(OTHERS)/torch-jax/.made: PAIR := 3.11 jax keras ray distributed celery

# tf_keras asks for `tensorflow`, which would be laid over tensorflow-cpu.
$(OTHERS)/tensorflow-2.16/.made: THEN := --no-deps tf_keras==2.16.0
# With pip's settings, which can point to a CPU build. The old pytest is for the plugin's test.
$(OTHERS)/torch-jax/.made: THEN := torch==2.13.0 torchmetrics pandas pytest==7.2.2 pluggy==1.0.0 \
	transformers accelerate lightning optax

# uv is several times quicker, and can be given this one setting of pip's.
WITH_PIP = $(BIN)/pip --python $(@D) install -q --no-compile
WITH_UV = $(BIN)/uv pip install -q --python $(@D) $(PIP_FIND_LINKS:%=--find-links %)

$(OTHERS)/%/.made: | .venv/.dev
	$(BIN)/uv venv -q --clear --no-project --python $(firstword $(PAIR)) $(@D)
	$(BIN)/uv pip install -q --python $(@D) $(wordlist 2,9,$(PAIR))
	$(if $(THEN),$(if $(PIP_FIND_LINKS),$(WITH_UV),$(WITH_PIP)) $(THEN))
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

# Only pytest's own process gets SciPy. Keras imports it if it can, which takes a second each time.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	$(INSTALL) --upgrade --no-deps --target .venv/references scipy
	touch $@ .venv/.run

.venv/.benchmarks: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[benchmarks]'
	touch $@ .venv/.run
