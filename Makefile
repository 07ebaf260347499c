PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check-install check-lowest

demo: .venv/.installed
	$(BIN)/ctr-dask demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: | $(BIN)/python
	.ci/check-install

check-lowest: | $(BIN)/python
	.ci/check-lowest

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
