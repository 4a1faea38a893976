PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check bench wheels gpu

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

# For a GPU machine with no network, whose own Python has PyTorch and JAX. See docs/gpu.md.
WHEELS ?= wheels
ABREAST_MODELS ?= ../shared/data/models
GPU_PACKAGES ?= build/gpu-packages
PIP_DOWNLOAD = $(PYTHON) -m pip download --quiet --constraint constraints.txt --dest $(WHEELS) $(WHEEL_OPTIONS)

wheels:
	$(PIP_DOWNLOAD) ".[robots]" cuda-bindings cuda-core absl-py "etils[epath]" matplotlib pytest safetensors scipy tensorboard
	$(PIP_DOWNLOAD) --no-deps mujoco-mjx
	mkdir -p $(WHEELS)/models && cp -R $(ABREAST_MODELS)/unitree_go[12] $(WHEELS)/models

gpu: export PYTHONPATH = $(abspath src):$(abspath $(GPU_PACKAGES))
gpu: export ABREAST_MODELS = $(abspath $(WHEELS))/models
gpu:
	$(if $(wildcard $(WHEELS)/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $(GPU_PACKAGES) $(WHEELS)/*.whl)
	$(PYTHON) -m pytest --gpu required -m gpu
	$(PYTHON) benchmarks/accuracy.py --device cuda
	$(PYTHON) benchmarks/gpu.py

# One stamp for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@
