# A distribution's Python is an optimised build, and runs Ansible a third faster than pyenv's.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, tomllib; print("/usr/bin/python3")' 2>/dev/null || echo python3)
JOBS ?= 3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
IMPORTER := $(CURDIR)/build/importer
ACTIONLINT := 1.7.12
LAB := $(BIN)/python -m lab
WITHOUT_LAB := sanity simulated lint unit
# The longest first, so that none is left running alone.
WITHOUT_PODS := approval trust faults versions loopback
WITH_PODS := seal kubeadm
LONG_WITH_PODS := lifecycle links recovery security issuers encryption meddled restored control_plane moving backup all_lost
SOME = $(if $(ONLY),-k '$(ONLY)') $(if $(PICK),-m '$(PICK)')
EACH := $(MAKE) --no-print-directory --keep-going --output-sync
export PYTHONWARNINGS := ignore:DSA is deprecated
# pip compiles nothing, so Python must keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/build/collections

.PHONY: test test-all docs package demo bench matrix kubespray $(WITHOUT_LAB) $(WITHOUT_PODS) $(WITH_PODS) repair storage $(LONG_WITH_PODS)

test: export PICK := not long
test-all: WITHOUT_LAB += package
test-all: WITHOUT_PODS := repair storage $(WITHOUT_PODS)
test-all: WITH_PODS += $(LONG_WITH_PODS)

# Each suite has a lab of its own, and only one with pods runs at a time. kubespray's is small enough to run beside
# those without pods. What needs no lab keeps no deadline, so it takes the time that the labs leave.
test test-all: $(READY)
	@nice -n 19 $(EACH) $(WITHOUT_LAB) & rest=$$!; status=0; side_by_side=; in_turn=; \
	if $(LAB) install; then side_by_side="$(WITHOUT_PODS)"; fi; \
	if $(LAB) install pods; then side_by_side="kubespray $$side_by_side"; in_turn="$(WITH_PODS)"; \
	else echo "NOT RUN: the tests that need what is named above."; [ -z "$$CI" ] || status=1; fi; \
	[ -z "$$side_by_side" ] || $(EACH) -j$(JOBS) $$side_by_side || status=1; \
	[ -z "$$in_turn" ] || $(EACH) $$in_turn || status=1; \
	wait $$rest || status=1; exit $$status

$(READY): requirements.txt requirements-test.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

unit simulated: $(READY)
	pytest -q tests/$@ $(SOME)

$(WITHOUT_PODS) kubeadm kubespray repair storage $(LONG_WITH_PODS): $(READY)
	$(LAB) run pytest -q tests/cluster/$@ $(SOME) </dev/null

seal: $(READY)
	pytest -q tests/cluster/seal </dev/null

lint: $(READY)
	python -c "from lab import plays; plays.link_collection()"
	ruff check .
	ruff format --check --quiet .
	mypy -p ansible_collections.kubetrust.pki.plugins -p lab -p bench
	PYTHONPATH=build/collections lint-imports --no-cache
	ansible-lint roles playbooks docs/examples galaxy.yml meta </dev/null
	antsibull-changelog lint-changelog-yaml --strict changelogs/changelog.yaml
	antsibull-changelog generate --output build/CHANGELOG.rst
	@diff CHANGELOG.rst build/CHANGELOG.rst || { echo "CHANGELOG.rst is stale: run make docs."; exit 1; }

docs: $(READY)
	PYTHONPATH=build/collections python -m lab.findings_page
	antsibull-changelog generate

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

$(IMPORTER)/.ready: requirements-package.txt
	$(PYTHON) -m venv $(IMPORTER)
	$(IMPORTER)/bin/pip install --quiet --no-compile -r $<
	touch $@

# What GitHub and Galaxy would say. py-rattler's threads can crash an orderly exit of Python.
package: $(READY) $(IMPORTER)/.ready
	python -c "import os, subprocess; from lab import programs; \
	os._exit(subprocess.call(programs.conda_prefix('actionlint-$(ACTIONLINT)', 'actionlint==$(ACTIONLINT)') / 'actionlint'))"
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; unset ANSIBLE_COLLECTIONS_PATH; \
	ansible-galaxy collection build --output-path "$$scratch" </dev/null; \
	cd "$$scratch"; GALAXY_IMPORTER_LOG_LEVEL_MAIN=WARNING PATH="$(IMPORTER)/bin:$$PATH" python -m galaxy_importer.main *.tar.gz </dev/null

demo: $(READY)
	@if $(LAB) install; then $(LAB) run python -m lab.demo; else python -m lab.demo --without-lab && [ -z "$$CI" ]; fi

bench: $(READY)
	test -d build/baseline || $(BIN)/pip install --quiet --no-deps --target build/baseline ansible==12.3.0
	$(LAB) run python -m bench $(ONLY)

matrix: $(READY)
	python -m lab.matrix $(ONLY)
