PYTHON ?= python3
BIN := .venv/bin
OLDEST := build/minimum
ON_OLDEST := $(addprefix tests/,io pipeline plugin)

.PHONY: demo test minimum docs benchmarks

demo: .venv/run
	$(BIN)/deflou demo --overwrite

test: .venv/dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# An installed copy, on the oldest releases that pyproject.toml allows.
minimum:
	$(PYTHON) -m venv --clear $(OLDEST)
	sed 's/\[array\]//' pyproject.toml | grep -oE '[a-z][a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install -q -c $(OLDEST)/pins.txt '.[all,napari,test]'
	OPENBLAS_NUM_THREADS=1 $(OLDEST)/bin/pytest -q -n 2 $(ON_OLDEST)

docs: .venv/dev
	$(BIN)/sphinx-build -q -W --keep-going docs build/manual

benchmarks: .venv/dev
	$(BIN)/python benchmarks

.venv/run: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/run
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
