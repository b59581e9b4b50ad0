VLLM_PINNED := 0.32.0
VLLM_VERSION ?= $(VLLM_PINNED)
VLLM_CPU := $(VENV)/.vllm-$(VLLM_VERSION)
TEST_NEEDS += $(VLLM_CPU)

.PHONY: benchmark test-vllm

benchmark: $(DEV) ## Time the server against its peers; BENCHMARK="--help" lists the choices
	$(PYTHON) -m benchmarks.serving $(BENCHMARK)

test-vllm: $(VLLM_CPU) ## Run the tests that need vLLM; VLLM_VERSION=0.24.0 builds another
	$(PYTEST) -m vllm

# One version replaces another. The pins are those that suit the pinned one.
$(VLLM_CPU): | $(DEV)
	rm -f $(VENV)/.vllm-*
	$(PYTHON) tools/vllm_cpu.py $(VLLM_VERSION) \
		$(if $(filter $(VLLM_PINNED),$(VLLM_VERSION)),--constraint constraints/cpu.txt)
	touch $@
