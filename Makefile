PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check bench wheels gpu

demo: .venv/installed-all
	$(BIN)/abreast train go1-walk

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not thorough"

test-all: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python benchmarks/simulation.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/leaks.py
	$(BIN)/python benchmarks/trust.py
	$(BIN)/python benchmarks/registers.py
	$(BIN)/python benchmarks/kinematics.py
	$(BIN)/python benchmarks/ik.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/trajectories.py
	$(BIN)/python benchmarks/kinodynamic.py
	$(BIN)/python benchmarks/mpc.py
	$(BIN)/python benchmarks/packing.py
	$(BIN)/python benchmarks/drones.py
	$(BIN)/python benchmarks/rays.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/environments.py
	$(BIN)/python benchmarks/race_to_3000.py
	$(BIN)/python benchmarks/tasks.py
	$(BIN)/python benchmarks/imitation.py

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
