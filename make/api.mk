CLIENTS := $(VENV)/clients

.PHONY: test-clients soak

test-clients: $(DEV) $(CLIENTS)/.done $(CLIENTS)/vercel/.done ## Run agent libraries, lm-evaluation-harness and guidellm against the server
	CLIENTS=$(abspath $(CLIENTS)) $(PYTHON) -m pytest --capture=no tests/clients/check_clients.py

soak: $(DEV) ## Send 10,000 mixed requests to a tiny model; SOAK="--help" lists the choices
	$(PYTHON) -m tests.soak $(SOAK)

$(CLIENTS)/.done: tests/clients/pins.txt | $(RUNTIME)
	python3 -m venv $(CLIENTS)
	$(CLIENTS)/bin/python -m pip install --quiet --constraint $< \
	  accelerate anthropic guidellm instructor langchain-openai litellm 'lm-eval[api]' \
	  openai-agents 'pydantic-ai-slim[openai]' torch transformers
	touch $@

$(CLIENTS)/vercel/.done: $(wildcard tests/clients/vercel/*.json) | $(CLIENTS)/.done
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund
	touch $@
