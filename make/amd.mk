.PHONY: test-amd

test-amd: $(DEV) $(TRITON_OLDEST) ## Execute every config's AMD builds: both cards, types and Tritons
	AMD_EVERY_BUILD=1 $(PYTEST) tests/amd
