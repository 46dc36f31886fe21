PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when first used, and kept; most of those installed never are.
INSTALL := install -q --no-compile
unexport PYTHONDONTWRITEBYTECODE
OLDEST := build/minimum
ON_OLDEST := $(addprefix tests/,io pipeline plugin)
WHEEL := build/wheel

.PHONY: demo test lint pytest wheel minimum docs benchmarks

demo: .venv/run
	$(BIN)/deflou demo --overwrite

test: lint docs wheel pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# The demo from a built copy, which fails if the wheel lacks a module or the weights.
wheel: .venv/dev
	$(BIN)/pip $(INSTALL) --no-deps --upgrade --target $(WHEEL) .
	cd $(WHEEL) && ../../$(BIN)/python -m deflou demo --overwrite >/dev/null

# An installed copy, on the oldest releases that pyproject.toml allows.
minimum:
	$(PYTHON) -m venv --clear $(OLDEST)
	sed 's/\[array\]//' pyproject.toml | grep -oE '[a-z][a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip $(INSTALL) -c $(OLDEST)/pins.txt '.[all,napari,test]'
	OPENBLAS_NUM_THREADS=1 $(OLDEST)/bin/pytest -q -n 2 $(ON_OLDEST)

docs: .venv/dev
	$(BIN)/sphinx-build -q -W --keep-going docs build/manual

benchmarks: .venv/dev
	$(BIN)/python benchmarks

.venv/run: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) -e .
	touch $@

.venv/dev: .venv/run
	$(BIN)/pip $(INSTALL) -e '.[dev]'
	touch $@
