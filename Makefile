PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find core streamer -name '*.py')

.PHONY: setup demo test test-long test-lowest lint broker chaos bench compare dashboards

setup: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m tools.install
	touch $@

build/lowest/installed: .venv/installed
	$(PYTHON) -m tools.install --lowest
	touch $@

.venv/compiled: .venv/installed $(SOURCES)
	$(BIN)/python -m dialwatch.warmup
	touch $@

# One half of the kernels.
.venv/compiled-%: .venv/installed $(SOURCES)
	$(BIN)/python -m dialwatch.warmup $*
	touch $@

demo: setup
	$(BIN)/dialwatch demo $(ARGS)

# There are more processes than cores, since a test on Kafka spends much of its time waiting.
test: .venv/compiled
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-long: .venv/compiled
	$(BIN)/pytest -m long $(ARGS)

test-lowest: .venv/compiled build/lowest/installed
	build/lowest/bin/pytest -q -p no:cacheprovider $$(sed '/^#/d' tests/lowest.txt) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

broker: setup
	$(BIN)/python -m tools.broker $(ARGS)

chaos bench compare: .venv/compiled
	$(BIN)/python -m tools.$@ $(ARGS)

dashboards: setup
	$(BIN)/python -m tools.dashboards
