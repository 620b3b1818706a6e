PYTHON ?= python3
WORKERS ?= 5
BIN := .venv/bin
# tests/conftest.py forms the groups, and puts the longest first.
PARALLEL = $(BIN)/pytest -q --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder

QUICK := not (apiserver or frameworks or cluster or slow or long)
OLDEST_KUBERNETES := 1.30
NEWEST_PYTHON := 3.15

# The tests start hundreds of Python processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-hang test test-long test-oldest-kubernetes test-newest-python quick bench lint format generate

## Train a small model on three processes, here.
demo: .venv/.demo
	@python=$$(sh scripts/find_pytorch.sh $(PYTHON)) && set -x && \
	$(BIN)/drawbar run --python "$$python" examples/pytorch/job.yaml

## One of three ranks deadlocks. Drawbar names it, and restarts all three from the last checkpoint.
demo-hang: .venv/.demo
	@python=$$(sh scripts/find_pytorch.sh $(PYTHON)) && set -x && \
	$(BIN)/drawbar run --python "$$python" examples/pytorch/hang.yaml

## Everything that CI runs.
test: lint
	$(PARALLEL) -m "not long"

## The soak, an upgrade, repeats of what `make test` covers once, and other versions.
test-long: WORKERS = 3 # with more, the frameworks starve one another
test-long: .venv/.dev
	$(PARALLEL) -m long
	$(MAKE) test-oldest-kubernetes test-newest-python

test-oldest-kubernetes: .venv/.dev
	DRAWBAR_TEST_KUBERNETES=$(OLDEST_KUBERNETES) $(PARALLEL) -m "apiserver and not (cluster or long)"

test-newest-python: .venv/.dev
	bin=$$($(BIN)/python -m tests.support.other_python $(NEWEST_PYTHON)) && \
	$(subst $(BIN),$$bin,$(PARALLEL)) -m "$(QUICK)"

## The inner loop: no API server, cluster or framework.
quick: lint
	$(PARALLEL) -m "$(QUICK)"

## Race Kubernetes' Job controller on a real API server. Try ARGS=--help.
bench: .venv/.dev
	$(BIN)/python -m benchmarks.controllers $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

## Refresh deploy/ and the troubleshooting page from the code.
generate: .venv/.dev
	$(BIN)/python scripts/generate_deploy.py
	$(BIN)/python scripts/generate_troubleshooting.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Drawbar needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@
