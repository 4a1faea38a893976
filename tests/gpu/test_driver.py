"""What abreast asks of the driver, as the emulator's stand-in records it."""

import gc
import os
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from emulator import Foreign

import abreast as ab
from abreast import kernel as K
from abreast.kernel.compiler.emit_cuda import CudaEmitter
from abreast.kernel.runtime import cuda_array, launch
from abreast.plan.sampling.path_finder import Queries

SIDE, OTHER = 0x500, 0x600  # stream handles; 1 is the default stream
PATHS = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}


@pytest.fixture
def env(emulated_gpu):
    env = ab.make("drone-hover", 5, "cuda", copy=False)
    env.reset(seed=0)
    return env


def test_a_control_step_is_one_launch_and_can_be_captured(env, emulated_gpu):
    actions = env.device.zeros((5, 4), K.float32)
    litter = env.device.zeros((1,), K.float32)
    gc.collect()
    emulated_gpu.calls()
    env.step(actions)
    assert emulated_gpu.calls() == ["launch 1"]
    emulated_gpu.capture(SIDE)
    try:
        with env.device.stream(SIDE):
            del litter
            env.step(actions)
            assert emulated_gpu.calls() == [f"launch {SIDE}"]
            with pytest.raises(ab.AbreastError, match="cannot capture"):
                env.step(np.zeros((5, 4)))
    finally:
        emulated_gpu.capture(None)


def test_work_follows_the_callers_stream_in_order(emulated_gpu, monkeypatch):
    sim = ab.Sim(ab.load("hopper"), 3, "cuda")
    sim.step()
    sim.ctrl[:] = 0.0
    gc.collect()
    emulated_gpu.calls()
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "current_stream", lambda index: SimpleNamespace(cuda_stream=SIDE))
        sim.step()
        sim.ctrl[:] = 0.5
    assert emulated_gpu.calls() == [f"wait {SIDE}", "for 1", f"launch {SIDE}", f"launch {SIDE}"]
    for consumer, expected in [
        (OTHER, [f"wait {OTHER}", f"for {SIDE}"]),
        (None, ["wait 1", f"for {SIDE}"]),
        (SIDE, []),
        (-1, []),
    ]:
        sim.qpos.__dlpack__(stream=consumer)
        assert emulated_gpu.calls() == expected
    sim.step()
    assert emulated_gpu.calls() == ["wait 1", f"for {SIDE}", "launch 1"]


def test_memory_is_freed_behind_its_readers_and_never_in_a_capture(emulated_gpu):
    gpu = K.Cuda()
    arrays = [gpu.zeros((4,), K.int32) for _ in range(2)]
    gc.collect()
    emulated_gpu.calls()
    with gpu.stream(SIDE):
        arrays.pop()
    assert emulated_gpu.calls() == [f"wait {SIDE}", "for 1", f"free {SIDE}"]
    emulated_gpu.capture(SIDE)
    arrays.pop()
    emulated_gpu.capture(None)
    assert emulated_gpu.calls() == []
    gpu.zeros((1,), K.int32)


def test_memory_goes_back(emulated_gpu):
    K.Cuda().zeros((1,), K.int32)
    gc.collect()
    before = emulated_gpu.allocations
    sim = ab.Sim(ab.load("hopper"), 3, "cuda")
    sim.step()
    sim.pose("foot").position.__dlpack__()
    assert emulated_gpu.allocations > before
    del sim
    gc.collect()
    assert emulated_gpu.allocations == before


def test_the_emulator_catches_a_missing_barrier(emulated_gpu, monkeypatch):
    def tell_the_lanes(shared, heard):
        shared[0] = 7
        heard[K.index()] = shared[0]

    def heard():
        arrays = [K.Cuda().zeros((32,), K.int32) for _ in range(2)]
        K.Kernel(tell_the_lanes).launch(32, *arrays, device="cuda")
        return set(arrays[1].numpy())

    assert heard() == {7}
    monkeypatch.setattr(CudaEmitter, "_synchronise", lambda self: None)
    assert heard() == {0, 7}


@pytest.mark.thorough
def test_physics_on_the_gpu_trains_a_learner_on_the_cpu(emulated_gpu, tmp_path):
    ppo = {"samples": 96, "worlds": 8, "steps": 4, "minibatches": 2}
    runs = [
        ab.train(
            "wheeled-navigation", tmp_path / device, config={"agents": 2}, ppo=ppo, device=device, learner_device="cpu"
        )
        for device in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*(run.latest().tensors for run in runs), rtol=0, atol=0)
    with pytest.raises(ab.AbreastError, match=r"PyTorch .* cannot use the device 'cuda:0'.*--learner-device cpu"):
        ab.train("drone-hover", tmp_path / "never", ppo=ppo, device="cuda")
    assert not (tmp_path / "never").exists()


