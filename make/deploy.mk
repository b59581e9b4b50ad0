CLUSTER_TOOLS := $(VENV)/cluster-tools
HELM3 := $(VENV)/helm3
TEST_NEEDS += $(CLUSTER_TOOLS)/.done $(HELM3)/.done

.PHONY: test-deploy test-image test-bases image-pins

test-deploy: $(DEV) $(CLUSTER_TOOLS)/.done $(HELM3)/.done ## Test the chart and the image's recipes
	$(PYTEST) tests/deploy

test-image: $(DEV) ## Build the Dockerfile on plain Debian and query it (needs root, buildah, debootstrap)
	PYTHON=$(PYTHON) image/try_on_debian.sh

test-bases: $(DEV) ## Install the image's packages on the metadata of each of vLLM's ROCm bases
	$(INSTALL) uv==0.14.0
	$(PYTHON) -m image.try_on_bases

image-pins: $(DEV) ## Rewrite constraints/image.txt from the versions in .venv
	$(PYTHON) image/pins.py > constraints/image.txt

define from-conda-forge
	rm -rf $(@D)
	$(PYTHON) tools/conda_forge.py $(abspath $(@D)) $(1)
	touch $@
endef

$(CLUSTER_TOOLS)/.done: | $(DEV)
	$(call from-conda-forge,kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16 prometheus=2.34.0)

# One after the other, as they share a cache.
$(HELM3)/.done: | $(CLUSTER_TOOLS)/.done
	$(call from-conda-forge,kubernetes-helm=3.19.0)
