PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs benchmarks

demo: .venv/run
	$(BIN)/deflou demo --overwrite

test: .venv/dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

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
