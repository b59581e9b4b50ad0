VENV := .venv
PYTHON := $(VENV)/bin/python
INSTALL := $(PYTHON) -m pip install --quiet --constraint constraints/cpu.txt
RUNTIME := $(VENV)/.runtime
DEV := $(VENV)/.dev
TRITON_OLDEST := $(VENV)/triton-3.6
TEST_NEEDS := $(DEV) $(TRITON_OLDEST)
KERNEL_TESTS := tests/kernels
ON_OLDEST_TRITON := PYTHONPATH=$(abspath $(TRITON_OLDEST))

# One worker a core; tests/support/schedule.py groups and orders the tests for them.
PYTEST := $(PYTHON) -m pytest --numprocesses=logical --maxprocesses=4 --dist=loadgroup --no-loadscope-reorder

# The tests start hundreds of processes, and each would compile our sources again.
unexport PYTHONDONTWRITEBYTECODE
# Compiling every installed module takes half of the set-up, and most are never imported.
export PIP_COMPILE := false

ARGS ?= --model_id HuggingFaceTB/SmolLM2-135M-Instruct --model_name smollm2

.DEFAULT_GOAL := help
.PHONY: help serve test test-quick test-kernels test-needs lint

include $(wildcard make/*.mk)

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

serve: $(RUNTIME) ## Serve a small model on port 8080; ARGS="..." replaces the flags
	exec $(PYTHON) -m ayaserver $(ARGS)

test: ## Set up and run all tests
	$(MAKE) --jobs=2 --no-print-directory test-needs
	$(ON_OLDEST_TRITON) $(PYTEST) $(KERNEL_TESTS)/test_targets.py
	$(PYTEST) --durations=25

test-quick: $(DEV) ## Run the tests that are not marked slow
	$(PYTEST) --durations=5 -m 'not slow'

test-kernels: $(DEV) $(TRITON_OLDEST) ## Test the kernels, with the pinned Triton and the oldest
	$(PYTEST) $(KERNEL_TESTS)
	$(ON_OLDEST_TRITON) $(PYTEST) $(KERNEL_TESTS)

test-needs: $(TEST_NEEDS)

lint: $(DEV) ## Check style, the direction of imports, and types
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mypy

$(RUNTIME): pyproject.toml constraints/cpu.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet pip==26.3.1
	$(INSTALL) --editable .
	touch $@

$(DEV): $(RUNTIME)
	$(INSTALL) --group dev
	touch $@

$(TRITON_OLDEST): | $(RUNTIME)
	$(PYTHON) -m pip install --quiet --no-deps --target $@ triton==3.6.0
