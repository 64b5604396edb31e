# A distribution's Python is an optimised build, and runs Ansible a third faster than pyenv's.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, tomllib; print("/usr/bin/python3")' 2>/dev/null || echo python3)
JOBS ?= 3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
LAB := $(BIN)/python -m lab
# The longest first, so that none is left running alone.
WITHOUT_PODS := repair approval trust faults snapshots sanity versions lint loopback unit
WITHOUT_LAB := sanity lint unit
WITH_PODS := lifecycle links recovery rotate
LAB_SUITES := $(filter-out $(WITHOUT_LAB) snapshots lifecycle,$(WITHOUT_PODS) $(WITH_PODS))
SOME := $(if $(ONLY),-k '$(ONLY)')
export PYTHONWARNINGS := ignore:DSA is deprecated
# pip compiles nothing, so Python must keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/build/collections

.PHONY: test unit snapshots docs lint sanity demo bench matrix lifecycle $(LAB_SUITES)

# Each suite has a lab of its own. Two cores carry several without pods, or one with.
test: $(READY)
	@status=0; quick="$(WITHOUT_PODS)"; $(LAB) install || quick="$(WITHOUT_LAB)"; \
	$(MAKE) --no-print-directory --keep-going --output-sync -j$(JOBS) $$quick || status=1; \
	if $(LAB) install pods; then $(MAKE) --no-print-directory --keep-going -j1 $(WITH_PODS) || status=1; \
	else echo "NOT RUN: the tests that need what is named above."; [ -z "$$CI" ] || status=1; fi; exit $$status

$(READY): requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

unit snapshots: $(READY)
	pytest -q tests/$@ $(SOME)

$(LAB_SUITES): $(READY)
	$(LAB) run pytest -q tests/$@ $(SOME) </dev/null

lifecycle: $(READY)
	pytest -q tests/lifecycle/test_seal.py </dev/null
	$(LAB) run pytest -q tests/lifecycle/test_install_and_upgrade.py </dev/null

lint: $(READY)
	python -c "from lab import plays; plays.link_collection()"
	ruff check .
	ruff format --check --quiet .
	mypy -p ansible_collections.kubetrust.pki.plugins -p lab -p bench
	PYTHONPATH=build/collections lint-imports --no-cache
	ansible-lint roles playbooks docs/examples galaxy.yml meta </dev/null

docs: $(READY)
	PYTHONPATH=build/collections python -m lab.findings_page

# On what users get: the built package, installed outside the checkout.
sanity: $(READY)
	install -D lab/get_pip.py build/home/.ansible/test/cache/get_pip_24_2.py
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; export ANSIBLE_COLLECTIONS_PATH=$$scratch; \
	ansible-galaxy collection build --output-path "$$scratch" </dev/null; \
	ansible-galaxy collection install "$$scratch"/*.tar.gz </dev/null; \
	cp docs/examples/execution-environment.yml "$$scratch"; \
	ansible-builder create --file "$$scratch/execution-environment.yml" --context "$$scratch/context"; \
	ansible-builder introspect "$$scratch" | grep cryptography; \
	cd "$$scratch/ansible_collections/kubetrust/pki"; \
	antsibull-docs lint-collection-docs --plugin-docs --validate-collection-refs=self . </dev/null; \
	XDG_CONFIG_HOME=$${XDG_CONFIG_HOME:-$$HOME/.config} HOME=$(CURDIR)/build/home ansible-test sanity --local --python $$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])') </dev/null

demo: $(READY)
	@if $(LAB) install; then $(LAB) run python -m lab.demo; else python -m lab.demo --without-lab && [ -z "$$CI" ]; fi

bench: $(READY)
	test -d build/baseline || $(BIN)/pip install --quiet --no-deps --target build/baseline ansible==12.3.0
	$(LAB) run python -m bench $(ONLY)

matrix: $(READY)
	python -m lab.matrix $(ONLY)
