PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench

demo: .venv/installed-all
	$(BIN)/abreast train go1-walk

test: .venv/installed-dev
	$(BIN)/pytest

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python benchmarks/simulation.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/learning.py

# One stamp for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
