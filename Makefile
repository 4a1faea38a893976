PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check bench gpu-kit gpu-rehearsal gpu

demo: .venv/installed-all
	$(BIN)/abreast train go1-walk

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not thorough"

test-all: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# These two need Debian on x86-64. See docs/platforms.md.
.PHONY: test-windows test-arm

test-windows:
	PYTHON=$(PYTHON) .ci/test-windows

test-arm:
	PYTHON=$(PYTHON) .ci/test-arm

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python benchmarks/all.py

# For a GPU machine with no network. See docs/gpu.md.
gpu-kit: .venv/installed-robots
	$(BIN)/python .ci/gpu/pack.py

gpu-rehearsal: gpu-kit
	$(BIN)/python .ci/gpu/rehearse.py

gpu:
	$(PYTHON) .ci/gpu/run.py all --seconds 3600

# One stamp for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@
