VENV := .venv
PYTHON := $(VENV)/bin/python
INSTALL := $(PYTHON) -m pip install --quiet --constraint constraints/cpu.txt
RUNTIME := $(VENV)/.runtime
DEV := $(VENV)/.dev
TRITON_OLDEST := $(VENV)/triton-3.6
TEST_NEEDS := $(DEV) $(TRITON_OLDEST)

ARGS ?= --model_id HuggingFaceTB/SmolLM2-135M-Instruct --model_name smollm2

.DEFAULT_GOAL := help
.PHONY: help serve test test-server test-kernels lint

include $(wildcard make/*.mk)

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

serve: $(RUNTIME) ## Serve a small model on port 8080; ARGS="..." replaces the flags
	exec $(PYTHON) -m ayaserver $(ARGS)

test: $(TEST_NEEDS) ## Run all tests: the server's and the kernels', side by side
	$(MAKE) --jobs=2 --no-print-directory test-server test-kernels

test-server: $(TEST_NEEDS)
	$(PYTHON) -m pytest --ignore=tests/kernels

test-kernels: $(DEV) $(TRITON_OLDEST) ## Test the kernels, with the pinned Triton and the oldest
	nice $(PYTHON) -m pytest --quiet tests/kernels
	PYTHONPATH=$(abspath $(TRITON_OLDEST)) nice $(PYTHON) -m pytest --quiet tests/kernels

lint: $(DEV) ## Check style and types
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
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
