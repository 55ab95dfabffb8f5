PYTHON ?= python3
BIN := .venv/bin
FLAGS :=

.PHONY: run test test-all lint docs

run: .venv/.installed  ## The main job beside the plain model, on the built-in data.
	$(BIN)/python -m experiments.first_run $(FLAGS)

test: .venv/.installed-test  ## Offline, and without real data.
	$(BIN)/pytest -n 2 -m "not (real_data or download or slow)"

test-all: .venv/.installed-test .venv/.installed-parity  ## The rest, as CI runs them.
	$(BIN)/pytest -n 2 -m "real_data or download or slow" $(FLAGS)

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/plain_code.py
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-lint  ## The manual as a site, in build/site.
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@
