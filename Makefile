PYTHON ?= python3
VENV ?= .venv
SEEDS ?= 1000
BIN := $(VENV)/bin
SOURCES := api actors agent_scripts handlers jsruntime protocol

# A strict editable install links each file, so it is redone when the list of files changes.
FILES := $(shell (cat pyproject.toml; find $(SOURCES) -type f ! -name '*.pyc' | sort) | cksum | cut -d' ' -f1)
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict -e

# Many tests start a Python of their own, which would otherwise compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test slow soak simulate docs bench profiles lint format install

run: $(VENV)/run-$(FILES)
	@$(BIN)/python examples/demo.py $(MODEL)

test: install
	$(BIN)/pytest -q -n 4 --dist loadgroup $(ARGS)

slow: install node_modules
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow --ignore tests/soak $(ARGS)

soak: install
	$(BIN)/pytest -q -m slow tests/soak

simulate: install
	PYTHONPATH=tests $(BIN)/python -m support.simulation 0 $(SEEDS)

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

bench: $(VENV)/run-$(FILES)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/python benchmarks/peers/compare.py $(ARGS)

# pydantic-ai goes in a folder of its own, so that its dependencies do not change ours.
profiles: $(VENV)/run-$(FILES)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade --target $(VENV)/pydantic-ai pydantic-ai-slim
	PYTHONPATH=$(VENV)/pydantic-ai $(BIN)/python tests/providers/compare_profiles.py

lint: install node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p greenroom
	$(BIN)/lint-imports
	npm run --silent lint

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

install: $(VENV)/all-$(FILES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/run-$(FILES): | $(BIN)/python
	$(INSTALL) .
	@rm -f $(VENV)/run-* $(VENV)/all-*; touch $@

$(VENV)/all-$(FILES): | $(BIN)/python
	$(INSTALL) '.[all,test,lint,docs]'
	@rm -f $(VENV)/run-* $(VENV)/all-*; touch $@ $(VENV)/run-$(FILES)

node_modules: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	@touch $@