@pytest.mark.parametrize(
    ("environment", "device", "message"),
    [
        (None, "cuda", "No NVIDIA driver is installed"),
        ({"EMULATED_GPUS": "0"}, "cuda", "finds no GPU"),
        ({}, "cuda:3", "no GPU cuda:3"),
        ({"EMULATED_CAPABILITY": "61"}, "cuda", "is too old: it has compute capability 6.1"),
        ({"EMULATED_CUDA": "11080"}, "cuda", "driver is too old"),
    ],
)
def test_the_error_says_what_is_missing(emulated_gpu, tmp_path, environment, device, message):
    setup = "" if environment is None else "import emulator; emulator.install(); "
    code = f"{setup}from abreast.cli import main; raise SystemExit(main(['train', 'go1-walk', '--device', {device!r}]))"
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | (environment or {}) | PATHS,
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert result.returncode == 2 and message in result.stderr


def test_a_kernel_is_loaded_when_it_is_bound(emulated_gpu):
    def count_runs(runs):
        runs.atomic_add(0, 1)

    runs = K.Cuda().zeros((1,), K.int32)
    gc.collect()
    emulated_gpu.calls()
    K.Kernel(count_runs).bind(5, runs, device="cuda")
    assert emulated_gpu.calls() == ["launch 1"] and int(runs[0]) == 0


@pytest.mark.thorough
def test_nothing_is_compiled_within_a_plans_timeout(emulated_gpu, urdfs, monkeypatch):
    arm = ab.load(urdfs.arm(link='<collision><geometry><box size=".2 1 .2"/></geometry></collision>'))
    planner, search = ab.Planner(arm, device="cuda"), Queries.search
    cuda_array._update_kernel.cache_clear()

    def search_without_a_compiler(*args, **options):
        monkeypatch.delattr(launch.KernelVariants, "_trace")
        return search(*args, **options)

    monkeypatch.setattr(Queries, "search", search_without_a_compiler)
    assert planner.plan([0], [0.1], timeout=60).solved


@pytest.mark.parametrize("how", ["launch", "replace", "assign"])
def test_another_librarys_array_is_kept_until_its_launch_has_run(emulated_gpu, how):
    @K.kernel
    def copy(target, source):
        target[K.index()] = source[K.index()]

    gpu = K.Cuda()
    target, temporary = gpu.zeros((3,), K.float64), Foreign(gpu.asarray(np.arange(3.0)))
    alive = weakref.ref(temporary)
    emulated_gpu.lag()
    if how == "launch":
        copy.launch(3, target, temporary, device=gpu)
    elif how == "replace":
        copy.bind(3, target, target, device=gpu)(temporary)
    else:
        target[:] = temporary
    del temporary
    gc.collect()
    assert alive()
    assert target.numpy().tolist() == [0, 1, 2]
    gc.collect()
    assert not alive()


def test_the_host_holds_a_bounded_number_of_arrays(emulated_gpu):
    gpu, held = K.Cuda(), weakref.WeakSet()
    target = gpu.zeros((3,), K.float64)
    emulated_gpu.lag()
    for _ in range(300):
        held.add(temporary := Foreign(target.copy()))
        target[:] = temporary
    gc.collect()
    assert 100 < len(held) < 150
    gpu.synchronize()


def test_a_warning_does_not_wait_for_the_step_and_survives_a_reset(emulated_gpu):
    sim = ab.Sim(ab.load("hopper"), 40, "cuda")
    sim.qvel[32:34, 2] = np.nan
    emulated_gpu.lag()
    with warnings.catch_warnings(action="error"):
        sim.step()
        sim.reset()
    with pytest.warns(ab.AbreastWarning, match=r"2 of 40 worlds are not finite\. "):
        sim.device.synchronize()


def test_a_last_steps_warning_comes_at_exit(emulated_gpu):
    code = """import emulator, abreast as ab
gpu = emulator.install()
sim = ab.Sim(ab.load("hopper"), 3, "cuda")
sim.qvel[1, 2] = float("nan")
gpu.lag()
sim.step()"""
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | PATHS, capture_output=True, text=True)
    assert result.returncode == 0 and "1 of 3 worlds are not finite, among them [1]" in result.stderr


def test_an_array_can_be_dropped_in_a_thread_that_the_cards_user_waits_for(emulated_gpu):
    device = K.Cuda()
    arrays = [device.zeros((4,), K.float32) for _ in range(2)]
    collector = threading.Thread(target=arrays.pop, daemon=True)
    with device.gpu.working("load a kernel"):
        collector.start()
        collector.join(timeout=60)
        assert not collector.is_alive() and device.gpu._released
    arrays.pop()
    assert not device.gpu._released
